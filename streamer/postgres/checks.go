package postgres

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

const readFix = "GRANT it SELECT (or pg_read_all_data), and BYPASSRLS where row-level security applies, or leave the table out with --exclude"

// checkTableCount bounds the memory that the tables' descriptions take.
func (s *Source) checkTableCount(ctx context.Context) error {
	var count int
	if err := s.pool.QueryRow(ctx, "SELECT count(*) FROM ("+s.sql.wanted+") t").
		Scan(&count); err != nil ||
		count <= s.options.MaxTables {
		return err
	}
	return problem.Newf(
		"capture fewer with --include or --exclude, or raise --max-tables and give the steps more memory",
		"the database has %d tables and partitions to capture, over the limit of %d",
		count,
		s.options.MaxTables,
	)
}

// checkReadable refuses tables of which a copy would not get every row.
func (s *Source) checkReadable(ctx context.Context) error {
	catalog, err := s.describe(ctx, s.pool, nil)
	if err != nil {
		return err
	}
	var wanted []uint32
	for _, table := range catalog.Tables {
		if s.filter.Takes(table.names()...) && !table.Partitioned && !table.Unlogged {
			wanted = append(wanted, table.OID)
		}
	}
	for _, check := range []struct{ condition, message string }{
		{"NOT (has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'))", "role %q lacks permission to read %s"},
		{"row_security_active(c.oid)", "row-level security would hide rows from role %q in %s"},
	} {
		rows, _ := s.pool.Query(
			ctx,
			`SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE c.oid = ANY ($1) AND `+check.condition+` ORDER BY 1, 2`,
			wanted,
		)
		names, err := pgx.CollectRows(rows, pgx.RowToStructByPos[change.Name])
		if err != nil {
			return err
		}
		if len(names) > 0 {
			return problem.Newf(readFix, check.message, s.config.User, listNames(names))
		}
	}
	return nil
}

// warnAbout names what will not be archived although the user may expect it.
func (s *Source) warnAbout(ctx context.Context, catalog *catalog) {
	for _, pattern := range slices.Concat(s.filter.Include, s.filter.Exclude) {
		if !slices.ContainsFunc(
			catalog.Tables,
			func(t *tableFacts) bool { return slices.ContainsFunc(t.names(), pattern.Matches) },
		) {
			s.logger.Warn("a table pattern matches no table", "pattern", pattern.String())
		}
	}
	for _, table := range catalog.Tables {
		switch {
		case !s.filter.Takes(table.names()...):
		case table.Unlogged:
			s.logger.Warn(
				"an unlogged table is not archived",
				"table",
				table.Name.String(),
				"fix",
				"ALTER TABLE "+pgconnect.Table(table.Name)+" SET LOGGED",
			)
		case table.insertOnly() && table.InsertFeed != "":
			s.warnInsertOnly(table)
		}
	}
	var standbys string
	if s.pool.QueryRow(ctx, "SHOW synchronous_standby_names").Scan(&standbys) == nil &&
		strings.Contains(standbys, "*") {
		s.logger.Warn(
			"synchronous_standby_names has *, so commits may wait for waltrail's next batch",
			"fix",
			"list the standbys by name",
		)
	}
}

func (s *Source) warnInsertOnly(table *tableFacts) {
	s.logger.Warn("INSERT-ONLY: this table has no usable replica identity, so its updates and deletes are NOT archived",
		"table", table.Name.String(), "fix", identityFix(table))
}

func identityFix(table *tableFacts) string {
	fix := "ALTER TABLE " + pgconnect.Table(table.Name) + " REPLICA IDENTITY FULL"
	switch {
	case table.Full:
		fix = "give it a primary key of ordinary columns, then ALTER TABLE " + pgconnect.Table(
			table.Name,
		) + " REPLICA IDENTITY DEFAULT"
	case len(table.PrimaryKey) > 0 && !table.Deferrable && len(table.Identity) == 0:
		fix = "ALTER TABLE " + pgconnect.Table(table.Name) + " REPLICA IDENTITY DEFAULT"
	}
	return fix
}

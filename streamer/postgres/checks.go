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

// readFix is the next step for a role that cannot read a whole table.
const readFix = "GRANT it SELECT (or pg_read_all_data), and BYPASSRLS where row-level security applies, " +
	"or leave the table out with --exclude"

// checkTableCount refuses more tables than MaxTables, which bounds the memory that their schemas take.
func (s *Source) checkTableCount(ctx context.Context) error {
	var count int
	if err := s.pool.QueryRow(ctx, "SELECT count(*) FROM ("+s.sql.wanted+") t").Scan(&count); err != nil {
		return err
	}
	if count > s.options.MaxTables {
		return problem.Newf(
			"capture fewer with --include or --exclude, or raise --max-tables and give the steps more memory",
			"the database has %d tables and partitions to capture, over the limit of %d", count, s.options.MaxTables)
	}
	return nil
}

// checkReadable refuses tables of which a copy would not get every row.
func (s *Source) checkReadable(ctx context.Context) error {
	catalog, err := s.describe(ctx, s.pool, nil)
	if err != nil {
		return err
	}
	if err := s.refuseCompressed(catalog); err != nil {
		return err
	}
	var wanted []uint32
	for _, table := range catalog.Tables {
		if s.filter.Takes(table.names()...) && !table.Partitioned && !table.Unlogged && !table.Foreign {
			wanted = append(wanted, table.OID)
		}
	}

	checks := []struct{ condition, message string }{
		{
			condition: "NOT (has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'))",
			message:   "role %q lacks permission to read %s",
		},
		{
			condition: "row_security_active(c.oid)",
			message:   "row-level security would hide rows from role %q in %s",
		},
	}
	for _, check := range checks {
		query := `
			SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE c.oid = ANY ($1) AND ` + check.condition + ` ORDER BY 1, 2`
		rows, _ := s.pool.Query(ctx, query, wanted) // CollectRows returns its error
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

// warnAbout logs what the user may not expect: tables or changes that are not archived, and commits that may wait.
func (s *Source) warnAbout(ctx context.Context, catalog *sourceCatalog) {
	for _, pattern := range slices.Concat(s.filter.Include, s.filter.Exclude) {
		matches := func(t *tableFacts) bool { return slices.ContainsFunc(t.names(), pattern.Matches) }
		if !slices.ContainsFunc(catalog.Tables, matches) {
			s.logger.Warn("a table pattern matches no table", "pattern", pattern.String())
		}
	}

	for _, table := range catalog.Tables {
		switch {
		case !s.filter.Takes(table.names()...):
		case table.Foreign:
			s.logger.Warn("a foreign table is not archived", "table", table.Name.String())
		case table.Unlogged:
			s.logger.Warn("an unlogged table is not archived",
				"table", table.Name.String(), "fix", "ALTER TABLE "+pgconnect.Table(table.Name)+" SET LOGGED")
		case table.sendsOnlyInserts() && table.InsertFeed != "" && !s.choseInsertOnly(table):
			s.warnCounted(table)
		}
	}

	var standbys string
	err := s.pool.QueryRow(ctx, "SHOW synchronous_standby_names").Scan(&standbys)
	if err == nil && strings.Contains(standbys, "*") {
		s.logger.Warn("synchronous_standby_names has *, so commits may wait for waltrail's next batch",
			"fix", "list the standbys by name")
	}
}

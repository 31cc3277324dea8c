package postgres

import (
	"context"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/health/cost"
)

// activity is a table's size and rate of change, by the server's statistics.
type activity struct {
	bytes, rowBytes float64
	// writesADay counts updates and deletes.
	insertsADay, writesADay float64
}

// readActivity returns each table's activity by OID. Counters outlast a clean restart, so the rates err on the
// high side.
func (e *examination) readActivity(ctx context.Context) (map[uint32]activity, error) {
	const query = `
		SELECT c.oid, size, coalesce(size / nullif(greatest(c.reltuples, 0), 0), 100),
			s.n_tup_ins / days, (s.n_tup_upd + s.n_tup_del) / days
		FROM pg_stat_all_tables s JOIN pg_class c ON c.oid = s.relid LEFT JOIN pg_class t ON t.oid = c.reltoastrelid,
			CAST((c.relpages::float8 + coalesce(t.relpages, 0)) * current_setting('block_size')::int AS float8) size,
			(SELECT greatest(
					extract(epoch FROM now() - coalesce(stats_reset, pg_postmaster_start_time())) / 86400, 1)::float8
				FROM pg_stat_database WHERE datname = current_database()) since(days)`
	rows, _ := e.pool.Query(ctx, query) // ForEachRow returns its error
	var oid uint32
	var a activity
	activities := map[uint32]activity{}
	_, err := pgx.ForEachRow(rows, []any{&oid, &a.bytes, &a.rowBytes, &a.insertsADay, &a.writesADay}, func() error {
		activities[oid] = a
		return nil
	})
	return activities, err
}

// checkTables finds the tables whose changes are not all archived, and adds up the workload.
func (e *examination) checkTables(ctx context.Context) error {
	catalog, err := e.describe(ctx, e.pool, nil)
	if err != nil {
		return err
	}
	activities, err := e.readActivity(ctx)
	if err != nil {
		return err
	}

	e.workload = &cost.Workload{}
	for _, table := range catalog.Tables {
		if table.Partitioned || !e.filter.Takes(table.names()...) {
			continue
		}
		if table.Foreign {
			e.warnf("leave it out with --exclude", "%s is a foreign table, and so not archived", table.Name)
			continue
		}
		if table.Unlogged {
			e.warnf("ALTER TABLE "+pgconnect.Table(table.Name)+" SET LOGGED, or leave it out with --exclude",
				"%s is unlogged, and so not archived", table.Name)
			continue
		}

		a := activities[table.OID]
		oldRowBytes := a.writesADay * a.rowBytes
		e.checkIdentity(table, oldRowBytes)
		e.workload.Add(a.bytes, a.insertsADay+a.writesADay, a.rowBytes)
		if !table.Full && !table.hasVirtualColumn() {
			e.fullCost += oldRowBytes
		}
	}
	return e.checkTableCount(ctx)
}

// checkIdentity says what becomes of a table whose updates and deletes are not published.
func (e *examination) checkIdentity(table *tableFacts, oldRowBytes float64) {
	if !table.sendsOnlyInserts() || e.choseInsertOnly(table) {
		return
	}
	// Before the set-up no table is published, so there only its replica identity can tell.
	published := table.InsertFeed != ""
	hasKey := len(table.Identity) > 0
	switch {
	case published, !hasKey && table.hasVirtualColumn():
		e.warnf(identityFix(table),
			"%s has no usable replica identity, so its updates and deletes cost a copy of it", table.Name)
	case !hasKey && !table.Full:
		e.finef("%s has no replica identity. The set-up gives it REPLICA IDENTITY FULL, for about %s of WAL a day",
			table.Name, humanize.Bytes(uint64(oldRowBytes)))
	}
}

package postgres

// A copy heals a table that stops being insert-only, but not its past. That is right only if the table had no update or
// delete, which the server's counters tell.

import (
	"context"
	"fmt"

	"github.com/waltrail/waltrail/internal/change"
)

// countInsertOnlyWrites reads the counters of the archive's insert-only tables. The loop must not run yet.
func (s *session) countInsertOnlyWrites(ctx context.Context) error {
	var oids []uint32
	for oid, e := range s.tracker.entries {
		if e.captured() && e.Table.InsertOnly {
			oids = append(oids, oid)
		}
	}
	if len(oids) == 0 {
		return nil
	}
	row := s.pool.QueryRow(ctx, s.sql.counters, s.began.String(), oids)
	if err := row.Scan(nil, &s.tracker.insertOnlyWrites); err != nil {
		return fmt.Errorf("read the insert-only tables' counters: %w", err)
	}
	return nil
}

// mayHaveMissedWrites reports whether an insert-only table is not known to have had only inserts.
func (t *tracker) mayHaveMissedWrites(oid uint32) bool {
	writes, wasRead := t.insertOnlyWrites[oid]
	return !wasRead || writes > 0
}

// endsInsertOnly reports whether the entry's table stops being insert-only with its next table schema.
func (e *entry) endsInsertOnly(next *change.Table) bool {
	return e.captured() && e.Table.InsertOnly && !next.InsertOnly
}

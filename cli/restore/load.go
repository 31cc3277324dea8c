package restore

import (
	"context"
	"fmt"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/rowstore"
	"github.com/waltrail/waltrail/tables/state"
)

// Loader is a target other than PostgreSQL. It takes the tables of its own dialect, into one database.
type Loader interface {
	Dialect() change.Dialect
	// Prepare makes a table if it is missing. All are prepared before any is filled.
	Prepare(ctx context.Context, table *change.Table) (created bool, err error)
	Fill(ctx context.Context, table *change.Table, rows func(visit func(change.Row) error) error) error
	Commit(ctx context.Context) error
	// Close takes back what is not committed.
	Close()
}

// Load is Run for such a target.
func Load(ctx context.Context, archive store.Store, target Loader, options Options) (Result, error) {
	return planned(ctx, archive, options, func(r *restorer, tables []state.Table) (restored []Table, err error) {
		var screens []screen
		for _, table := range tables {
			if table.Dialect != target.Dialect() {
				return nil, problem.Newf(
					"restore into the source's kind of database, or into PostgreSQL",
					"a %s target cannot take the tables of a %s source",
					target.Dialect(),
					table.Dialect,
				)
			}
			s, err := r.screenOf(ctx, table)
			if err != nil {
				return nil, err
			}
			created, err := target.Prepare(ctx, s.restored().Table)
			if err != nil {
				return nil, fmt.Errorf("prepare table %s: %w", table.Name, err)
			}
			screens = append(screens, s)
			restored = append(restored, Table{Name: table.Name, Created: created, Stale: table.Stale()})
		}
		rows, err := rowstore.Open(r.view)
		if err != nil {
			return nil, err
		}
		defer rows.Close()
		for i, s := range screens {
			err := target.Fill(ctx, s.restored().Table, func(visit func(change.Row) error) error {
				return s.rows(ctx, rows, r.cut, func(row change.Row) error {
					restored[i].Rows++
					return visit(row)
				})
			})
			if err != nil {
				return nil, fmt.Errorf("restore table %s: %w", s.archived.Name, err)
			}
		}
		return restored, target.Commit(ctx)
	})
}

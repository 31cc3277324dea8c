package restore

// Each table under INHERITS is restored on its own, so no row is written twice.

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/tables/state"
)

// matchingWithHeirs returns the tables that the patterns match, and those that inherit from them.
func matchingWithHeirs(tables []state.Table, patterns tablefilter.Patterns) []state.Table {
	matched := map[int64]bool{}
	for _, table := range tables {
		matched[table.ID] = patterns.Match(table.Name)
	}
	isMatched := func(id int64) bool { return matched[id] }
	return slices.DeleteFunc(tables, func(table state.Table) bool {
		return !isMatched(table.ID) && !slices.ContainsFunc(table.Ancestors, isMatched)
	})
}

// linkHeirs makes each table that was created inherit from its parents, where those are restored too.
func linkHeirs(ctx context.Context, tx pgx.Tx, targets []*target) error {
	byID := map[int64]*target{}
	for _, t := range targets {
		byID[t.ID] = t
	}
	for _, heir := range targets {
		if !heir.created {
			continue
		}
		for _, parent := range parentsOf(heir, byID) {
			statement := "ALTER TABLE " + pgconnect.Table(heir.Name) + " INHERIT " + pgconnect.Table(parent.Name)
			if _, err := tx.Exec(ctx, statement); err != nil {
				return problem.Newf("create both yourself, for example from `pg_dump --schema-only`",
					"make %s inherit from %s: %v", heir.Name, parent.Name, err)
			}
		}
	}
	return nil
}

// parentsOf returns a table's nearest ancestors among the targets.
func parentsOf(heir *target, byID map[int64]*target) (parents []*target) {
	for _, id := range heir.Ancestors {
		liesBetween := func(other int64) bool { return byID[other] != nil && slices.Contains(byID[other].Ancestors, id) }
		if byID[id] != nil && !slices.ContainsFunc(heir.Ancestors, liesBetween) {
			parents = append(parents, byID[id])
		}
	}
	return parents
}

package erase

import (
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/rowhistory"
)

// formsOf returns a table, its predecessors and successors, and the other tables whose history has rows of theirs.
// Tracing the heads among them reads them all.
func (s *search) formsOf(table int64) (forms, heads []int64) {
	for _, kin := range s.lines.Kin(table) {
		if len(s.lines.Successors(kin)) == 0 || !s.lines.IsReplaced(kin) {
			heads = append(heads, kin)
			forms = append(forms, rowhistory.RelatedTables(s.view, kin)...)
		}
	}
	slices.Sort(forms)
	return slices.Compact(forms), heads
}

// tablesMatching returns, in order of id, the tables that match and those that inherit from them.
func (s *search) tablesMatching(patterns tablefilter.Patterns) ([]*manifests.Table, error) {
	matching, err := s.view.TablesMatching(patterns)
	if err != nil {
		return nil, err
	}
	ids := map[int64]bool{}
	for _, table := range matching {
		for _, id := range append(s.view.HeirsOf(table.ID), table.ID) {
			ids[id] = true
		}
	}

	var tables []*manifests.Table
	for _, id := range slices.Sorted(maps.Keys(ids)) {
		tables = append(tables, s.view.Tables[id])
	}
	return tables, nil
}

// findNamedTables finds the tables to which Where applies.
func (s *search) findNamedTables() error {
	tables, err := s.tablesMatching(s.Tables)
	if err != nil {
		return err
	}
	var lacksColumn error
	for _, table := range tables {
		err := s.checkHasColumns(table.ID)
		if err == nil {
			s.namedTables = append(s.namedTables, table.ID)
			s.plan.named = append(s.plan.named, table.Source)
			continue
		}
		// A table that is gone may have had other columns, which is no mistake of the user's.
		if table.Gone == "" {
			return err
		}
		lacksColumn = err
	}
	if len(s.namedTables) == 0 {
		return lacksColumn
	}
	return nil
}

// checkHasColumns fails if a table has never had one of the columns in Where. The error is about the last such column.
func (s *search) checkHasColumns(table int64) error {
	for _, column := range slices.Backward(s.Where.Columns()) {
		if _, err := rowhistory.Positions(s.view, table, column); err != nil {
			return err
		}
	}
	return nil
}

func (s *search) isNamed(table int64) bool { return slices.Contains(s.namedTables, table) }

// findSparedTables finds the tables that no link or foreign key leads into.
func (s *search) findSparedTables() error {
	if len(s.Spare) == 0 {
		return nil
	}
	tables, err := s.tablesMatching(s.Spare)
	if err != nil {
		return err
	}
	for _, table := range tables {
		for _, id := range s.lines.Of(table.ID).Tables() {
			s.spared[id] = true
			if name := s.view.Tables[id].Source.String(); !slices.Contains(s.plan.Spared, name) {
				s.plan.Spared = append(s.plan.Spared, name)
			}
		}
	}
	return nil
}

package events

import (
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/parquet"
)

// names finds a description's columns by any name that they have had, so that a setting outlasts a rename.
type names struct {
	table   *change.Table
	history []*parquet.Binding
	// homes are the names of the tables that it has been, or been a partition of.
	homes []change.Name
}

// find returns the columns that have the name, or else those that have had it.
func (n names) find(name string) []int {
	if positions := n.table.Find(name); len(positions) > 0 {
		return positions
	}
	return n.everCalled(name)
}

func (n names) everCalled(name string) (positions []int) {
	for _, b := range n.history {
		for _, i := range b.Find(name) {
			if position := n.table.Position(b.Columns[i].ID); position >= 0 && !slices.Contains(positions, position) {
				positions = append(positions, position)
			}
		}
	}
	return positions
}

// locate returns -1 for a column that the table gets only later.
func (n names) locate(name string) (int, error) {
	if positions := n.find(name); len(positions) == 1 && !n.table.Columns[positions[0]].Unsent {
		return positions[0], nil
	} else if len(positions) == 1 {
		return 0, problem.Newf(
			"use another column",
			"the source does not send the generated column %q of %s",
			name,
			n.table.Shown().Name,
		)
	}
	if slices.ContainsFunc(
		n.history,
		func(b *parquet.Binding) bool { return b.SchemaID > n.table.SchemaID && len(b.Find(name)) > 0 },
	) {
		return -1, nil
	}
	return rowfilter.Locate(n.table, name)
}

func (n names) covers(tables tablefilter.Patterns) bool {
	return len(tables) == 0 || tables.Match(n.homes...)
}

// shownBy returns the columns that the filters leave.
func (n names) shownBy(s *Settings) (shown []int) {
	listed := func(columns []ColumnName) (positions []int) {
		for _, column := range columns {
			if n.covers(column.tables) {
				positions = append(positions, n.everCalled(column.name)...)
			}
		}
		return positions
	}
	only := listed(s.Columns)
	excluded := listed(s.ExcludedColumns)
	limited := slices.ContainsFunc(s.Columns, func(c ColumnName) bool { return n.covers(c.tables) })
	for i, column := range n.table.Columns {
		if !column.Unsent && (!limited || slices.Contains(only, i)) && !slices.Contains(excluded, i) {
			shown = append(shown, i)
		}
	}
	return shown
}

func (s *Shaper) namesOf(ctx context.Context, table *change.Table, seq int64) (names, error) {
	if len(s.Key)+len(s.Columns)+len(s.ExcludedColumns)+len(s.Where)+len(s.Invalidate) == 0 {
		return names{table: table}, nil
	}
	view, err := s.feed.View(ctx, seq)
	if err != nil {
		return names{}, err
	}
	n := names{table: table, history: view.BindingsOf(table.Shown().ID)}
	for _, b := range view.Descriptions {
		if (b.ID == table.ID || b.ID == table.Shown().ID) && !slices.Contains(n.homes, b.Shown().Name) {
			n.homes = append(n.homes, b.Shown().Name)
		}
	}
	return n, nil
}

// CheckNames fails if a setting names a table or a column that the archive has never had, since that is likely a slip which would send too much or too little.
// It reports false while the archive has no tables to go by.
func (s *Shaper) CheckNames(ctx context.Context) (checked bool, err error) {
	patterns := slices.Concat(s.Tables.Include, s.Outbox)
	for _, pattern := range slices.Concat(s.Tables.Exclude, s.Whole) {
		// A wildcard may be for tables to come.
		if !strings.ContainsAny(pattern.String(), "*?") {
			patterns = append(patterns, pattern)
		}
	}
	columns := slices.Concat(s.Columns, s.ExcludedColumns)
	for _, key := range s.Invalidate {
		patterns = append(patterns, key.tables...)
		for i, part := range key.template {
			if _, isPlace := placeOf(
				part,
				"",
				&change.Table{},
			); i%2 == 1 && !isPlace &&
				!strings.EqualFold(part, "key") {
				columns = append(columns, ColumnName{key.tables, rowfilter.Unquote(part, `"`)})
			}
		}
	}
	for _, name := range s.Key {
		columns = append(columns, ColumnName{name: name})
	}
	if len(patterns)+len(columns) == 0 {
		return true, nil
	}
	view, err := s.feed.View(ctx, math.MaxInt64)
	if err != nil || len(view.Descriptions) == 0 {
		return false, err
	}
	all := slices.Collect(maps.Values(view.Descriptions))
	for _, pattern := range patterns {
		if !slices.ContainsFunc(all, func(b *parquet.Binding) bool { return pattern.Matches(b.Shown().Name) }) {
			return false, problem.Newf(
				"`waltrail status` lists the tables; a partition goes by its root",
				"no table of the archive matches %q",
				pattern,
			)
		}
	}
	for _, column := range columns {
		if !slices.ContainsFunc(all, func(b *parquet.Binding) bool {
			omitted := slices.ContainsFunc(
				b.Omitted,
				func(o change.Omitted) bool { return strings.EqualFold(o.Name, column.name) },
			)
			return (len(column.tables) == 0 || column.tables.Match(b.Shown().Name)) &&
				(omitted || len(b.Find(column.name)) > 0)
		}) {
			return false, problem.Newf(
				"check the sink's key, column, exclude_column and invalidate",
				"no such table of the archive has a column %q",
				column.name,
			)
		}
	}
	return true, nil
}

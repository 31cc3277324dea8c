package routing

import (
	"context"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/parquet"
)

// tableNames finds a table and its columns by any name that they have ever had, so that a setting outlasts a rename.
type tableNames struct {
	table *change.Table
	// schemas has all schemas of the table, older and newer.
	schemas []*parquet.Binding
	// aliases has each name of the table, and of the tables that it has been a partition of.
	aliases []change.Name
}

// namesOf returns the names of a table. seq is as for Route.
func (r *Router) namesOf(ctx context.Context, table *change.Table, seq int64) (tableNames, error) {
	namedColumns := len(r.Key) + len(r.Columns) + len(r.ExcludedColumns) + len(r.Where) + len(r.Invalidate)
	if namedColumns == 0 {
		return tableNames{table: table}, nil
	}
	view, err := r.history.View(ctx, seq)
	if err != nil {
		return tableNames{}, err
	}

	names := tableNames{table: table, schemas: view.BindingsOf(table.RootTable().ID)}
	for _, schema := range view.TableSchemas {
		isSelfOrRoot := schema.ID == table.ID || schema.ID == table.RootTable().ID
		if isSelfOrRoot && !slices.Contains(names.aliases, schema.RootTable().Name) {
			names.aliases = append(names.aliases, schema.RootTable().Name)
		}
	}
	return names, nil
}

// ShownColumns returns the positions of the columns that a table's events show. seq is as for Route.
func (r *Router) ShownColumns(ctx context.Context, table *change.Table, seq int64) ([]int, error) {
	names, err := r.namesOf(ctx, table, seq)
	if err != nil {
		return nil, err
	}
	return names.shownColumns(&r.Settings), nil
}

// find returns the positions of the columns that have a name, or else of those that have it in another schema.
func (n tableNames) find(name string) []int {
	if positions := n.table.FindColumns(name); len(positions) > 0 {
		return positions
	}
	return n.everCalled(name)
}

// everCalled returns the positions of the columns that have a name in any of the table's schemas.
func (n tableNames) everCalled(name string) []int {
	var positions []int
	for _, schema := range n.schemas {
		for _, i := range schema.FindColumns(name) {
			position := n.table.ColumnIndex(schema.Columns[i].ID)
			if position >= 0 && !slices.Contains(positions, position) {
				positions = append(positions, position)
			}
		}
	}
	return positions
}

// addedLater is the position of a column that the table gets only in a later schema.
const addedLater = -1

// locate returns the position of the one column that a name means, or addedLater.
func (n tableNames) locate(name string) (int, error) {
	positions := n.find(name)
	if len(positions) == 1 {
		if n.table.Columns[positions[0]].Unsent {
			return 0, problem.Newf("use another column",
				"the source does not send the generated column %q of %s", name, n.table.RootTable().Name)
		}
		return positions[0], nil
	}

	for _, schema := range n.schemas {
		isLater := schema.SchemaID > n.table.SchemaID
		if len(positions) == 0 && isLater && len(schema.FindColumns(name)) > 0 {
			return addedLater, nil
		}
	}
	// The name is unknown or ambiguous, and Locate has the message for each.
	return rowfilter.Locate(n.table, name)
}

// matches reports whether a setting for some tables applies to this one. With no patterns it applies to all.
func (n tableNames) matches(tables tablefilter.Patterns) bool {
	return len(tables) == 0 || tables.Match(n.aliases...)
}

// shownColumns returns the positions of the columns that the settings Columns and ExcludedColumns leave.
func (n tableNames) shownColumns(settings *Settings) []int {
	included := n.positionsOf(settings.Columns)
	excluded := n.positionsOf(settings.ExcludedColumns)
	onlyIncluded := slices.ContainsFunc(settings.Columns, func(c ColumnName) bool { return n.matches(c.tables) })

	var shown []int
	for i, column := range n.table.Columns {
		leftOut := slices.Contains(excluded, i) || onlyIncluded && !slices.Contains(included, i)
		if !column.Unsent && !leftOut {
			shown = append(shown, i)
		}
	}
	return shown
}

func (n tableNames) positionsOf(columns []ColumnName) []int {
	var positions []int
	for _, column := range columns {
		if n.matches(column.tables) {
			positions = append(positions, n.everCalled(column.name)...)
		}
	}
	return positions
}

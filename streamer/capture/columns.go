package capture

// A statement can add a column with a value for the old rows, or redefine one, and yet need no copy. The protocol
// decides that. The table then remembers what it expects of the column, until the next layout confirms it.

import (
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

// Redefinition is a column that keeps its values under a new definition.
type Redefinition struct {
	change.Column
	AutoIncrement bool
	// Assumed means that it keeps them only if its collation stays the same, which the statement does not show.
	Assumed bool
}

// KnownColumn is a column as the statements so far have left it. Its Name is empty if nothing is known of it.
type KnownColumn = Redefinition

// IsNew reports whether a table has been created, and has had no rows since.
func (s *Session) IsNew(name change.Name) bool {
	t := s.tables[name]
	return t != nil && t.Born && !t.captured()
}

// Column returns a column of a captured table, by its name in any letter case.
func (s *Session) Column(table change.Name, name string) KnownColumn {
	t := s.Table(table)
	if t == nil || containsFold(t.Computed, name) {
		return KnownColumn{}
	}
	column := t.findColumn(name)
	if column == nil {
		return KnownColumn{}
	}
	return KnownColumn{
		Column:        *column,
		AutoIncrement: strings.EqualFold(t.Layout.AutoIncrement, name),
		Assumed:       containsFold(t.Assumed, name),
	}
}

// findColumn returns a column of the layout, or one that has been added since, or nil.
func (t *Table) findColumn(name string) *change.Column {
	for _, columns := range [][]change.Column{t.Layout.Columns, t.newColumns} {
		if i := columnIndex(columns, name); i >= 0 {
			return &columns[i]
		}
	}
	return nil
}

// alterExpectations follows a statement in what the table expects of its columns. The layout has the new names already.
func (t *Table) alterExpectations(a *Alteration) {
	if a.Recollates && len(t.Assumed) > 0 && a.Stale == "" {
		a.Stale = "its character set has changed after a column was redefined"
	}
	isDropped := func(name string) bool { return name == "" }
	t.Added = slices.DeleteFunc(a.newNames(t.Added), isDropped)
	t.Assumed = slices.DeleteFunc(a.newNames(t.Assumed), isDropped)
	t.Layout.AutoIncrement = a.newName(t.Layout.AutoIncrement)
	for i := range t.newColumns {
		t.newColumns[i].Name = a.newName(t.newColumns[i].Name)
	}

	for _, redefined := range a.Redefined {
		t.redefine(redefined)
	}
	// ADD COLUMN IF NOT EXISTS leaves a column as it is.
	for _, column := range a.NewColumns {
		if t.findColumn(column.Name) == nil && !containsFold(t.Added, column.Name) {
			t.newColumns = append(t.newColumns, column)
		}
	}
	for _, name := range a.Added {
		if column := t.findColumn(name); column == nil || column.Fill == nil {
			t.Added = append(t.Added, name)
		}
	}
}

func (t *Table) redefine(r Redefinition) {
	column := t.findColumn(r.Name)
	if column == nil {
		return
	}
	*column = r.Column
	column.NotNull = r.NotNull || containsFold(t.Layout.Key, r.Name)
	if !r.AutoIncrement && strings.EqualFold(t.Layout.AutoIncrement, r.Name) {
		t.Layout.AutoIncrement = ""
	}
	if r.Assumed && !containsFold(t.Assumed, r.Name) {
		t.Assumed = append(t.Assumed, r.Name)
	}
}

// explainsNewColumn reports whether the statements have said what a new column is in the old rows.
func (t *Table) explainsNewColumn(column change.Column) bool {
	if i := columnIndex(t.newColumns, column.Name); i >= 0 && t.newColumns[i].Fill != nil {
		return t.newColumns[i].BaseType == column.BaseType
	}
	return containsFold(t.Added, column.Name)
}

// breaksAssumption reports whether a layout's column has lost the collation that it was assumed to keep.
func (t *Table) breaksAssumption(old, column change.Column) bool {
	return containsFold(t.Assumed, column.Name) && collationOf(old) != collationOf(column)
}

// collationOf returns the last word of a source type, which is the collation if it has one.
func collationOf(c change.Column) string {
	return c.SourceType[strings.LastIndex(c.SourceType, " ")+1:]
}

// setFills gives the columns of a table schema, before the rules are applied, their values in older rows.
func (t *Table) setFills(table *change.Table) {
	if t.TableSchema == nil {
		return
	}
	for i := range table.Columns {
		column := &table.Columns[i]
		if at := t.TableSchema.ColumnIndex(column.ID); at >= 0 {
			if old := t.TableSchema.Columns[at]; KeepsText(old.Type, column.Type) {
				column.Fill = old.Fill
			}
		} else if at := columnIndex(t.newColumns, column.Name); at >= 0 && t.explainsNewColumn(*column) {
			column.Fill = t.newColumns[at].Fill
		}
	}
}

// KeepsText reports whether the archive can read a column's older values, and its fill, under another type.
func KeepsText(old, next change.Type) bool {
	return old.Kind == next.Kind && old.Scale == next.Scale || old.Kind == change.Int32 && next.Kind == change.Int64
}

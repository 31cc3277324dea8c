package capture

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// Layout is a table as the source has it. Its table schema is this, with ids and with the privacy rules applied.
type Layout struct {
	change.Name
	// Alias is another name that rules apply by.
	Alias change.Name `json:"alias,omitzero"`
	// Columns have no ids.
	Columns []change.Column `json:"columns"`
	Key     []string        `json:"key,omitempty"`
	// Version differs between two tables that have had one name, if the source can tell.
	Version string `json:"version,omitempty"`
	// Recalled means that the layout was lost, and worked out again from a table schema, which has no Alias or Version.
	Recalled bool `json:"recalled,omitempty"`
	// Preexisting is as in privacy.Facts.
	Preexisting bool `json:"-"`
	// FullBefore, Upsert and Cells are as in change.Table.
	FullBefore bool `json:"full_before,omitempty"`
	Upsert     bool `json:"upsert,omitempty"`
	Cells      bool `json:"cells,omitempty"`
	// Documents means that the table is a MongoDB collection, in a source that may have other tables too.
	Documents bool `json:"documents,omitempty"`
	// FilterFix, if set, means that deletes may carry only the key, and says what a row filter needs.
	FilterFix string `json:"filter_fix,omitempty"`
	// Accumulates means that the table keeps the columns of its earlier layouts.
	Accumulates bool `json:"accumulates,omitempty"`
	// ForeignKeys has the table's own, and Cascades the further ways in which other tables can change it.
	ForeignKeys []ForeignKey `json:"foreign_keys,omitempty"`
	Cascades    []Cascade    `json:"cascades,omitempty"`
	// AutoIncrement is the column that numbers new rows, if one is known to.
	AutoIncrement string `json:"auto_increment,omitempty"`
	// Unsure has the columns that the catalog no longer knows.
	Unsure []string `json:"unsure,omitempty"`
	Bytes  int64    `json:"-"`
}

// Cascade is an opaque foreign key: it tells when another table's changes can alter rows, and not which. It stands for
// a key that leads through a table that is not captured, or one that the statements have left in doubt.
type Cascade struct {
	Parent   change.Name `json:"parent"`
	OnDelete bool        `json:"on_delete,omitempty"`
	// OnUpdate has the parent's columns whose updates cascade.
	OnUpdate []string `json:"on_update,omitempty"`
}

// Position returns the index of a column, or -1.
func (l *Layout) Position(name string) int {
	return slices.IndexFunc(l.Columns, func(c change.Column) bool { return c.Name == name })
}

// withEarlierColumns returns a layout that also has the table's present columns, if it is one that Accumulates.
func withEarlierColumns(t *Table, layout Layout) Layout {
	if !layout.Accumulates {
		return layout
	}
	columns := slices.Clone(t.Layout.Columns)
	for _, column := range layout.Columns {
		if i := t.Layout.Position(column.Name); i >= 0 {
			columns[i] = column
		} else {
			columns = append(columns, column)
		}
	}
	layout.Columns = columns
	return layout
}

// unexplainedChange says why the archived rows may not fit a new layout. It returns "" if the statements that
// the stream has shown account for every difference.
func unexplainedChange(t *Table, layout *Layout) string {
	for _, column := range layout.Columns {
		i := t.Layout.Position(column.Name)
		if i < 0 {
			if !t.explainsNewColumn(column) {
				return "column " + column.Name + " is new, and old rows may have a value for it"
			}
			continue
		}
		old := t.Layout.Columns[i]
		if old.BaseType != column.BaseType || old.Type != column.Type {
			return "column " + column.Name + " has another type"
		}
		if t.breaksAssumption(old, column) {
			return "column " + column.Name + " has another collation"
		}
	}

	isLost := func(c change.Column) bool { return layout.Position(c.Name) < 0 }
	switch {
	case slices.ContainsFunc(t.Layout.Columns, isLost):
		return "it has lost a column"
	case !slices.Equal(t.Layout.Key, layout.Key):
		return "its key has changed"
	case cascadesDiffer(&t.Layout, layout):
		return "its cascading foreign keys have changed"
	}
	return ""
}

// containsFold reports whether names has a name, in any letter case.
func containsFold(names []string, name string) bool {
	return indexFold(names, name) >= 0
}

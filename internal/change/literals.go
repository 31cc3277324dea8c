package change

import (
	"cmp"
	"slices"
	"strings"
)

// Literals are the parts of a table schema that can hold values, and which manifests therefore leave out.
type Literals struct {
	// Columns has an entry for each column with any literal, by the column's id.
	Columns map[int32]ColumnLiterals `json:"columns,omitempty"`
	Filter  map[string][]string      `json:"filter,omitempty"`
	Enums   map[string][]string      `json:"enums,omitempty"`
}

// ColumnLiterals are the fields of a Column that can hold values.
type ColumnLiterals struct {
	Fill      *string `json:"fill,omitempty"`
	Generated string  `json:"generated,omitempty"`
	// SourceType is set only for a type that lists its labels, as MySQL's enum('a','b') does.
	SourceType string `json:"source_type,omitempty"`
}

// IsEmpty reports whether there is no literal.
func (l Literals) IsEmpty() bool {
	return len(l.Columns) == 0 && len(l.Filter) == 0 && len(l.Enums) == 0
}

// TypeName returns SourceType without any list of labels.
func (c Column) TypeName() string {
	name, _, _ := strings.Cut(c.SourceType, "('")
	return name
}

// Literals returns the table schema's literals.
func (t *Table) Literals() Literals {
	literals := Literals{Filter: t.Filter, Enums: t.Enums}
	for _, column := range t.Columns {
		found := ColumnLiterals{Fill: column.Fill, Generated: column.Generated}
		if column.SourceType != column.TypeName() {
			found.SourceType = column.SourceType
		}
		if found.isEmpty() {
			continue
		}
		if literals.Columns == nil {
			literals.Columns = map[int32]ColumnLiterals{}
		}
		literals.Columns[column.ID] = found
	}
	return literals
}

func (l ColumnLiterals) isEmpty() bool {
	return l.Fill == nil && l.Generated == "" && l.SourceType == ""
}

// WithLiterals returns the table schema with these literals in place of its own. It leaves t as it is.
func (t *Table) WithLiterals(literals Literals) *Table {
	if literals.IsEmpty() && t.Literals().IsEmpty() {
		return t
	}

	table := *t
	table.Filter = literals.Filter
	table.Enums = literals.Enums
	table.Columns = slices.Clone(t.Columns)
	for i := range table.Columns {
		column := &table.Columns[i]
		given := literals.Columns[column.ID]
		column.Fill = given.Fill
		column.Generated = given.Generated
		column.SourceType = cmp.Or(given.SourceType, column.TypeName())
	}
	return &table
}

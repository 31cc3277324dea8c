package query

// The tables of a line differ in their columns. This file selects those of one stretch under the names of the head's.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/succession"
	"github.com/waltrail/waltrail/tables/viewsql"
)

// renamedField is a column of a line's view, and its expression over the view of one stretch.
type renamedField struct {
	parquet.Field
	sql string
}

func rename(field parquet.Field, name string) renamedField {
	renamed := renamedField{Field: field, sql: viewsql.Identifier(field.Name)}
	renamed.Name = name
	return renamed
}

func selectFrom(view viewsql.View, selected []renamedField, where string) viewsql.View {
	var result viewsql.View
	var list []string
	for _, field := range selected {
		result.Columns = append(result.Columns, field.Field)
		list = append(list, field.sql+" AS "+viewsql.Identifier(field.Name))
	}
	result.SQL = fmt.Sprintf("SELECT %s FROM (SELECT * FROM (%s) WHERE %s)", strings.Join(list, ", "), view.SQL, where)
	return result
}

// underTodaysNames selects waltrail's own columns of a stretch's view, and those that stood for one of the head's.
func (r lineReader) underTodaysNames(
	view viewsql.View,
	table *manifests.Table,
	stretch succession.Span,
) (selected []renamedField) {
	names := map[int32]string{}
	for _, field := range r.head.Fields {
		if !field.Retired {
			names[field.Column] = field.Name
		}
	}

	for _, column := range view.Columns {
		field := table.Field(column.ID)
		if field == nil {
			selected = append(selected, rename(column, column.Name))
			continue
		}
		id := r.swaps.Latest(r.columns.ID(table.ID, field.Column), stretch.Last.SchemaID)
		if name := names[id]; name != "" && !field.Retired {
			selected = append(selected, rename(column, name))
		}
	}
	return selected
}

// widenColumns lets each column hold the values that a stretch selects into it without rounding, where some type can.
func widenColumns(columns []parquet.Field, selected []renamedField) {
	for _, field := range selected {
		if column := named(columns, field.Name); column != nil {
			column.Type = viewsql.Widen(column.Type, field.Type)
		}
	}
}

// withOtherFields also selects the fields whose values today's columns would lose, and adds those to the columns.
func (r lineReader) withOtherFields(
	selected []renamedField,
	columns []parquet.Field,
	view viewsql.View,
	table *manifests.Table,
) ([]renamedField, []parquet.Field) {
	for _, column := range view.Columns {
		field := table.Field(column.ID)
		if field == nil || change.IsWorkColumn(field.Source) {
			continue
		}
		name := column.Name
		if table.ID == r.head.ID && r.head.Field(column.ID).Retired {
			name = r.head.Field(column.ID).Name
		} else if isKept(column, selected, columns) {
			continue
		}

		other := rename(column, freeName(name, column, selected, columns))
		selected = append(selected, other)
		if named(columns, other.Name) == nil {
			// Its id would be taken for that of one of the head's fields.
			columns = append(columns, parquet.Field{Name: other.Name, Type: other.Type})
		}
	}
	return selected, columns
}

// freeName adds a field's id to a name for as long as that is selected already, or is of a column with another type.
func freeName(name string, field parquet.Field, selected []renamedField, columns []parquet.Field) string {
	for {
		isSelected := slices.ContainsFunc(selected, func(f renamedField) bool { return f.Name == name })
		known := named(columns, name)
		if !isSelected && (known == nil || parquet.CanStore(known.Type, field.Type)) {
			return name
		}
		name = fmt.Sprintf("%s__%d", name, field.ID)
	}
}

// isKept reports whether a field is selected into a column that can hold all its values.
func isKept(field parquet.Field, selected []renamedField, columns []parquet.Field) bool {
	return slices.ContainsFunc(selected, func(f renamedField) bool {
		target := cmp.Or(named(columns, f.Name), &parquet.Field{})
		return f.ID == field.ID && parquet.CanStore(target.Type, field.Type)
	})
}

func named(columns []parquet.Field, name string) *parquet.Field {
	if i := slices.IndexFunc(columns, func(f parquet.Field) bool { return f.Name == name }); i >= 0 {
		return &columns[i]
	}
	return nil
}

// bindings returns the table schemas of the line's tables, oldest first, with the ids of today's columns.
func (r lineReader) bindings() (bindings []*parquet.Binding) {
	for _, binding := range r.columns.Renumber(r.view.TableSchemas) {
		schema := r.swaps.Renumber(binding.Table)
		bindings = append(bindings, &parquet.Binding{Table: schema, FieldIDs: binding.FieldIDs})
	}
	return bindings
}

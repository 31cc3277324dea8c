package history

import (
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// Then is a table at some moment.
type Then struct {
	// Schema is the one that it had then, or its last if it was gone.
	Schema   *change.Table
	Captured bool
}

// AsOf returns a catalog whose tables and fields have the names and widths of some moment. A table that did not exist
// yet counts as gone. The result is for writing SQL only, since newer history files may have wider values.
func AsOf(catalog *manifests.Catalog, tables map[int64]Then) *manifests.Catalog {
	l := newLayout(catalog)
	for id := range catalog.Tables {
		table := l.edit(id)
		then, existed := tables[id]
		table.Gone = change.Left
		if then.Captured {
			table.Gone = ""
		}
		if existed {
			table.Source = then.Schema.Name
			rewindFields(table, catalog.TableSchemas[then.Schema.SchemaID])
		}
	}
	l.nameTables(slices.Sorted(maps.Keys(l.tables)))

	shown := *catalog
	shown.Tables = l.tables
	return &shown
}

// rewindFields names a table's fields as one of its schemas does, and takes back any later widening.
func rewindFields(table *manifests.Table, schema *parquet.Binding) {
	for i := range table.Fields {
		table.Fields[i].Retired = true
	}
	for i, column := range schema.Columns {
		field := table.Field(schema.FieldIDs[i])
		field.Source = column.Name
		field.Retired = false
		field.Type = parquet.StoredType(column)
	}
	nameFields(table)
}

package history

import (
	"fmt"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// layout decides which Parquet field stores each column of the source. It holds a catalog's tables and bindings as
// the next manifest will leave them, and copies a table before changing it, so the catalog stays as it is.
type layout struct {
	catalog  *manifests.Catalog
	tables   map[int64]*manifests.Table
	bindings parquet.Bindings
	// added has the bindings that the catalog lacks.
	added []*parquet.Binding
}

func newLayout(catalog *manifests.Catalog) *layout {
	return &layout{catalog: catalog, tables: maps.Clone(catalog.Tables), bindings: maps.Clone(catalog.TableSchemas)}
}

// edit returns a table that may be changed: a new one, or the layout's own copy of the catalog's.
func (l *layout) edit(id int64) *manifests.Table {
	table := l.tables[id]
	switch {
	case table == nil:
		l.tables[id] = &manifests.Table{ID: id}
	case !l.edited(id):
		clone := *table
		clone.Fields = slices.Clone(table.Fields)
		l.tables[id] = &clone
	}
	return l.tables[id]
}

func (l *layout) edited(id int64) bool {
	return l.tables[id] != l.catalog.Tables[id]
}

// bind gives each column of a table schema a field. The newest schema decides the table's names and key, and which
// fields are retired.
func (l *layout) bind(schema *change.Table) error {
	if known := l.bindings[schema.SchemaID]; known != nil {
		if !manifests.SameJSON(known.Table, schema) {
			return fmt.Errorf("it describes %s differently from an earlier batch", schema.Name)
		}
		return nil
	}

	table := l.edit(schema.RootTable().ID)
	table.Source = schema.RootTable().Name
	table.Key = nil
	table.Ancestors = slices.Compact(slices.Sorted(slices.Values(slices.Concat(table.Ancestors, schema.Ancestors))))
	table.Tier = schema.Tier
	table.RetentionMillis = schema.RetentionMillis
	for i := range table.Fields {
		table.Fields[i].Retired = true
	}

	binding := &parquet.Binding{Table: schema, FieldIDs: []int32{}}
	for _, column := range schema.Columns {
		field := fieldFor(table, column.ID, parquet.StoredType(column))
		field.Source = column.Name
		field.Retired = false
		binding.FieldIDs = append(binding.FieldIDs, field.ID)
		if slices.Contains(schema.Key, column.ID) || slices.Contains(schema.PrimaryKey, column.ID) {
			table.Key = append(table.Key, field.ID)
		}
	}
	l.bindings[schema.SchemaID] = binding
	l.added = append(l.added, binding)
	return nil
}

// fieldFor returns the column's newest field that can store a type, and widens it if that is needed. If there is
// none, it adds a field.
func fieldFor(table *manifests.Table, columnID int32, stored change.Type) *manifests.Field {
	for i := range slices.Backward(table.Fields) {
		field := &table.Fields[i]
		if field.Column != columnID {
			continue
		}
		if parquet.CanStore(stored, field.Type) {
			field.Type = stored
		}
		if parquet.CanStore(field.Type, stored) {
			return field
		}
	}

	field := parquet.Field{ID: fieldID(len(table.Fields)), Type: stored}
	table.Fields = append(table.Fields, manifests.Field{Field: field, Column: columnID})
	return &table.Fields[len(table.Fields)-1]
}

// fieldID returns the id of a table's field by its index. Ids go up by two, since a list's element takes the next.
func fieldID(index int) int32 {
	return int32(parquet.FirstFieldID + 2*index)
}

// noteMarker records whether a table is still captured under its own name.
func (l *layout) noteMarker(event manifests.MarkerRecord) {
	if !event.Is(change.Schema) {
		return
	}
	schema := l.bindings.TableSchema(event.SchemaID)
	if l.tables[schema.ID] == nil {
		return
	}

	gone := event.Gone
	if schema.Root != nil {
		// A table that becomes a partition goes on in the history of its root.
		gone = change.Left
	}
	l.edit(schema.ID).Gone = gone
}

// finish gives tables and fields their safe names, and returns the tables that differ from the catalog's.
func (l *layout) finish() []*manifests.Table {
	ids := slices.Sorted(maps.Keys(l.tables))
	l.nameTables(ids)
	var changed []*manifests.Table
	for _, id := range ids {
		if !l.edited(id) {
			continue
		}
		table := l.tables[id]
		nameFields(table)
		if !manifests.SameJSON(table, l.catalog.Tables[id]) {
			changed = append(changed, table)
		}
	}
	return changed
}

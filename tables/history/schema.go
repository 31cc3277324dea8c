package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// schema is a catalog's tables and bindings as the next manifest leaves them. The catalog's own are never changed.
type schema struct {
	catalog  *manifests.Catalog
	tables   map[int64]*manifests.Table
	bindings parquet.Bindings
	added    []*parquet.Binding
}

func newSchema(catalog *manifests.Catalog) *schema {
	return &schema{catalog: catalog, tables: maps.Clone(catalog.Tables), bindings: maps.Clone(catalog.Descriptions)}
}

// edit returns a table that may be changed.
func (s *schema) edit(id int64) *manifests.Table {
	switch table := s.tables[id]; table {
	case nil:
		s.tables[id] = &manifests.Table{ID: id}
	case s.catalog.Tables[id]:
		edited := *table
		edited.Fields = slices.Clone(table.Fields)
		s.tables[id] = &edited
	}
	return s.tables[id]
}

// bind gives a description's columns their fields. The newest description decides names, and which fields are retired.
func (s *schema) bind(description *change.Table) error {
	if known := s.bindings[description.SchemaID]; known != nil {
		if !manifests.SameJSON(known.Table, description) {
			return fmt.Errorf("it describes %s differently from an earlier batch", description.Name)
		}
		return nil
	}
	table := s.edit(description.Shown().ID)
	binding := &parquet.Binding{Table: description, FieldIDs: []int32{}}
	table.Source = description.Shown().Name
	table.Key = nil
	table.Tier = description.Tier
	table.RetentionMillis = description.RetentionMillis
	for i := range table.Fields {
		table.Fields[i].Retired = true
	}
	for _, column := range description.Columns {
		field := fieldFor(table, column.ID, parquet.StoredType(column))
		field.Source = column.Name
		field.Retired = false
		binding.FieldIDs = append(binding.FieldIDs, field.ID)
		if slices.Contains(description.Key, column.ID) || slices.Contains(description.PrimaryKey, column.ID) {
			table.Key = append(table.Key, field.ID)
		}
	}
	s.bindings[description.SchemaID] = binding
	s.added = append(s.added, binding)
	return nil
}

// fieldFor returns the newest field of a column that holds a type or can be promoted to it, or else a new one.
func fieldFor(table *manifests.Table, column int32, stored change.Type) *manifests.Field {
	for i := len(table.Fields) - 1; i >= 0; i-- {
		field := &table.Fields[i]
		if field.Column == column && parquet.Holds(stored, field.Type) {
			field.Type = stored
		}
		if field.Column == column && parquet.Holds(field.Type, stored) {
			return field
		}
	}
	id := int32(parquet.FirstFieldID + 2*len(table.Fields))
	table.Fields = append(table.Fields, manifests.Field{Field: parquet.Field{ID: id, Type: stored}, Column: column})
	return &table.Fields[len(table.Fields)-1]
}

// note follows a table's coming and going.
func (s *schema) note(event manifests.Event) {
	if description := s.bindings.Describe(event.SchemaID); event.Is(change.Schema) && s.tables[description.ID] != nil {
		// A table that becomes a partition goes on in the history of its root.
		gone := event.Gone
		if description.Root != nil {
			gone = change.Left
		}
		s.edit(description.ID).Gone = gone
	}
}

// finish settles the names, and returns the tables that differ from the catalog's.
func (s *schema) finish() (changed []*manifests.Table) {
	ids := slices.Sorted(maps.Keys(s.tables))
	if !slices.ContainsFunc(ids, func(id int64) bool { return s.tables[id] != s.catalog.Tables[id] }) {
		return nil
	}
	s.nameTables(ids)
	for _, id := range ids {
		if table := s.tables[id]; table != s.catalog.Tables[id] {
			nameFields(table)
			if !manifests.SameJSON(table, s.catalog.Tables[id]) {
				changed = append(changed, table)
			}
		}
	}
	return changed
}

// viewSuffixes are kept free behind each table's name.
var viewSuffixes = []string{"", "_history", "_versions"}

func (s *schema) nameTables(ids []int64) {
	claims := make([]*claim, len(ids))
	for i, id := range ids {
		table := s.tables[id]
		wanted := SafeName(table.Source.Schema) + "." + SafeName(table.Source.Name)
		claims[i] = &claim{
			id:     id,
			wanted: wanted,
			exact:  wanted == table.Source.String(),
			live:   table.Gone == "",
			name:   table.Name.String(),
		}
	}
	// The warehouse has tables of its own under these names.
	taken := map[string]bool{"public.changes": true, "public.schema_changes": true}
	// Shorter names go first, so that of orders and orders_history it is the second that gets a number.
	settle(
		slices.SortedStableFunc(
			slices.Values(claims),
			func(a, b *claim) int { return cmp.Compare(len(a.wanted), len(b.wanted)) },
		),
		func(name string) bool {
			if slices.ContainsFunc(viewSuffixes, func(suffix string) bool { return taken[name+suffix] }) {
				return false
			}
			for _, suffix := range viewSuffixes {
				taken[name+suffix] = true
			}
			return true
		},
	)
	for _, c := range claims {
		if c.name != s.tables[c.id].Name.String() {
			name := &s.edit(c.id).Name
			name.Schema, name.Name, _ = strings.Cut(c.name, ".")
		}
	}
}

func nameFields(table *manifests.Table) {
	claims := make([]*claim, len(table.Fields))
	for i, field := range table.Fields {
		wanted := SafeName(field.Source)
		claims[i] = &claim{
			id:     int64(field.ID),
			wanted: wanted,
			exact:  wanted == field.Source,
			live:   !field.Retired,
			name:   field.Name,
		}
	}
	taken := map[string]bool{}
	settle(claims, func(name string) bool {
		free := !taken[name] && !parquet.IsReserved(name)
		taken[name] = true
		return free
	})
	for i, c := range claims {
		table.Fields[i].Name = c.name
	}
}

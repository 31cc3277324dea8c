package manifests

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

// Table is a table as history stores it, across all versions of its schema. A partitioned table is one Table.
type Table struct {
	ID int64 `json:"table_id"`
	// Source is the table's latest name in the source.
	Source change.Name `json:"source"`
	// Name is its name in queries and in the warehouse: lowercase, safe in any engine, and unique in the archive.
	Name change.Name `json:"name"`
	// Gone is change.Dropped or change.Left once the table is no longer captured.
	Gone string `json:"gone,omitempty"`
	// Fields has every field that the table ever had, in order of id.
	Fields []Field `json:"fields"`
	// Key holds the ids of the fields that rows are looked up by.
	Key []int32 `json:"key,omitempty"`
	// Ancestors has the ids of the tables that it has inherited from at any time.
	Ancestors []int64 `json:"ancestors,omitempty"`
	// Tier and RetentionMillis are those of its newest table schema.
	Tier            string `json:"tier,omitempty"`
	RetentionMillis int64  `json:"retention_ms,omitempty"`
}

// Field is a column of a table's history.
type Field struct {
	parquet.Field
	// Column and Source are the id and latest name of the source's column.
	Column int32  `json:"column_id"`
	Source string `json:"source"`
	// Retired fields get no more values: the column was dropped, or a field of another type took over.
	Retired bool `json:"retired,omitempty"`
}

// Field returns the field with this id, or nil.
func (t *Table) Field(id int32) *Field {
	i, found := slices.BinarySearchFunc(t.Fields, id, func(f Field, id int32) int { return cmp.Compare(f.ID, id) })
	if !found {
		return nil
	}
	return &t.Fields[i]
}

// WithMoves returns a catalog in which a table's fields have the types that they have moved to, under the same ids.
// It is for writing SQL, since history files cannot be read by it.
func (c *Catalog) WithMoves(table int64, moves parquet.Moves) *Catalog {
	if len(moves) == 0 {
		return c
	}
	moved := *c.Tables[table]
	moved.Fields = slices.Clone(moved.Fields)
	for id, move := range moves {
		moved.Field(id).Type = move.Type
	}
	catalog := *c
	catalog.Tables = maps.Clone(c.Tables)
	catalog.Tables[table] = &moved
	return &catalog
}

// checkEvolution fails if t is malformed, or if the files that were written under old would be misread under t.
// For a new table, old is nil.
func (t *Table) checkEvolution(old *Table) error {
	if t.Tier != "" && store.CheckTier(t.Tier) != nil {
		return fmt.Errorf("table %s has no usable tier", t.Source)
	}
	lowestFreeID := int32(parquet.FirstFieldID)
	for _, field := range t.Fields {
		if field.ID < lowestFreeID {
			return fmt.Errorf("table %s uses field id %d twice", t.Source, field.ID)
		}
		lowestFreeID = field.ID + 2 // the next id is for a list's element
	}

	if old == nil {
		return nil
	}
	for _, field := range old.Fields {
		if !t.canStore(field.ID, field.Column, field.Type) {
			return fmt.Errorf("table %s loses or changes field %d", t.Source, field.ID)
		}
	}
	return nil
}

// checkBinding fails unless each column of a table schema is bound to a field that can store it.
func (t *Table) checkBinding(binding *parquet.Binding) error {
	for i, column := range binding.Columns {
		if !t.canStore(binding.FieldIDs[i], column.ID, parquet.StoredType(column)) {
			return fmt.Errorf("column %s of %s is bound to the wrong field", column.Name, binding.Name)
		}
	}
	return nil
}

// canStore reports whether a field exists, belongs to this column, and is wide enough for values of this type.
func (t *Table) canStore(fieldID, columnID int32, valueType change.Type) bool {
	field := t.Field(fieldID)
	return field != nil && field.Column == columnID && parquet.CanStore(field.Type, valueType)
}

package manifests

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

// Table is a table as history shows it. A partitioned table is one Table.
type Table struct {
	ID int64 `json:"table_id"`
	// Source is its latest name in the source. Name is lowercase, safe in any engine, and no other table's.
	Source change.Name `json:"source"`
	Name   change.Name `json:"name"`
	// Gone is change.Dropped or change.Left once the table is no longer captured.
	Gone string `json:"gone,omitempty"`
	// Fields has every field that the table ever had, by id.
	Fields []Field `json:"fields"`
	// Key holds the ids of the fields that rows are looked up by.
	Key []int32 `json:"key,omitempty"`
	// Tier and RetentionMillis are those of its newest description.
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
	if i, found := slices.BinarySearchFunc(t.Fields, id, func(f Field, id int32) int { return int(f.ID - id) }); found {
		return &t.Fields[i]
	}
	return nil
}

// evolvesFrom fails if old files would read wrongly under t. Old is nil for a new table.
func (t *Table) evolvesFrom(old *Table) error {
	if err := store.CheckTier(cmp.Or(t.Tier, "none")); err != nil {
		return fmt.Errorf("table %s has no usable tier", t.Source)
	}
	next := int32(parquet.FirstFieldID)
	for _, field := range t.Fields {
		if field.ID < next {
			return fmt.Errorf("table %s uses field id %d twice", t.Source, field.ID)
		}
		next = field.ID + 2
	}
	for i := 0; old != nil && i < len(old.Fields); i++ {
		if was, is := old.Fields[i], t.Field(
			old.Fields[i].ID,
		); is == nil || is.Column != was.Column ||
			!parquet.Holds(is.Type, was.Type) {
			return fmt.Errorf("table %s loses or changes field %d", t.Source, was.ID)
		}
	}
	return nil
}

// takes fails unless each column of a description is bound to a field of its own.
func (t *Table) takes(d *parquet.Binding) error {
	for i, column := range d.Columns {
		if field := t.Field(
			d.FieldIDs[i],
		); field == nil || field.Column != column.ID ||
			!parquet.Holds(field.Type, parquet.StoredType(column)) {
			return fmt.Errorf("column %s of %s is bound to the wrong field", column.Name, d.Name)
		}
	}
	return nil
}

package state

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// Row is a row in binary form, with the description that it was written under.
type Row []byte

// NewRow copies the values of a row.
func NewRow(description *change.Table, values change.Row) Row {
	size := binary.MaxVarintLen64
	for _, value := range values {
		size += 2 + len(value.Text)
	}
	return change.AppendRow(binary.AppendUvarint(make([]byte, 0, size), uint64(description.SchemaID)), values)
}

// SchemaID names the description that the row was written under.
func (r Row) SchemaID() int64 {
	id, _ := binary.Uvarint(r)
	return int64(id)
}

// Reader reads rows as those of one description.
type Reader struct {
	describe func(schemaID int64) *change.Table
	table    *change.Table
	// fills has the description whose Fill applies: a partition's own, where table is its root.
	fills *change.Table
	// positions has, by schema id, where that description keeps each of table's columns.
	positions      map[int64][]int
	stored, values change.Row
}

// NewReader returns a reader for rows of part, to be seen with the columns of table.
func NewReader(describe func(schemaID int64) *change.Table, table, part *change.Table) *Reader {
	return &Reader{describe: describe, table: table, fills: part, positions: map[int64][]int{}}
}

// Read returns a row's values, which are valid until the next call.
func (r *Reader) Read(row Row) change.Row {
	schemaID, size := binary.Uvarint(row)
	r.stored, _ = change.ReadRow(row[size:], r.stored)
	return r.Project(int64(schemaID), r.stored)
}

// Project is Read for a row that is not in binary form.
func (r *Reader) Project(schemaID int64, row change.Row) change.Row {
	if schemaID == r.table.SchemaID && r.table == r.fills && len(row) > 0 {
		return row
	}
	positions, known := r.positions[schemaID]
	if !known {
		for _, column := range r.table.Columns {
			positions = append(positions, r.describe(schemaID).Position(column.ID))
		}
		r.positions[schemaID] = positions
	}
	r.values = r.values.Blank(len(positions))
	for i, position := range positions {
		switch {
		case position < 0:
			r.values[i] = r.fill(r.table.Columns[i].ID)
		case len(row) > 0:
			r.values[i] = row[position]
		}
	}
	return r.values
}

// fill returns the value of a column that is younger than the row.
func (r *Reader) fill(id int32) change.Value {
	if i := r.fills.Position(id); i >= 0 && r.fills.Columns[i].Fill != nil {
		return change.Text([]byte(*r.fills.Columns[i].Fill))
	}
	return change.Value{Presence: change.Null}
}

// Key identifies a row among those of its part.
type Key string

// longKey is the size from which a key is replaced by its hash. Shorter ones keep rows in their natural order.
const longKey = 100

// KeyColumns returns the ids of the columns that identify a row, in rising order.
func KeyColumns(table *change.Table) (ids []int32) {
	for _, column := range table.Columns {
		if slices.Contains(table.Key, column.ID) || !table.HasKey() && !column.Unsent {
			ids = append(ids, column.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

// Keyer works out the keys of one description's rows.
type Keyer struct {
	positions []int
	values    change.Row
	buffer    []byte
}

// NewKeyer returns the keyer of a description.
func NewKeyer(table *change.Table) *Keyer {
	k := &Keyer{}
	for _, id := range KeyColumns(table) {
		k.positions = append(k.positions, table.Position(id))
	}
	return k
}

// Key reports false if the row lacks a part of its key.
func (k *Keyer) Key(row change.Row) (Key, bool) {
	k.values = k.values[:0]
	for _, position := range k.positions {
		if position >= len(row) || row[position].Presence == change.Absent {
			return "", false
		}
		k.values = append(k.values, row[position])
	}
	if k.buffer = change.AppendRow(k.buffer[:0], k.values); len(k.buffer) < longKey {
		return Key(k.buffer), true
	}
	hash := sha256.Sum256(k.buffer)
	return "\xff\x00" + Key(hash[:]), true
}

// SameKeys reports whether rows have the same keys under both descriptions.
func SameKeys(a, b *change.Table) bool {
	return a == b || a.Apply == b.Apply && slices.Equal(KeyColumns(a), KeyColumns(b))
}

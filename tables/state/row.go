package state

import (
	"encoding/binary"

	"github.com/waltrail/waltrail/internal/change"
)

// Row is a row in binary form: the id of the table schema that it was written under, and then its values.
type Row []byte

// NewRow copies the values of a row.
func NewRow(schema *change.Table, values change.Row) Row {
	size := binary.MaxVarintLen64
	for _, value := range values {
		size += 2 + len(value.Text)
	}
	row := binary.AppendUvarint(make([]byte, 0, size), uint64(schema.SchemaID))
	return change.AppendRow(row, values)
}

// SchemaID names the table schema that the row was written under.
func (r Row) SchemaID() int64 {
	id, _ := binary.Uvarint(r)
	return int64(id)
}

// Reader gives rows the columns of one table schema, whichever they were written under. It matches columns by id. A
// column that was added after the row was written has its Fill, or NULL.
type Reader struct {
	describe func(schemaID int64) *change.Table
	table    *change.Table
	// part is the schema whose Fill values apply. It differs from table when a partition is read as its root.
	part *change.Table
	// positions has, by schema id, where that schema keeps each of table's columns, or -1.
	positions map[int64][]int
	// decoded and projected are reused for each row.
	decoded   change.Row
	projected change.Row
}

// NewReader returns a reader that gives the rows of part the columns of table. Describe finds a schema by its id.
func NewReader(describe func(schemaID int64) *change.Table, table, part *change.Table) *Reader {
	return &Reader{describe: describe, table: table, part: part, positions: map[int64][]int{}}
}

// Read returns a row's values, which are valid until the next call.
func (r *Reader) Read(row Row) change.Row {
	schemaID, size := binary.Uvarint(row)
	r.decoded, _ = change.ReadRow(row[size:], r.decoded)
	return r.Project(int64(schemaID), r.decoded)
}

// Project is Read for a row that is not in binary form. An empty row counts as one whose values are all absent.
func (r *Reader) Project(schemaID int64, row change.Row) change.Row {
	if schemaID == r.table.SchemaID && r.table == r.part && len(row) > 0 {
		return row
	}

	positions, known := r.positions[schemaID]
	if !known {
		for _, column := range r.table.Columns {
			positions = append(positions, r.describe(schemaID).ColumnIndex(column.ID))
		}
		r.positions[schemaID] = positions
	}

	r.projected = r.projected.Blank(len(positions))
	for i, position := range positions {
		switch {
		case position < 0:
			r.projected[i] = r.fill(r.table.Columns[i].ID)
		case len(row) > 0:
			r.projected[i] = row[position]
		}
	}
	return r.projected
}

// fill returns a column's value in the rows that are older than the column.
func (r *Reader) fill(columnID int32) change.Value {
	position := r.part.ColumnIndex(columnID)
	if position < 0 || r.part.Columns[position].Fill == nil {
		return change.Value{Presence: change.Null}
	}
	return change.Text([]byte(*r.part.Columns[position].Fill))
}

// LacksValues reports whether a row lacks a value that its earlier version has, such as an unchanged TOAST value.
func LacksValues(table *change.Table, row change.Row) bool {
	for i, value := range row {
		if value.Presence == change.Absent && !table.Columns[i].Unsent {
			return true
		}
	}
	return false
}

// Inherit fills in a row's unchanged TOAST values from its earlier version. Generated columns that the source does
// not send stay absent, since they may have changed.
func Inherit(table *change.Table, row, earlier change.Row) {
	for i, value := range row {
		if value.Presence == change.Absent && !table.Columns[i].Unsent {
			row[i] = earlier[i]
		}
	}
}

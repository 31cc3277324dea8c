package foldtest

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

// Keyed returns the schema of items(id bigint PRIMARY KEY, name text, body text).
func Keyed() change.Table {
	return batchtest.Table(TableID, TableName, "name", "body")
}

// Keyless returns Keyed without its key, and with REPLICA IDENTITY FULL.
func Keyless() change.Table {
	table := Keyed()
	table.Apply = change.Multiset
	table.Key = nil
	table.PrimaryKey = nil
	table.FullBefore = true
	return table
}

// WithColumn returns a schema with one more text column. Fill is its value in older rows, or nil for NULL.
func WithColumn(table *change.Table, id int32, name string, fill *string) change.Table {
	column := change.Column{ID: id, Name: name, Type: change.Type{Kind: change.String}, SourceType: "text", Fill: fill}
	altered := *table
	altered.Columns = append(slices.Clone(table.Columns), column)
	return altered
}

// WithoutColumn returns a schema without the column at a position.
func WithoutColumn(table *change.Table, position int) change.Table {
	altered := *table
	altered.Columns = slices.Delete(slices.Clone(table.Columns), position, position+1)
	return altered
}

// Filled creates a table with some rows, and lets the observer catch up.
func (s *Script) Filled(schema change.Table, rows ...string) *change.Table {
	table := s.Create(schema)
	var inserts []change.Change
	for _, row := range rows {
		inserts = append(inserts, Insert(table, row))
	}
	s.Commit(inserts...)
	s.CatchUp()
	return table
}

// Uncopied records a table that has rows which the archive does not know yet.
func (s *Script) Uncopied(schema change.Table) *change.Table {
	return s.Alter(schema, change.Marker{What: "capture table", Stale: "it has not been copied yet"})
}

// Partitioned creates Keyed as a partitioned table, and returns its two partitions.
func (s *Script) Partitioned() (low, high *change.Table) {
	root := Keyed()
	root.Partitioned = true
	s.Create(root)

	partition := func(id int64, name string) *change.Table {
		table := batchtest.Table(id, name, "name", "body")
		table.Root = &change.Root{ID: root.ID, Name: root.Name}
		return s.Create(table)
	}
	return partition(TableID+1, "items_low"), partition(TableID+2, "items_high")
}

// Snapshot returns the FromSeq of a snapshot that is taken now.
func (s *Script) Snapshot() int64 { return s.Seq() + 1 }

// Chunk writes a chunk of a copy with its two markers, and returns its id. It sets the end marker's Rows.
func (s *Script) Chunk(table *change.Table, end change.Marker, rows ...string) int64 {
	copyID := s.BeginCopy(table)
	for _, row := range rows {
		s.CopyRows(table, copyID, Row(row))
	}
	end.Rows = int64(len(rows))
	s.EndCopy(table, copyID, end)
	return copyID
}

// Gap records a stretch of the source's log that was lost.
func (s *Script) Gap() {
	s.Mark(change.Change{Op: change.Gap}, change.Marker{What: "gap", Stale: "changes were lost"})
}

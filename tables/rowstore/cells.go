package rowstore

// In a table of cells, such as Cassandra's, the order of the changes does not count: each column has the value with
// the latest write time, and a delete removes whatever was written up to its own time. So the changes are not folded
// in windows. They are sorted on disk, by the key's first column, with the range deletes of each such group before
// its rows. One pass then resolves each row from its changes and its group's range deletes.

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/state"
)

// cellRows is PartRows for a table of cells.
func (s *Store) cellRows(
	ctx context.Context,
	table state.Table,
	cut state.Cut,
	visit func(*state.Part, state.Row) error,
) error {
	part := table.Parts[0]
	cells := &cellTable{part: part, keyer: state.NewKeyer(part.Table), visit: visit}
	sorted := s.newKeyspace()

	add := func(_ *state.Part, c *change.Change) error {
		return s.put(cells.sortKey(sorted, c), change.AppendChange(nil, c), 1)
	}
	replayErr := state.Replay(ctx, s.view, table, cut, map[int64]*state.Cursor{}, add)
	commitErr := s.commit()
	if replayErr != nil {
		return replayErr
	}
	if commitErr != nil {
		return commitErr
	}

	var c change.Change
	err := s.drain(sorted, func(encoded []byte, _ int64) error {
		change.ReadChange(encoded, s.view.TableSchemas.TableSchema, &c)
		return cells.add(&c)
	})
	if err != nil {
		return err
	}
	return cells.finishRow()
}

// cellTable resolves a table's rows from its sorted changes.
type cellTable struct {
	part  *state.Part
	keyer *state.Keyer
	visit func(*state.Part, state.Row) error

	// group is that of the latest change, and tombstones are its range deletes.
	group      [sha256.Size]byte
	tombstones []tombstone
	// row is the one whose changes are being read, or nil.
	row *cellRow
}

// tombstone is a range delete and its write time.
type tombstone struct {
	keys change.Range
	at   int64
}

// valuesOf returns a change's values in the part's columns. A column that was added later counts as not written, and
// a key column that the change lacks as NULL.
func (t *cellTable) valuesOf(c *change.Change) change.Row {
	image := c.After
	if len(image) == 0 {
		image = c.Before
	}

	values := make(change.Row, len(t.part.Columns))
	for i, column := range t.part.Columns {
		if position := c.Table.ColumnIndex(column.ID); position >= 0 {
			values[i] = image[position]
		}
		if values[i].Presence == change.Absent && slices.Contains(t.part.Key, column.ID) {
			values[i].Presence = change.Null
		}
	}
	return values
}

// groupOf hashes the key's first column. No range delete spans two groups.
func (t *cellTable) groupOf(values change.Row) [sha256.Size]byte {
	return sha256.Sum256(values[t.part.ColumnIndex(t.part.Key[0])].Text)
}

// isRange reports whether a change deletes a range of rows. So does a plain delete from before the key was known in
// full, since it names only the key's leading columns.
func (t *cellTable) isRange(c *change.Change) bool {
	if c.Op == change.Delete {
		return len(c.Table.Key) < len(t.part.Key)
	}
	return c.Op == change.RangeDelete
}

// sortKey orders changes by group, then range deletes before rows, then by the row's key, and last by seq.
func (t *cellTable) sortKey(space keyspace, c *change.Change) []byte {
	const (
		groupBytes = 16
		rangeRank  = "\x00"
		rowRank    = "\x01"
	)
	values := t.valuesOf(c)
	group := t.groupOf(values)
	rank := state.Key(rangeRank)
	if !t.isRange(c) {
		key, _ := t.keyer.Key(values)
		rank = rowRank + key
	}
	return binary.BigEndian.AppendUint64(space.key(state.Key(group[:groupBytes])+rank), uint64(c.Seq))
}

// add takes the next change in sorted order.
func (t *cellTable) add(c *change.Change) error {
	values := t.valuesOf(c)
	key, _ := t.keyer.Key(values)
	if t.row != nil && (t.row.key != key || t.isRange(c)) {
		if err := t.finishRow(); err != nil {
			return err
		}
	}
	if group := t.groupOf(values); group != t.group {
		t.group = group
		t.tombstones = nil
	}

	if t.isRange(c) {
		t.tombstones = append(t.tombstones, tombstone{keys: change.NewRange(c), at: c.CommitTime})
		return nil
	}
	if t.row == nil {
		t.row = &cellRow{key: key, values: make(change.Row, len(values)), writtenAt: make([]int64, len(values))}
	}
	t.row.fold(c.Op, c.CommitTime, values)
	return nil
}

// finishRow applies the range deletes to the present row, and visits it if anything is left.
func (t *cellTable) finishRow() error {
	row := t.row
	if row == nil {
		return nil
	}
	t.row = nil

	key := change.Row{}
	for _, id := range t.part.Key {
		key = append(key, row.values[t.part.ColumnIndex(id)])
	}
	for _, tombstone := range t.tombstones {
		if tombstone.at > row.deletedAt && tombstone.keys.Covers(key) {
			row.deletedAt = tombstone.at
		}
	}

	if !row.resolve(t.part.Table) {
		return nil
	}
	return t.visit(t.part, state.NewRow(t.part.Table, row.values))
}

// cellRow folds the changes of one row, in any order. Its times are write times.
type cellRow struct {
	key    state.Key
	values change.Row
	// writtenAt has the time of each value.
	writtenAt []int64
	// insertedAt and deletedAt are those of the latest insert and delete.
	insertedAt int64
	deletedAt  int64
}

func (r *cellRow) fold(op change.Op, at int64, values change.Row) {
	switch op {
	case change.Delete:
		r.deletedAt = max(r.deletedAt, at)
	case change.Insert:
		r.insertedAt = max(r.insertedAt, at)
	}

	for i, value := range values {
		if value.Presence != change.Absent && r.isReplacedBy(i, value, at) {
			r.values[i] = change.Value{Presence: value.Presence, Text: bytes.Clone(value.Text)}
			r.writtenAt[i] = at
		}
	}
}

// isReplacedBy reports whether a write wins over what a column has. As in Cassandra, of two writes at the same time
// NULL wins, and then the greater value.
func (r *cellRow) isReplacedBy(column int, value change.Value, at int64) bool {
	old := r.values[column]
	switch {
	case old.Presence == change.Absent:
		return true
	case at != r.writtenAt[column]:
		return at > r.writtenAt[column]
	case old.Presence == change.Null:
		return false
	}
	return value.Presence == change.Null || bytes.Compare(value.Text, old.Text) > 0
}

// resolve sets to NULL the values that were deleted or never written. It reports whether the row exists, which takes
// an insert or a value from after its latest delete.
func (r *cellRow) resolve(table *change.Table) bool {
	exists := r.insertedAt > r.deletedAt
	for i, column := range table.Columns {
		switch {
		case r.values[i].Presence != change.Present:
			r.values[i] = change.Value{Presence: change.Null}
		case slices.Contains(table.Key, column.ID):
			// The key stays, and says nothing about whether the row exists.
		case r.writtenAt[i] <= r.deletedAt:
			r.values[i] = change.Value{Presence: change.Null}
		default:
			exists = true
		}
	}
	return exists
}

package rowstore

// In a table of cells, such as Cassandra's, the order of the changes does not count: each column has the value with
// the latest write time, and a delete removes whatever was written up to its own time. So the changes are not folded
// in windows. They are sorted on disk, by the key's first column, with the range deletes and the static cells of each
// such group before its rows. One pass then resolves each row from its changes and from those.

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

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

	var lastWrite int64
	add := func(_ *state.Part, c *change.Change) error {
		lastWrite = max(lastWrite, c.CommitTime)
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

	cells.clock.now = timeOf(cut, lastWrite)
	var c change.Change
	err := s.drain(sorted, func(encoded []byte, _ int64) error {
		change.ReadChange(encoded, s.view.TableSchemas.TableSchema, &c)
		return cells.add(&c)
	})
	if err != nil {
		return err
	}
	err = cells.finishGroup()
	s.NextExpiry = cells.clock.nextExpiry
	return err
}

// timeOf returns the time by which TTLs are judged at a cut. An LSN has none, so it takes that of the latest write.
func timeOf(cut state.Cut, lastWrite int64) int64 {
	switch {
	case cut.IsZero():
		return time.Now().UnixMicro()
	case cut.Time.IsZero():
		return lastWrite
	}
	return cut.Time.UnixMicro()
}

// cellTable resolves a table's rows from its sorted changes.
type cellTable struct {
	part  *state.Part
	keyer *state.Keyer
	visit func(*state.Part, state.Row) error
	clock expiryClock

	// group is that of the latest change, tombstones are its range deletes, and statics its partitions' static cells.
	group      [sha256.Size]byte
	tombstones []tombstone
	statics    staticRows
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

// sortKey orders changes by group, then range deletes before static cells before rows, then by key, and last by seq.
func (t *cellTable) sortKey(space keyspace, c *change.Change) []byte {
	const (
		groupBytes = 16
		rangeRank  = "\x00"
		staticRank = "\x01"
		rowRank    = "\x02"
	)
	values := t.valuesOf(c)
	group := t.groupOf(values)
	rank := state.Key(rangeRank)
	if !t.isRange(c) {
		key, _ := t.keyer.Key(values)
		rank = rowRank + key
		if isStatic(t.keyOf(values)) {
			rank = staticRank + key
		}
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
		if err := t.finishGroup(); err != nil {
			return err
		}
		t.group = group
	}

	if t.isRange(c) {
		t.tombstones = append(t.tombstones, tombstone{keys: change.NewRange(c), at: c.CommitTime})
		return nil
	}
	if t.row == nil {
		t.row = &cellRow{key: key, cells: make([]cell, len(values))}
	}
	t.row.fold(t.part.Table, c, values)
	return nil
}

// finishRow applies the range deletes to the present row, and visits it if anything is left.
func (t *cellTable) finishRow() error {
	row := t.row
	if row == nil {
		return nil
	}
	t.row = nil

	key := t.keyOf(row.values())
	for _, tombstone := range t.tombstones {
		if tombstone.at > row.deletedAt && tombstone.keys.Covers(key) {
			row.deletedAt = tombstone.at
		}
	}

	exists := row.resolve(t.part.Table, &t.clock)
	if isStatic(key) {
		t.statics.add(key, row, exists)
		return nil
	}
	if !exists {
		return nil
	}
	t.statics.shareWith(t.part.Table, key, row)
	return t.visit(t.part, state.NewRow(t.part.Table, row.values()))
}

// finishGroup finishes the present row. As in Cassandra, static cells whose partition has no row then make one.
func (t *cellTable) finishGroup() error {
	if err := t.finishRow(); err != nil {
		return err
	}
	for _, static := range t.statics.inOrder {
		if !static.standsAlone {
			continue
		}
		if err := t.visit(t.part, state.NewRow(t.part.Table, static.values())); err != nil {
			return err
		}
	}
	t.tombstones = nil
	t.statics = staticRows{}
	return nil
}

// keyOf returns the values of a row's key, in the key's order.
func (t *cellTable) keyOf(values change.Row) (key change.Row) {
	for _, id := range t.part.Key {
		key = append(key, values[t.part.ColumnIndex(id)])
	}
	return key
}

package rowstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/state"
)

// cellRow folds the mutations of one row, in any order. Times are those of the writes.
type cellRow struct {
	key               state.Key
	values            change.Row
	times             []int64
	inserted, deleted int64
}

func (r *cellRow) fold(op change.Op, at int64, values change.Row) {
	switch op {
	case change.Delete:
		r.deleted = max(r.deleted, at)
	case change.Insert:
		r.inserted = max(r.inserted, at)
	}
	for i, value := range values {
		// As in Cassandra, of two writes at one time a deletion wins, and then the greater value.
		old := r.values[i]
		wins := at > r.times[i] ||
			at == r.times[i] && old.Presence != change.Null &&
				(value.Presence == change.Null || bytes.Compare(value.Text, old.Text) > 0)
		if value.Presence != change.Absent && (wins || old.Presence == change.Absent) {
			r.values[i] = change.Value{Presence: value.Presence, Text: bytes.Clone(value.Text)}
			r.times[i] = at
		}
	}
}

// settle blanks what was deleted, and reports whether the row is there.
func (r *cellRow) settle(table *change.Table) bool {
	alive := r.inserted > r.deleted
	for i, column := range table.Columns {
		if isKey := slices.Contains(
			table.Key,
			column.ID,
		); r.values[i].Presence != change.Present ||
			!isKey && r.times[i] <= r.deleted {
			r.values[i] = change.Value{Presence: change.Null}
		} else if !isKey {
			alive = true
		}
	}
	return alive
}

type tombstone struct {
	change.Range
	at int64
}

// cellRows works out a table of Cells. It sorts the mutations by the key's first column, and there the ranges before the rows.
func (s *Store) cellRows(
	ctx context.Context,
	table state.Table,
	cut state.Cut,
	visit func(*state.Part, state.Row) error,
) error {
	part := table.Parts[0]
	describe := s.view.Descriptions.Describe
	sh := s.newShelf(nil, false)
	keyer := state.NewKeyer(part.Table)
	// read gives a row the part's columns. Those that came later were not written.
	read := func(c *change.Change) change.Row {
		row := make(change.Row, len(part.Columns))
		image := c.After
		if len(image) == 0 {
			image = c.Before
		}
		for i, column := range part.Columns {
			if at := c.Table.Position(column.ID); at >= 0 {
				row[i] = image[at]
			}
			if row[i].Presence == change.Absent && slices.Contains(part.Key, column.ID) {
				row[i].Presence = change.Null
			}
		}
		return row
	}
	groupOf := func(row change.Row) [sha256.Size]byte { return sha256.Sum256(row[part.Position(part.Key[0])].Text) }
	// A delete from before the key was known in full is that of a partition.
	isRange := func(c *change.Change) bool {
		return c.Op == change.RangeDelete || c.Op == change.Delete && len(c.Table.Key) < len(part.Key)
	}
	err := state.Replay(
		ctx,
		s.view,
		table,
		cut,
		map[int64]*state.Cursor{},
		func(_ *state.Part, c *change.Change) error {
			row := read(c)
			group := groupOf(row)
			rank := state.Key("\x00")
			if key, _ := keyer.Key(row); !isRange(c) {
				rank = "\x01" + key
			}
			return s.put(
				binary.BigEndian.AppendUint64(sh.key(state.Key(group[:16])+rank), uint64(c.Seq)),
				change.AppendChange(nil, c),
				1,
			)
		},
	)
	if err = cmp.Or(err, s.commit()); err != nil {
		return err
	}

	var (
		c          change.Change
		open       *cellRow
		group      [sha256.Size]byte
		tombstones []tombstone
	)
	finish := func() error {
		if open == nil {
			return nil
		}
		row := open
		key := change.Row{}
		for _, id := range part.Key {
			key = append(key, row.values[part.Position(id)])
		}
		for _, t := range tombstones {
			if t.at > row.deleted && t.Covers(key) {
				row.deleted = t.at
			}
		}
		open = nil
		if !row.settle(part.Table) {
			return nil
		}
		return visit(part, state.NewRow(part.Table, row.values))
	}
	err = s.drain(sh, func(encoded state.Row, _ int64) (err error) {
		change.ReadChange(encoded, describe, &c)
		row := read(&c)
		key, _ := keyer.Key(row)
		if open != nil && (open.key != key || isRange(&c)) {
			err = finish()
		}
		if next := groupOf(row); next != group {
			group = next
			tombstones = nil
		}
		if isRange(&c) {
			tombstones = append(tombstones, tombstone{change.NewRange(&c), c.CommitTime})
			return err
		}
		if open == nil {
			open = &cellRow{key: key, values: make(change.Row, len(row)), times: make([]int64, len(row))}
		}
		open.fold(c.Op, c.CommitTime, row)
		return err
	})
	return cmp.Or(err, finish())
}

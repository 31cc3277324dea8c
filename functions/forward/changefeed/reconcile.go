package changefeed

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/rowstore"
	"github.com/waltrail/waltrail/tables/state"
)

// renew passes on how a part's rows differ after a new copy or a repair.
func (r *reading) renew(ctx context.Context, cause *change.Change, before, after *state.Part) error {
	routes, err := r.consumer.Routes(ctx, after.Table)
	// A row that has moved unseen is still where it was sent, whatever has happened to it since.
	for _, e := range slices.Concat(r.markers[0], r.markers[after.ID]) {
		if err == nil && len(routes) > 0 && len(RowKey(after.Table)) > 0 && e.Stale != "" &&
			e.Seq >= before.Base.WholeSeq &&
			e.Seq < cause.Seq {
			err = r.reconcile(ctx, cause, before, e.Seq, after, routes)
		}
	}
	if err == nil {
		err = r.reconcile(ctx, cause, before, cause.Seq-1, after, nil)
	}
	// A consumer that began while the table was out of the capture has none of its rows.
	if left, _ := r.leftAt(
		after.ID,
		cause.Seq,
	); err == nil && left >= before.Base.FromSeq &&
		len(RowKey(after.Table)) > 0 {
		err = r.rowsOf(ctx, cause, after, change.Copied)
	}
	return err
}

// reconcile passes on the difference between a part's rows at a seq and those after the cause. Given some columns, it looks only for rows that have left their values.
func (r *reading) reconcile(
	ctx context.Context,
	cause *change.Change,
	before *state.Part,
	seq int64,
	after *state.Part,
	columns []int,
) error {
	rows, err := r.rowStore()
	if err != nil {
		return err
	}
	keyed := *after.Table
	key := RowKey(after.Table)
	keyed.Apply = change.Multiset
	keyed.Key = nil
	if len(key) > 0 {
		keyed.Apply = change.Keyed
	}
	for _, position := range key {
		keyed.Key = append(keyed.Key, keyed.Columns[position].ID)
	}
	tally := rows.NewTally()
	keyer := state.NewKeyer(&keyed)
	readers := [2]*state.Reader{r.readerOf(after.Table), r.readerOf(after.Table)}
	sides := []*state.Part{before, after}
	if columns != nil {
		sides = append(sides, before)
	}
	for side, part := range sides {
		err := r.eachRow(ctx, part, []int64{seq, cause.Seq, cause.Seq - 1}[side], func(row state.Row) error {
			key, _ := keyer.Key(readers[0].Read(row))
			return tally.Add(byte(side), append([]byte{byte(len(key))}, key...), row)
		})
		if err != nil {
			return err
		}
	}
	c := derive(cause, change.Update, after.Table)
	send := func(op change.Op, count int64, old, next change.Row) (err error) {
		for c.Op, c.Before, c.After = op, old, next; count > 0 && err == nil; count-- {
			err = r.emit(ctx, Item{Change: c})
		}
		return err
	}
	return tally.Drain(func(m rowstore.Match) error {
		var images [2]change.Row
		for side, row := range m.Digests[:2] {
			if row != nil {
				images[side] = readers[side].Read(row)
			}
		}
		both := min(m.Rows[0], m.Rows[1])
		// A row that no change has touched since is part of the last difference.
		if columns != nil &&
			(m.Rows[0] == 0 || bytes.Equal(m.Digests[0], m.Digests[2]) || both > 0 && !slices.ContainsFunc(columns, func(i int) bool { return !images[0][i].Equal(images[1][i]) })) {
			return nil
		}
		if len(key) > 0 && both > 0 && max(m.Rows[0], m.Rows[1]) > 1 {
			// Which of several rows with one key the consumer has kept is not known.
			return send(change.Copied, 1, nil, images[1])
		}
		changed := both
		if both > 0 && r.alike(after.Table, m.Digests[0], images) {
			changed = 0
		}
		if len(key) > 0 && m.Rows[0] > 0 {
			images[0] = r.withoutUnmasked(after.Table, m.Digests[0], images[0])
		}
		return errors.Join(
			send(change.Update, changed, images[0], images[1]),
			send(change.Delete, m.Rows[0]-both, images[0], nil),
			send(change.Copied, m.Rows[1]-both, nil, images[1]),
		)
	})
}

// withoutUnmasked leaves out what an old row has in the clear of a column that is masked by now, unless that is its key.
func (r *reading) withoutUnmasked(table *change.Table, row state.Row, image change.Row) change.Row {
	written := r.view.Descriptions.Describe(row.SchemaID())
	for i, column := range table.Columns {
		if was := written.Position(
			column.ID,
		); was >= 0 && written.Columns[was].Mask != column.Mask &&
			!slices.Contains(RowKey(table), i) {
			image[i] = change.Value{}
		}
	}
	return image
}

// alike reports whether two rows make the same event.
func (r *reading) alike(table *change.Table, old state.Row, images [2]change.Row) bool {
	written := r.view.Descriptions.Describe(old.SchemaID())
	for i, column := range table.Columns {
		was := written.Position(column.ID)
		if !column.Unsent &&
			(!images[0][i].Equal(images[1][i]) || was >= 0 && !sameSpelling(written.Columns[was], column)) {
			return false
		}
	}
	return true
}

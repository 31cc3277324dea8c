package changefeed

// Some settings need more of an update's or a delete's old row than the source has sent. This file looks such rows up
// in history. A lookup is slow however few rows it is for, so the items are queued, and one lookup serves them all.

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/rowhistory"
)

// sendOrQueue passes on a change that is in the archive itself.
// It queues the change if its old row must be looked up, or if earlier items are queued.
func (r *reader) sendOrQueue(ctx context.Context, item Item) error {
	needsOld, err := r.router.NeedsOldRow(ctx, item.Change)
	if err != nil {
		return err
	}
	if !needsOld && len(r.queue) == 0 {
		return r.send(ctx, item)
	}

	r.register(&item)
	item.Change = cloneChange(item.Change)
	r.queue = append(r.queue, item)
	if needsOld {
		r.lackingOld = append(r.lackingOld, item.Change)
	}
	return nil
}

// cloneChange returns a copy that shares only its table schema with the original.
func cloneChange(c *change.Change) *change.Change {
	clone := new(change.Change)
	encoded := change.AppendChange(nil, c)
	change.ReadChange(encoded, func(int64) *change.Table { return c.Table }, clone)
	return clone
}

// flushQueue looks up the old rows that the queued items lack, and passes the items on.
func (r *reader) flushQueue(ctx context.Context) error {
	if len(r.queue) == 0 {
		return nil
	}
	newest := r.lackingOld[len(r.lackingOld)-1]
	view, err := r.history.View(ctx, newest.Seq)
	if err != nil {
		return err
	}

	byTable := map[int64][]*change.Change{}
	for _, c := range r.lackingOld {
		table := c.Table.RootTable().ID
		byTable[table] = append(byTable[table], c)
	}
	for table, changes := range byTable {
		if err := r.lookUpOldRows(ctx, rowhistory.RelatedTables(view, table), changes); err != nil {
			return err
		}
	}

	for _, item := range r.queue {
		if err := r.deliver(ctx, item); err != nil {
			return err
		}
	}
	r.queue = nil
	r.lackingOld = nil
	return nil
}

// lookUpOldRows sets each change's Before to the whole old row, as far as the tables' history knows it.
// The changes are in the order of their seqs. If their history does not fit into memory, it takes half at a time.
func (r *reader) lookUpOldRows(ctx context.Context, tables []int64, changes []*change.Change) error {
	query := rowhistory.Query{
		Tables: tables,
		Keys:   changes,
		Wants:  func(*change.Change, change.Row) bool { return false },
	}
	histories, err := rowhistory.Trace(ctx, r.history.Current(), query)
	switch {
	case errors.Is(err, rowhistory.ErrTooMuch) && len(changes) == 1:
		r.logger.Warn("a row has too much history to look up, so its old values are unknown",
			"table", changes[0].Table.RootTable().Name.String(),
			"seq", changes[0].Seq)
		return nil
	case errors.Is(err, rowhistory.ErrTooMuch):
		half := len(changes) / 2
		if err := r.lookUpOldRows(ctx, tables, changes[:half]); err != nil {
			return err
		}
		return r.lookUpOldRows(ctx, tables, changes[half:])
	case err != nil:
		return err
	}

	bySeq := func(c *change.Change, seq int64) int { return cmp.Compare(c.Seq, seq) }
	histories.Each(func(_ *rowhistory.Row, entry rowhistory.Entry) {
		i, found := slices.BinarySearchFunc(changes, entry.Seq, bySeq)
		if found {
			old := r.rowReader(changes[i].Table).Project(entry.Table.SchemaID, entry.Old)
			changes[i].Before = slices.Clone(old)
		}
	})
	return nil
}

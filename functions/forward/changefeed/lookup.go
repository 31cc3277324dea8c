package changefeed

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/rowhistory"
)

// waiting holds items back from the first that needs its old row, so that one search of history serves many.
type waiting struct {
	queue []Item
	needy []*change.Change
}

// take passes on an item that is whole.
func (r *reading) take(ctx context.Context, item Item) error {
	r.weigh(&item)
	return r.handOver(ctx, item)
}

// handOver comes after any lookup, which goes by a change's own seq.
func (r *reading) handOver(ctx context.Context, item Item) error {
	if !item.Snapshot {
		item.Seq = item.From + 1
	}
	return r.consumer.Take(ctx, item)
}

func (r *reading) weigh(item *Item) {
	r.items++
	item.Origin = r.origin
	for _, row := range [...]change.Row{item.Before, item.After} {
		for _, value := range row {
			r.bytes += 8 + len(value.Text)
		}
	}
	for _, pair := range item.Details {
		r.bytes += len(pair.Value)
	}
}

// pass passes on one of the source's own changes.
func (r *reading) pass(ctx context.Context, item Item) (err error) {
	var needsOld bool
	if item.Op == change.Update || item.Op == change.Delete {
		if needsOld, err = r.consumer.NeedsOld(ctx, item.Change); err != nil {
			return err
		}
	}
	if !needsOld && len(r.queue) == 0 {
		return r.take(ctx, item)
	}
	r.weigh(&item)
	table := item.Table
	encoded := change.AppendChange(nil, item.Change)
	item.Change = new(change.Change)
	change.ReadChange(encoded, func(int64) *change.Table { return table }, item.Change)
	r.queue = append(r.queue, item)
	if needsOld {
		r.needy = append(r.needy, item.Change)
	}
	return nil
}

func (r *reading) passWaiting(ctx context.Context) error {
	if len(r.queue) == 0 {
		return nil
	}
	if _, err := r.View(ctx, r.needy[len(r.needy)-1].Seq); err != nil {
		return err
	}
	byTable := map[int64][]*change.Change{}
	for _, c := range r.needy {
		byTable[c.Table.Shown().ID] = append(byTable[c.Table.Shown().ID], c)
	}
	for table, changes := range byTable {
		if err := r.lookUp(ctx, rowhistory.Family(r.view, table), changes); err != nil {
			return err
		}
	}
	for _, item := range r.queue {
		if err := r.handOver(ctx, item); err != nil {
			return err
		}
	}
	r.waiting = waiting{}
	return nil
}

// lookUp makes each change's Before the whole old row, as far as history knows it.
func (r *reading) lookUp(ctx context.Context, tables []int64, changes []*change.Change) error {
	lives, err := rowhistory.Trace(
		ctx,
		r.view,
		rowhistory.Query{Tables: tables, Keys: changes, Wants: func(*change.Change, change.Row) bool { return false }},
	)
	switch {
	case errors.Is(err, rowhistory.ErrTooMuch) && len(changes) == 1:
		r.logger.Warn(
			"a row has too much history to look up, so its old values are unknown",
			"table",
			changes[0].Table.Shown().Name.String(),
			"seq",
			changes[0].Seq,
		)
		return nil
	case errors.Is(err, rowhistory.ErrTooMuch):
		return errors.Join(
			r.lookUp(ctx, tables, changes[:len(changes)/2]),
			r.lookUp(ctx, tables, changes[len(changes)/2:]),
		)
	case err != nil:
		return err
	}
	lives.Each(func(_ *rowhistory.Life, step rowhistory.Step) {
		if i, found := slices.BinarySearchFunc(
			changes,
			step.Seq,
			func(c *change.Change, seq int64) int { return cmp.Compare(c.Seq, seq) },
		); found {
			changes[i].Before = slices.Clone(r.readerOf(changes[i].Table).Project(step.Table.SchemaID, step.Old))
		}
	})
	return nil
}

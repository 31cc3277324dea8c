package changefeed

// This file passes items and positions to the Output.

import (
	"context"
	"maps"

	"github.com/waltrail/waltrail/internal/change"
)

// A position is reported after this many items or bytes.
const (
	maxItems = 4000
	maxBytes = 2 << 20
	// The limits are higher while items are queued for a lookup, whose cost hardly depends on the number of rows.
	maxQueuedItems = 30_000
	maxQueuedBytes = 8 << 20
)

// valueOverhead is counted for each value besides its text.
const valueOverhead = 8

// send passes on an item that needs no lookup.
func (r *reader) send(ctx context.Context, item Item) error {
	r.register(&item)
	return r.deliver(ctx, item)
}

// register gives an item its origin, and counts it towards the next report of the position.
func (r *reader) register(item *Item) {
	item.Origin = r.origin
	r.unreportedItems++
	for _, row := range [...]change.Row{item.Before, item.After} {
		for _, value := range row {
			r.unreportedBytes += valueOverhead + len(value.Text)
		}
	}
	for _, pair := range item.Details {
		r.unreportedBytes += len(pair.Value)
	}
}

// deliver gives an item the seq of its cause, and passes it to the output.
// That is done last, since a lookup finds a change by its own seq.
func (r *reader) deliver(ctx context.Context, item Item) error {
	if !item.Snapshot {
		item.Seq = item.From + 1
	}
	return r.output.Take(ctx, item)
}

// reportPositionIfDue reports the position if enough has been made since the last time.
// It is called before each item, while the position is still just before that item.
func (r *reader) reportPositionIfDue(ctx context.Context) error {
	due := r.unreportedItems >= maxItems || r.unreportedBytes >= maxBytes
	if len(r.queue) > 0 {
		due = r.unreportedItems >= maxQueuedItems || r.unreportedBytes >= maxQueuedBytes
	}
	if !due {
		return nil
	}
	return r.reportPosition(ctx)
}

// reportPosition passes on the queued items, and then the position.
func (r *reader) reportPosition(ctx context.Context) error {
	if err := r.flushQueue(ctx); err != nil {
		return err
	}
	r.unreportedItems = 0
	r.unreportedBytes = 0

	position := r.position
	position.Tx.Tables = maps.Clone(position.Tx.Tables)
	return r.output.Reach(ctx, position)
}

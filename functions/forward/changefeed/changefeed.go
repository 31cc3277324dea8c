// Package changefeed turns an archive into changes that add up to the source's rows for anyone who applies them in order.
//
// The log alone does not: a copied row may lie behind its own delete, and rows vanish with no change at all. So a table's changes wait for
// its first copy and then follow it, and whatever else replaces rows is passed on as the difference that it makes.
package changefeed

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// Item is a change for a consumer. It is valid only during the call that passes it.
// Seq and Step always rise: what has waited for a copy has the Seq of that copy's end.
type Item struct {
	*change.Change
	// Step orders the items that have one Seq.
	Step int64
	// Order and TableOrder count from 1 in the transaction, and in its changes of this table. They are 0 if unknown.
	Order, TableOrder int64
	// Created marks the schema change with which a table appears.
	Created bool
	Origin
}

// Origin says how to get an item again: by reading on from a seq, perhaps with a snapshot.
type Origin struct {
	From     int64
	Snapshot bool
}

// Truncates says how a consumer learns that all of a table's rows are gone. Those of a partition can only be deleted one by one.
type Truncates string

// The ways.
const (
	AsEvent   Truncates = "event"
	AsDeletes Truncates = "deletes"
	Skipped   Truncates = "skip"
)

// Consumer takes the items.
type Consumer interface {
	// Wants is asked about a description, or with nil about messages.
	Wants(*change.Table) bool
	// Waits is false for a table whose changes matter more than its rows, and so go ahead of its first copy.
	Waits(*change.Table) bool
	// Reshapes reports whether the consumer needs every row again when a description follows another.
	Reshapes(ctx context.Context, old, next *change.Table) (bool, error)
	// Routes returns the positions of the columns whose values say where a row goes, other than its key's.
	Routes(context.Context, *change.Table) ([]int, error)
	// NeedsOld reports whether an update or a delete lacks something that its row's history has.
	NeedsOld(context.Context, *change.Change) (bool, error)
	Take(context.Context, Item) error
	// Reach follows the last item before a position.
	Reach(context.Context, checkpoint.Position) error
}

// Feed reads one archive for one consumer.
type Feed struct {
	archive   store.Store
	truncates Truncates
	logger    *slog.Logger
	past
}

// New returns a feed, which the caller closes.
func New(archive store.Store, truncates Truncates, logger *slog.Logger) *Feed {
	return &Feed{archive: archive, truncates: truncates, logger: logger}
}

// Beginning is the position before the first change.
var Beginning = checkpoint.Position{Batch: 1}

// Read passes on what follows a position, up to a batch's end, or up to a seq if that comes first.
func (f *Feed) Read(ctx context.Context, from checkpoint.Position, lastBatch, lastSeq int64, consumer Consumer) error {
	r := &reading{Feed: f, consumer: consumer, at: from, lastSeq: lastSeq}
	r.at.Tx.Tables = maps.Clone(from.Tx.Tables)
	var err error
	if from.Snapshot {
		err = r.snapshot(ctx)
	}
	for err == nil && r.at.Seq < lastSeq && r.at.Batch <= lastBatch {
		if err = r.batches(ctx, lastBatch); errors.Is(err, errExpired) {
			err = r.history(ctx)
		}
	}
	if err != nil && !errors.Is(err, errFarEnough) {
		// Its files may have been merged or erased.
		f.Close()
		return err
	}
	return r.reach(ctx)
}

// reading is one call of Read.
type reading struct {
	*Feed
	consumer Consumer
	at       checkpoint.Position
	lastSeq  int64
	// origin is that of the items being made, and count how many of them the present job has made.
	origin Origin
	count  int64
	// items and bytes have been taken since the last Reach.
	items, bytes int
	waiting
}

var (
	errExpired   = errors.New("the batch has expired")
	errFarEnough = errors.New("the last seq is reached")
)

func (r *reading) batches(ctx context.Context, last int64) error {
	if r.at.Batch == 0 {
		return errExpired
	}
	for batch, err := range parquet.ReadBatches(ctx, r.archive, r.at.Batch, last) {
		if errors.Is(err, store.ErrNotFound) {
			return errExpired
		} else if err != nil {
			return err
		}
		if batch.FirstSeq > r.at.Seq+1 || batch.LastSeq < r.at.Seq {
			return problem.Newf(
				"run `waltrail verify`; if the archive was replaced, start anew with `waltrail forward --remove`",
				"batch %d does not go on from seq %d",
				batch.Number,
				r.at.Seq,
			)
		}
		if err := batch.Scan(func(c *change.Change) error { return r.visit(ctx, c) }); err != nil {
			return err
		}
		r.at.Batch++
	}
	return nil
}

// visit takes the log's changes in order.
func (r *reading) visit(ctx context.Context, c *change.Change) (err error) {
	switch {
	case c.Seq <= r.at.Seq:
		return nil
	case c.Seq > r.lastSeq:
		return errFarEnough
	}
	r.at.Seq = c.Seq - 1
	r.origin = Origin{From: c.Seq - 1}
	switch {
	case c.Op == change.Schema, c.Op == change.CopyEnd:
		err = r.job(ctx, c, r.marker)
	case c.Op.IsMarker(), c.CopyID != 0, c.Table != nil && r.holds(c.Table), !r.consumer.Wants(c.Table):
	case c.Op == change.Truncate:
		err = r.job(ctx, c, r.truncate)
	default:
		if err = r.reachIfFull(ctx); err == nil {
			err = r.pass(ctx, r.counted(c))
		}
	}
	// A job that an earlier reading began may be unwanted by now.
	r.at.Job = checkpoint.Job{}
	r.at.Seq = c.Seq
	r.at.Time = time.UnixMicro(c.CommitTime).UTC()
	return err
}

func (r *reading) holds(table *change.Table) bool {
	_, held := slices.BinarySearch(r.at.Held, table.ID)
	return held && r.waits(table)
}

func (r *reading) waits(table *change.Table) bool {
	return table.Apply != change.HistoryOnly && r.consumer.Waits(table)
}

// counted gives a change its place in its transaction.
func (r *reading) counted(c *change.Change) Item {
	if c.TxID == 0 {
		return Item{Change: c}
	}
	tx := &r.at.Tx
	table := manifests.TableOf(c)
	if tx.Tables == nil {
		tx.Tables = map[int64]int64{}
	}
	if tx.LSN != c.LSN {
		tx.LSN = c.LSN
		tx.Total = 0
		clear(tx.Tables)
	}
	tx.Total++
	tx.Tables[table]++
	return Item{Change: c, Order: tx.Total, TableOrder: tx.Tables[table]}
}

// So much is sent at a time. More waits for a lookup, whose cost hardly depends on the number of rows.
const (
	itemsAtOnce, bytesAtOnce     = 4000, 2 << 20
	itemsLookedUp, bytesLookedUp = 30_000, 8 << 20
)

// reachIfFull comes before an item, while the position is just ahead of it.
func (r *reading) reachIfFull(ctx context.Context) error {
	if r.items >= itemsLookedUp || r.bytes >= bytesLookedUp ||
		len(r.queue) == 0 && (r.items >= itemsAtOnce || r.bytes >= bytesAtOnce) {
		return r.reach(ctx)
	}
	return nil
}

func (r *reading) reach(ctx context.Context) error {
	if err := r.passWaiting(ctx); err != nil {
		return err
	}
	at := r.at
	at.Tx.Tables = maps.Clone(at.Tx.Tables)
	r.items = 0
	r.bytes = 0
	return r.consumer.Reach(ctx, at)
}

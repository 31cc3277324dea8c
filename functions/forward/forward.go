// Package forward sends an archive's changes to a sink: at least once, and in order for each key.
package forward

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/functions/forward/events"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

// DefaultLease is how long a sink waits for a forwarder that was killed.
const DefaultLease = 15 * time.Second

// Options describe a sink, and how it is fed.
type Options struct {
	// Name is that of its checkpoints and dead letters.
	Name string
	Open func(context.Context) (sink.Sink, error)
	events.Settings
	// Start is where a sink with no checkpoint begins.
	Start Point
	Lease time.Duration
	// Rate, unless 0, is the most events a second.
	Rate   int
	Logger *slog.Logger
}

// Result says what a run did.
type Result struct {
	Sink     string `json:"sink"`
	Events   int64  `json:"events"`
	Rejected int64  `json:"rejected"`
	// Seq is the last change that the sink has.
	Seq int64 `json:"seq"`
	// CaughtUp is false if the deadline left work undone.
	CaughtUp bool `json:"caught_up"`
}

// Forwarder feeds one sink. Its calls must not overlap, but any number of forwarders may work on one sink.
type Forwarder struct {
	options Options
	archive store.Store
	feed    *changefeed.Feed
	shaper  *events.Shaper
	// checked means that the settings have been held against the archive's tables.
	checked bool
	sender
}

// New returns a forwarder, which contacts nothing yet.
func New(archive store.Store, options Options) *Forwarder {
	options.Lease, options.Logger = cmp.Or(
		options.Lease,
		DefaultLease,
	), cmp.Or(options.Logger, slog.Default()).
		With("sink", options.Name)
	f := &Forwarder{
		options: options,
		archive: archive,
		feed:    changefeed.New(archive, options.Truncates, options.Logger),
	}
	if options.Rate > 0 {
		f.limiter = rate.NewLimiter(rate.Limit(options.Rate), max(1, options.Rate/10))
	}
	return f
}

// begin starts a call, and returns what ends it.
func (f *Forwarder) begin(patience time.Duration) (end func()) {
	f.result = Result{Sink: f.options.Name}
	f.patience = patience
	return func() {
		f.feed.Close()
		f.disconnect()
	}
}

// prepare needs a batch, which names the database.
func (f *Forwarder) prepare(ctx context.Context, newest int64) error {
	if f.checked {
		return nil
	}
	head, err := parquet.ReadBatch(ctx, f.archive, newest)
	if err != nil {
		return err
	}
	f.shaper = events.New(f.options.Settings, head.Source.Name, f.feed, f.options.Logger)
	f.checked, err = f.shaper.CheckNames(ctx)
	return err
}

// Run sends the batches that were there at its start, or stops when ctx's deadline is near. It gives up on a sink that takes nothing for half a minute.
func (f *Forwarder) Run(ctx context.Context) (Result, error) {
	defer f.begin(patience)()
	working, cancel := pace.New(ctx).Optional(ctx)
	defer cancel()
	newest, err := store.Batches.Newest(working, f.archive, 0)
	for err == nil {
		err = f.holding(working, newest, func(lease *checkpoint.Lease) error { return f.catchUp(lease, newest) })
		if !errors.Is(err, checkpoint.ErrLost) {
			break
		}
		f.options.Logger.Warn("going on from the last checkpoint", "reason", err)
		err = nil
	}
	f.result.CaughtUp = err == nil
	switch {
	case err == nil, working.Err() == nil, ctx.Err() != nil:
		return f.result, err
	case f.result.Events > 0:
	case f.outage != nil:
		return f.result, f.outage
	default:
		f.options.Logger.Warn(
			"nothing was sent in the time; if a large table is being compared, run `waltrail forward` with no time limit",
		)
	}
	return f.result, nil
}

// holding does something with the sink's lease, unless the sink has all of a batch by the time that is free. With math.MaxInt64 it always does.
func (f *Forwarder) holding(ctx context.Context, batch int64, do func(*checkpoint.Lease) error) error {
	for waited := false; ; waited = true {
		newest, err := checkpoint.Newest(ctx, f.archive, f.options.Name)
		if newest != nil {
			f.result.Seq = newest.Seq
		}
		if err != nil || batch == 0 || newest != nil && newest.Batch > batch {
			return err
		}
		var start checkpoint.Position
		if newest == nil {
			if start, err = f.positionAt(ctx, f.options.Start); err != nil {
				return err
			}
		}
		lease, err := checkpoint.Acquire(ctx, f.archive, f.options.Name, newest, start, f.options.Lease)
		if err == nil {
			if err = do(lease); err != nil && lease.Context.Err() != nil {
				err = context.Cause(lease.Context)
			}
			return cmp.Or(err, lease.Release())
		} else if !errors.Is(err, checkpoint.ErrHeld) {
			return err
		} else if !waited {
			f.options.Logger.Info("waiting for another forwarder, or for the lease of one that was killed")
		}
		if err := pace.Sleep(ctx, f.options.Lease/30); err != nil {
			return err
		}
	}
}

func (f *Forwarder) catchUp(lease *checkpoint.Lease, batch int64) error {
	if err := f.prepare(lease.Context, batch); err != nil {
		return err
	}
	return f.pump(
		lease.Context,
		journey{from: lease.Position(), lastBatch: batch, lastSeq: math.MaxInt64, reached: lease.Reach},
	)
}

// Follow sends each batch as it appears, for which it looks every interval, until ctx ends. It outlasts any outage.
// Unless it persists, it returns an error that only a person can mend.
func (f *Forwarder) Follow(ctx context.Context, interval time.Duration, persist bool) (Result, error) {
	defer f.begin(0)()
	pause := newPause()
	for known := int64(0); ctx.Err() == nil; {
		newest, err := f.awaitBatch(ctx, known, interval)
		if err == nil {
			err = f.holding(
				ctx,
				newest,
				func(lease *checkpoint.Lease) error { return f.keepUp(lease, &newest, interval) },
			)
			f.feed.Close()
		}
		switch {
		case ctx.Err() != nil:
		case err == nil:
			known = newest
			pause.Reset()
		case problem.IsPermanent(err) && !errors.Is(err, store.ErrNotFound) && !persist:
			return f.result, err
		default:
			f.options.Logger.Error("forwarding failed, and goes on shortly", "error", err)
			_ = pace.Sleep(ctx, pause.NextBackOff())
		}
	}
	f.result.CaughtUp = true
	return f.result, nil
}

// keepUp keeps the lease until no batch has come for its length, since an idle forwarder should write nothing.
func (f *Forwarder) keepUp(lease *checkpoint.Lease, newest *int64, interval time.Duration) error {
	for {
		if err := f.catchUp(lease, *newest); err != nil {
			return err
		}
		idle, cancel := context.WithTimeout(lease.Context, f.options.Lease)
		next, err := f.awaitBatch(idle, lease.Position().Batch-1, interval)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) && lease.Context.Err() == nil {
			return nil
		} else if err != nil {
			return err
		}
		*newest = next
	}
}

// listEvery bounds the wait behind a batch that has expired. Listing costs twelve times as much as asking for one.
const listEvery = 10 * time.Second

// awaitBatch returns the newest batch once that is not the known one.
func (f *Forwarder) awaitBatch(ctx context.Context, known int64, interval time.Duration) (int64, error) {
	for listed := time.Now(); ; {
		there, err := f.archive.Exists(ctx, store.Batches.Key(known+1))
		if err == nil && (there || known == 0 || time.Since(listed) >= min(listEvery, f.options.Lease/2)) {
			var newest int64
			if newest, err = store.Batches.Newest(ctx, f.archive, known); err == nil && newest > known {
				return newest, nil
			}
			listed = time.Now()
		}
		if err == nil {
			err = pace.Sleep(ctx, interval)
		}
		if err != nil {
			return 0, cmp.Or(ctx.Err(), err)
		}
	}
}

package forward

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/state"
)

// Point lies between two changes. The zero Point is the archive's beginning.
type Point struct {
	// It is behind the change with Seq, or else behind the last commit at Moment, or else with End at the archive's end.
	Seq    int64
	Moment moment.Moment
	End    bool
	// Snapshot puts the rows of that point ahead of the changes that follow.
	Snapshot bool
}

func (f *Forwarder) positionAt(ctx context.Context, p Point) (checkpoint.Position, error) {
	if p == (Point{}) {
		return changefeed.Beginning, nil
	}
	view, err := f.feed.View(ctx, math.MaxInt64)
	if err != nil {
		return checkpoint.Position{}, err
	}
	if p.Seq > view.Head.LastSeq {
		return checkpoint.Position{}, problem.Newf(
			"give a lower one, or write a time as 2026-03-04 15:00 UTC",
			"the archive ends at seq %d",
			view.Head.LastSeq,
		)
	}
	if p.End || !p.Moment.IsZero() {
		cut, err := state.FindCut(ctx, view, p.Moment)
		p.Seq = cut.Seq
		if err != nil {
			return checkpoint.Position{}, err
		}
	}
	at, err := f.feed.PositionAt(ctx, p.Seq)
	at.Snapshot = p.Snapshot
	return at, err
}

func (f *Forwarder) prepareAtEnd(ctx context.Context) (newest int64, err error) {
	if newest, err = store.Batches.Newest(ctx, f.archive, 0); err != nil {
		return 0, err
	} else if newest == 0 {
		return 0, problem.Newf("start it with `waltrail run`", "the archive has no batch yet")
	}
	return newest, f.prepare(ctx, newest)
}

// Replay sends what lies between two points, and leaves the sink's checkpoint alone.
func (f *Forwarder) Replay(ctx context.Context, from, until Point) (Result, error) {
	defer f.begin(patience)()
	first, err := f.positionAt(ctx, from)
	last := first
	if err == nil && !from.Snapshot {
		last, err = f.positionAt(ctx, until)
	}
	if err == nil && last.Seq < first.Seq {
		err = problem.Newf("swap them", "the range ends before it starts")
	}
	if err != nil {
		return f.result, err
	}
	// Listing after the points are found makes the newest batch reach them.
	newest, err := f.prepareAtEnd(ctx)
	if err == nil && from.Snapshot {
		err = f.checkFresh(ctx, first.Seq)
	}
	if err == nil {
		err = f.pump(ctx, journey{from: first, lastBatch: newest, lastSeq: last.Seq})
	}
	f.result.CaughtUp = err == nil
	return f.result, err
}

// checkFresh refuses a snapshot that nothing would correct later.
func (f *Forwarder) checkFresh(ctx context.Context, seq int64) error {
	view, err := f.feed.View(ctx, seq)
	if err != nil {
		return err
	}
	for _, table := range state.Plan(view.Catalog, state.Cut{Seq: seq}) {
		if stale := table.Stale(); stale != "" && f.shaper.Wants(table.Table) {
			return problem.Newf(
				"wait for its copy, or leave it out with --exclude-table",
				"table %s is stale, so its rows may be wrong: %s",
				table.Name,
				stale,
			)
		}
	}
	return nil
}

// resendAtOnce bounds the memory of Resend.
const resendAtOnce = 100_000

// Resend sends the events of the sink's dead letters again, each followed by the later events of its key, so that the last one is still the newest.
// A letter goes unless its event is rejected again.
func (f *Forwarder) Resend(ctx context.Context) (Result, error) {
	defer f.begin(patience)()
	newest, err := f.prepareAtEnd(ctx)
	if err != nil {
		return f.result, err
	}
	last, err := checkpoint.Newest(ctx, f.archive, f.options.Name)
	switch {
	case err != nil:
	case last == nil:
		// Only a replay has fed this sink.
		err = f.resend(ctx, math.MaxInt64)
	default:
		err = f.holding(ctx, math.MaxInt64, func(lease *checkpoint.Lease) error {
			if err := f.catchUp(lease, newest); err != nil {
				return err
			}
			return f.resend(lease.Context, lease.Position().Seq)
		})
	}
	f.result.CaughtUp = err == nil
	return f.result, err
}

func (f *Forwarder) resend(ctx context.Context, lastSeq int64) error {
	letters, err := checkpoint.Letters(ctx, f.archive, f.options.Name, resendAtOnce)
	if err != nil {
		return err
	}
	// A document that was never stored has no large values for its later versions to inherit.
	f.shaper.CompleteRows = f.options.CompleteRows || f.options.Traits.Form == sink.Documents
	defer func() { f.shaper.CompleteRows = f.options.CompleteRows }()
	// One reading serves all letters, but for those of a snapshot.
	starts := map[Point][]checkpoint.Letter{}
	again := map[string]bool{}
	for _, letter := range letters {
		start := Point{Seq: letter.From, Snapshot: true}
		if !letter.Snapshot {
			start = Point{}
		}
		starts[start] = append(starts[start], letter)
	}
	for start, own := range starts {
		// A connection may take what it has sent already for a duplicate.
		f.disconnect()
		start.Seq = slices.MinFunc(own, func(a, b checkpoint.Letter) int { return cmp.Compare(a.From, b.From) }).From
		from, err := f.positionAt(ctx, start)
		var newest int64
		if err == nil {
			newest, err = store.Batches.Newest(ctx, f.archive, 0)
		}
		if err == nil {
			err = f.pump(
				ctx,
				journey{
					from:      from,
					lastBatch: newest,
					lastSeq:   lastSeq,
					takes:     followersOf(own),
					rejected:  func(l checkpoint.Letter) { again[l.Key()] = true },
				},
			)
		}
		if err != nil {
			return err
		}
	}
	return checkpoint.Discard(
		ctx,
		f.archive,
		slices.DeleteFunc(letters, func(l checkpoint.Letter) bool { return again[l.Key()] }),
	)
}

// followersOf chooses the letters' events, and from each on those of its key.
func followersOf(letters []checkpoint.Letter) func(changefeed.Item, *sink.Event) bool {
	wanted := map[[2]int64]bool{}
	for _, l := range letters {
		wanted[[2]int64{l.Seq, int64(l.Lot)}] = true
	}
	// topics has true for one whose every event is sent.
	keys := map[string]bool{}
	topics := map[string]bool{}
	return func(item changefeed.Item, e *sink.Event) bool {
		whole, touched := topics[e.Topic]
		if wanted[[2]int64{e.Seq, int64(causeOf(item).lot)}] {
			keys[e.Group()] = true
			topics[e.Topic] = whole
			touched = true
		}
		if touched && e.Op == change.Truncate {
			topics[e.Topic] = true
		}
		return touched && (topics[e.Topic] || keys[e.Group()])
	}
}

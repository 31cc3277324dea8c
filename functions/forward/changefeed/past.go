package changefeed

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowstore"
	"github.com/waltrail/waltrail/tables/state"
)

// past is the archive's history, which is opened only when the batches do not say enough.
type past struct {
	view       *history.View
	removeView func()
	// markers has each part's events, and under 0 the gaps.
	markers map[int64][]manifests.Event
	indexed int
	rows    *rowstore.Store
}

// Close frees the temporary files. The feed can be used again.
func (f *Feed) Close() {
	if f.rows != nil {
		f.rows.Close()
	}
	if f.view != nil {
		f.removeView()
	}
	f.past = past{}
}

// View returns a history that reaches a seq, or else the archive's end.
func (f *Feed) View(ctx context.Context, seq int64) (_ *history.View, err error) {
	if f.view != nil && f.view.Head.LastSeq >= seq {
		return f.view, nil
	}
	current := false
	if f.view != nil {
		current, err = f.view.Advance(ctx)
	}
	if !current || err != nil {
		f.Close()
		view, remove, err := history.OpenComplete(ctx, f.archive)
		if err != nil {
			return nil, err
		}
		f.past = past{view: view, removeView: remove, markers: map[int64][]manifests.Event{}}
	}
	for _, e := range f.view.Events[f.indexed:] {
		id := cmp.Or(f.view.Descriptions.Describe(e.SchemaID), &change.Table{}).ID
		f.markers[id] = append(f.markers[id], e)
	}
	f.indexed = len(f.view.Events)
	return f.view, nil
}

// rowStore returns one that does not fail on changes that do not fit, since a consumer has applied those as best it could.
func (f *Feed) rowStore() (_ *rowstore.Store, err error) {
	if f.rows == nil {
		if f.rows, err = rowstore.Open(f.view); err != nil {
			return nil, err
		}
		f.rows.OnMisfit = func(*state.Part) {}
	}
	return f.rows, nil
}

// standing is a table or partition as a consumer has it after some change.
type standing struct {
	// Part is nil if there is no such table.
	*state.Part
	// held means that it has had no whole copy since it appeared in its table.
	held bool
}

// standingAt goes only by the markers up to seq, as the consumer has. A table that is no longer captured keeps its rows.
func (f *Feed) standingAt(id, seq int64) standing {
	catalog := *f.view.Catalog
	appeared := int64(0)
	catalog.Events = nil
	var shown int64
	for _, e := range f.markers[id] {
		description := catalog.Descriptions.Describe(e.SchemaID)
		if e.Seq > seq || e.Gone == change.Left && !e.Detached {
			continue
		}
		catalog.Events = append(catalog.Events, e)
		if e.Gone != "" {
			shown = 0
		} else if e.Is(change.Schema) && description.Shown().ID != shown {
			shown = description.Shown().ID
			appeared = e.Seq
		}
	}
	for _, gap := range f.markers[0] {
		if gap.Seq <= seq {
			catalog.Events = append(catalog.Events, gap)
		}
	}
	slices.SortFunc(catalog.Events, func(a, b manifests.Event) int { return cmp.Compare(a.Seq, b.Seq) })
	for _, table := range state.Plan(&catalog, state.Cut{Seq: seq}) {
		if len(table.Parts) > 0 {
			return standing{table.Parts[0], table.Parts[0].Base.FromSeq <= appeared}
		}
	}
	return standing{}
}

// leftAt returns the seq of the last marker, up to seq, with which a part left the capture, and whether it is still out.
func (f *Feed) leftAt(id, seq int64) (left int64, out bool) {
	for _, e := range f.markers[id] {
		if e.Seq <= seq && e.Is(change.Schema) {
			if out = e.Gone == change.Left; out {
				left = e.Seq
			}
		}
	}
	return left, out
}

// PositionAt returns the position behind the change with a seq.
func (f *Feed) PositionAt(ctx context.Context, seq int64) (checkpoint.Position, error) {
	if seq == 0 {
		return Beginning, nil
	}
	view, err := f.View(ctx, seq)
	if err != nil {
		return checkpoint.Position{}, err
	}
	at := checkpoint.Position{Seq: seq, Time: view.Head.CompleteTime}
	for _, id := range slices.Sorted(maps.Keys(f.markers)) {
		if id != 0 && f.standingAt(id, seq).held {
			at.Held = append(at.Held, id)
		}
	}
	return at, nil
}

// seqsAtOnce bounds the changes that are sorted on disk.
const seqsAtOnce = 500_000

// history reads on to the end of the view, from where the batches take over.
func (r *reading) history(ctx context.Context) error {
	view, err := r.View(ctx, math.MaxInt64)
	if err != nil {
		return err
	}
	if r.at.Batch > view.Head.Number || r.at.Seq > view.Head.LastSeq {
		return problem.Newf("run `waltrail verify`", "the archive has nothing that goes on from seq %d", r.at.Seq)
	}
	tables := map[int64]bool{parquet.EventsTable: true}
	for _, d := range view.Descriptions {
		if r.consumer.Wants(d.Table) {
			tables[d.Shown().ID] = true
		}
	}
	for table := range tables {
		if r.at.Seq > 0 &&
			slices.ContainsFunc(
				slices.Collect(maps.Values(view.Horizons[table])),
				func(h manifests.Horizon) bool { return h.FromSeq > r.at.Seq+1 },
			) {
			r.logger.Error(
				"retention has removed changes that were not sent; the table's rows follow",
				"table",
				view.Tables[table].Source.String(),
			)
		}
	}
	end := view.Head.LastSeq
	next := view.Head.Number + 1
	for r.at.Batch = 0; r.at.Seq < end; {
		last := min(end, r.lastSeq, r.at.Seq+seqsAtOnce)
		if err := r.sorted(ctx, tables, r.at.Seq+1, last); err != nil {
			return err
		}
		r.at.Seq = last
		if last == r.lastSeq {
			return errFarEnough
		}
	}
	r.at.Batch = next
	return nil
}

func (r *reading) sorted(ctx context.Context, tables map[int64]bool, first, last int64) error {
	rows, err := r.rowStore()
	if err != nil {
		return err
	}
	sorter := rows.NewSorter()
	for table := range tables {
		err := r.view.ScanOf(0)(ctx, table, first, last, func(c *change.Change) error {
			if c.CopyID != 0 && c.Op.IsRow() {
				return nil
			}
			return sorter.Add(c)
		})
		if err != nil {
			return err
		}
	}
	return sorter.Drain(func(c *change.Change) error { return r.visit(ctx, c) })
}

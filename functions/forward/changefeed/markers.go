package changefeed

import (
	"context"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/state"
)

// job deals with a change that can make many items, between two positions of its own.
func (r *reading) job(ctx context.Context, c *change.Change, do func(context.Context, *change.Change) error) error {
	if err := r.reach(ctx); err != nil {
		return err
	}
	if _, err := r.View(ctx, c.Seq); err != nil {
		return err
	}
	r.count = r.at.Job.Before
	r.resume(c.Table, 0)
	if err := do(ctx, c); err != nil {
		return err
	}
	r.at.Seq = c.Seq
	r.at.Job = checkpoint.Job{}
	return r.reach(ctx)
}

// unconfirmed is more than a forwarder sends between two checkpoints.
const unconfirmed = 1 << 30

// resume keeps the job's progress only if it is through the same rows. Otherwise it starts again, with steps above any that were sent.
func (r *reading) resume(table *change.Table, part int64) {
	job := &r.at.Job
	thinned := r.view.ThinnedAt[table.Shown().ID]
	if job.Part == part && job.Thinned != thinned && job.Done > 0 {
		r.count = job.Done + unconfirmed
	}
	if job.Part != part || job.Thinned != thinned {
		*job = checkpoint.Job{Done: r.count, Before: r.count, Part: part, Thinned: thinned}
	}
}

// emit passes on a job's next item, unless an earlier reading has.
func (r *reading) emit(ctx context.Context, item Item) error {
	r.count++
	if r.count <= r.at.Job.Done {
		return nil
	}
	if err := r.reachIfFull(ctx); err != nil {
		return err
	}
	r.at.Job.Done = r.count
	if item.Op != change.Schema || r.count > 1 {
		item.Step = r.count
	}
	return r.take(ctx, item)
}

// has reports whether the consumer has been given the part's rows.
func (r *reading) has(s standing) bool {
	return s.Part != nil && r.consumer.Wants(s.Table) && (!s.held || !r.waits(s.Table))
}

// marker brings the consumer from what it had of a part before a marker to what that is after it.
func (r *reading) marker(ctx context.Context, c *change.Change) (err error) {
	before := r.standingAt(c.Table.ID, c.Seq-1)
	after := r.standingAt(c.Table.ID, c.Seq)
	if c.Op == change.Schema && r.consumer.Wants(c.Table) {
		if err := r.emit(ctx, Item{Change: c, Created: r.markers[c.Table.ID][0].Seq == c.Seq}); err != nil {
			return err
		}
	}
	moved := r.has(before) && (!r.has(after) || before.Shown() != after.Shown() || !sameKey(before.Table, after.Table))
	switch {
	case after.Part != nil && after.Apply == change.HistoryOnly:
		moved = false
	case moved:
		err = r.vacate(ctx, c, before.Part)
	case r.has(before) && before.Table != after.Table:
		moved, err = r.consumer.Reshapes(ctx, before.Table, after.Table)
	}
	switch {
	case err != nil, !r.has(after), moved && !r.consumer.Waits(after.Table):
	case moved, !r.has(before) && !before.held:
		err = r.rowsOf(ctx, c, after.Part, change.Copied)
	case !r.has(before):
		err = r.release(ctx, c, after.Part)
	case before.Base.FromSeq != after.Base.FromSeq || !slices.Equal(before.Base.Pieces, after.Base.Pieces):
		err = r.renew(ctx, c, before.Part, after.Part)
	}
	// Earlier positions share the list.
	if i, held := slices.BinarySearch(r.at.Held, c.Table.ID); held && !after.held {
		r.at.Held = slices.Concat(r.at.Held[:i], r.at.Held[i+1:])
	} else if !held && after.held {
		r.at.Held = slices.Concat(r.at.Held[:i], []int64{c.Table.ID}, r.at.Held[i:])
	}
	return err
}

// RowKey returns the positions of the columns that tell a table's rows apart, or none.
func RowKey(table *change.Table) (positions []int) {
	ids := table.Key
	if table.Apply != change.Keyed && !table.Deferrable {
		ids = table.PrimaryKey
	}
	for _, id := range ids {
		if table.Columns[table.Position(id)].Unsent {
			return nil
		}
		positions = append(positions, table.Position(id))
	}
	return positions
}

// sameKey reports whether a consumer finds its rows under both descriptions.
func sameKey(a, b *change.Table) bool {
	if len(RowKey(a))+len(RowKey(b)) == 0 {
		return !slices.ContainsFunc(a.Columns, func(c change.Column) bool {
			return b.Position(c.ID) >= 0 && !sameSpelling(c, b.Columns[b.Position(c.ID)])
		})
	}
	return slices.EqualFunc(RowKey(a), RowKey(b), func(i, j int) bool {
		x := a.Columns[i]
		y := b.Columns[j]
		return x.ID == y.ID && x.Name == y.Name && sameSpelling(x, y)
	})
}

// sameSpelling reports whether equal text makes equal values of both columns.
func sameSpelling(a, b change.Column) bool {
	whole := func(t change.Type) bool { return !t.List && (t.Kind == change.Int32 || t.Kind == change.Int64) }
	a.Type.Precision = b.Type.Precision
	return a.Type == b.Type || whole(a.Type) && whole(b.Type)
}

// vacate removes a part's rows from under its name. A swap that was noticed late has given that name to another table already, whose rows follow again.
func (r *reading) vacate(ctx context.Context, c *change.Change, part *state.Part) error {
	if err := r.clear(ctx, c, part); err != nil || r.truncates == Skipped {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(r.markers)) {
		named := func(e manifests.Event) bool {
			shown := r.view.Descriptions.Describe(e.SchemaID).Shown()
			return e.Seq < c.Seq && shown.Name == part.Shown().Name && shown.ID != part.Shown().ID
		}
		if id == 0 || id == part.ID || !slices.ContainsFunc(r.markers[id], named) {
			continue
		}
		if other := r.standingAt(id, c.Seq); r.has(other) && other.Shown().Name == part.Shown().Name {
			if err := r.rowsOf(ctx, c, other.Part, change.Copied); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reading) truncate(ctx context.Context, c *change.Change) error {
	if r.truncates == AsEvent && c.Table.Root == nil {
		return r.take(ctx, r.counted(c))
	}
	if before := r.standingAt(c.Table.ID, c.Seq-1); before.Part != nil {
		return r.clear(ctx, c, before.Part)
	}
	return nil
}

// clear removes the rows that a part had before a change.
func (r *reading) clear(ctx context.Context, c *change.Change, part *state.Part) error {
	files := r.view.Files[part.Shown().ID]
	switch {
	case r.truncates == Skipped, len(files) == 0, files[0].FirstSeq >= c.Seq:
		return nil
	case r.truncates == AsEvent && part.Root == nil:
		return r.emit(ctx, Item{Change: derive(c, change.Truncate, part.Table)})
	}
	return r.rowsOf(ctx, c, part, change.Delete)
}

// snapshot passes on every row as of the position.
func (r *reading) snapshot(ctx context.Context) error {
	if _, err := r.View(ctx, r.at.Seq); err != nil {
		return err
	}
	cause := &change.Change{Seq: r.at.Seq, LSN: r.view.Head.EndLSN, CommitTime: r.at.Time.UnixMicro()}
	r.origin = Origin{From: r.at.Seq, Snapshot: true}
	r.count = r.at.Job.Before
	for _, id := range slices.Sorted(maps.Keys(r.markers)) {
		if _, out := r.leftAt(id, r.at.Seq); id == 0 || id < r.at.Job.Part || out {
			continue
		}
		if s := r.standingAt(id, r.at.Seq); r.has(s) {
			r.resume(s.Table, id)
			if err := r.rowsOf(ctx, cause, s.Part, change.Copied); err != nil {
				return err
			}
		}
	}
	r.at.Snapshot = false
	r.at.Job = checkpoint.Job{}
	return nil
}

package changefeed

// A job makes the items of one cause that can have many: a marker, a truncate or a snapshot. It makes them in an order
// that repeats, and the position counts them. To resume, a read runs the job again and skips that many.

import (
	"context"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/tables/state"
)

// runJob runs the job of a change, and reports the position before and after it.
func (r *reader) runJob(ctx context.Context, c *change.Change, job func(context.Context, *change.Change) error) error {
	if err := r.reportPosition(ctx); err != nil {
		return err
	}
	if _, err := r.history.View(ctx, c.Seq); err != nil {
		return err
	}

	r.step = r.position.Job.Before
	r.resumeJob(c.Table, 0)
	if err := job(ctx, c); err != nil {
		return err
	}

	r.position.Seq = c.Seq
	r.position.Job = checkpoint.Job{}
	return r.reportPosition(ctx)
}

// restartSteps is how far a restarted job's steps jump. It is more than a forwarder sends between two checkpoints, so
// the new steps are above any that were sent.
const restartSteps = 1 << 30

// resumeJob keeps the stored progress if it counts the same rows, and otherwise starts counting anew. The rows differ
// when a snapshot comes to its next part, and when an erasure or retention has rewritten the table's history.
// partID is 0 outside a snapshot.
func (r *reader) resumeJob(table *change.Table, partID int64) {
	job := &r.position.Job
	lastRemoval := r.history.Current().LeftOutAt[table.RootTable().ID]
	samePart := job.Part == partID
	if samePart && job.LastRemoval == lastRemoval {
		return
	}

	if samePart && job.Done > 0 {
		r.step = job.Done + restartSteps
	}
	*job = checkpoint.Job{Done: r.step, Before: r.step, Part: partID, LastRemoval: lastRemoval}
}

// sendJobItem passes on a job's next item, unless an earlier read has.
func (r *reader) sendJobItem(ctx context.Context, item Item) error {
	r.step++
	if r.step <= r.position.Job.Done {
		return nil
	}
	if err := r.reportPositionIfDue(ctx); err != nil {
		return err
	}

	r.position.Job.Done = r.step
	if r.position.Snapshot {
		if err := r.markEdge(ctx, &item, item.Edge == debezium.LastRow); err != nil {
			return err
		}
	}
	// A schema change that opens its job keeps step 0, like any change that is in the archive itself.
	opensJob := item.Op == change.Schema && r.step == 1
	if !opensJob {
		item.Step = r.step
	}
	return r.send(ctx, item)
}

// sendSnapshot passes on the rows of every captured part, as of the position.
func (r *reader) sendSnapshot(ctx context.Context) error {
	seq := r.position.Seq
	view, err := r.history.View(ctx, seq)
	if err != nil {
		return err
	}

	parts := r.unsentSnapshotParts(seq)
	last, err := r.lastSnapshotRow(ctx, parts, seq)
	if err != nil {
		return err
	}

	cause := &change.Change{Seq: seq, LSN: view.Head.EndLSN, CommitTime: r.position.Time.UnixMicro()}
	r.origin = Origin{From: seq, Snapshot: true}
	r.step = r.position.Job.Before
	for _, part := range parts {
		r.resumeJob(part.Table, part.ID)
		if err := r.sendSnapshotPart(ctx, cause, part, last); err != nil {
			return err
		}
	}

	r.position.Snapshot = false
	r.position.Job = checkpoint.Job{}
	return nil
}

// unsentSnapshotParts returns the parts of the snapshot at a seq, from the one that the position has got to.
func (r *reader) unsentSnapshotParts(seq int64) (parts []*state.Part) {
	for _, id := range r.history.PartIDs() {
		alreadySent := id < r.position.Job.Part
		_, uncaptured := r.lastLeftCapture(id, seq)
		if alreadySent || uncaptured {
			continue
		}
		if part := r.partAt(id, seq); r.sinkHas(part) {
			parts = append(parts, part.Part)
		}
	}
	return parts
}

func (r *reader) sendSnapshotPart(ctx context.Context, cause *change.Change, part *state.Part, last snapshotRow) error {
	c := derivedChange(cause, change.Copied, part.Table)
	rowReader := r.rowReader(part.Table)
	current := snapshotRow{partID: part.ID}
	return r.eachRow(ctx, part, cause.Seq, func(row state.Row) error {
		current.number++
		c.After = rowReader.Read(row)
		item := Item{Change: c}
		if current == last {
			item.Edge = debezium.LastRow
		}
		return r.sendJobItem(ctx, item)
	})
}

package capture

import (
	"context"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/scaffold"
)

const (
	// unlockedTries is how many snapshots a table with no key gets before its writers are made to wait for one.
	unlockedTries = 10
	// bytesPerCall bounds the rows that one call appends, so that the stream gets its turns and batches their size.
	bytesPerCall = 256 << 10
)

// rowBuffer gathers a job's rows, so that a query of the usual size never waits for the loop.
type rowBuffer struct {
	*copier
	job     *copyJob
	rows    int64
	encoded []byte
}

func (b *rowBuffer) add(ctx context.Context, row change.Row) error {
	b.rows++
	b.encoded = change.AppendRow(b.encoded, row)
	if len(b.encoded) < 2*rangeBytes {
		return nil
	}
	return b.flush(ctx)
}

// flush has the loop append the gathered rows to the log.
func (b *rowBuffer) flush(ctx context.Context) error {
	if b.rows == 0 {
		return nil
	}
	rest := b.encoded
	size := len(rest)
	b.job.rowBytes.Store(int64(size)/b.rows + 1)
	b.rows = 0
	b.encoded = b.encoded[:0]

	if err := b.throttle.Take(ctx, size); err != nil {
		return err
	}
	if b.job.guarded {
		if err := b.catchUp(ctx); err != nil {
			return err
		}
	}

	appendSome := func() error {
		var err error
		rest, err = b.appendRows(b.job, rest)
		if err == nil && len(rest) == 0 {
			b.reportProgress(b.job, int64(size))
		}
		return err
	}
	for len(rest) > 0 {
		if err := b.callIfValid(ctx, b.job, appendSome); err != nil {
			return err
		}
	}
	return nil
}

// appendRows appends about bytesPerCall of the encoded rows, and returns the others. It runs on the loop.
func (c *copier) appendRows(j *copyJob, encoded []byte) ([]byte, error) {
	c.begin(j)
	t := j.table
	now := time.Now().UnixMicro()
	leave := max(len(encoded)-bytesPerCall, 0)

	var row change.Row
	var failure error
	for len(encoded) > leave {
		row, encoded = change.ReadRow(encoded, row)
		copied := c.next(change.Copied, t.TableSchema)
		copied.CopyID = j.id
		copied.CommitTime = now
		copied.After = t.arrange(copied.After, row)
		tooLarge := scaffold.CheckChange(copied, c.MaxValueSize)
		if !t.guard.FilterRow(copied.After) {
			continue
		}
		if tooLarge != nil {
			c.oversized.Note(t.ID, tooLarge, j.progress.Wasted(j.began), t.needsCopy)
			failure = tooLarge.Problem()
			break
		}
		c.log.Append(copied)
		j.marker.Rows++
	}

	j.progress.NoteChunk(j.id, j.marker)
	c.save(t)
	return encoded, failure
}

// copyRange copies the index-th range of a table. The last has no upper key.
func (c *copier) copyRange(ctx context.Context, j *copyJob, index int, from, to request.Key) error {
	buffer := rowBuffer{copier: c, job: j}
	add := func(row change.Row) error { return buffer.add(ctx, row) }
	if err := c.Database.Read(ctx, &j.layout, from, to, add); err != nil {
		return err
	}
	if err := buffer.flush(ctx); err != nil {
		return err
	}
	if to == nil {
		return nil
	}
	return c.callIfValid(ctx, j, func() error {
		c.completeRange(j, index, to)
		return nil
	})
}

// completeRange notes a finished range. Ranges finish in any order, and the stored key moves only past those
// with no unfinished one before them.
func (c *copier) completeRange(j *copyJob, index int, upper request.Key) {
	mayStore := scaffold.MayStoreKeys(j.table.TableSchema) && j.progress.OpenChunk != nil
	j.early[index] = upper
	for j.early[j.next] != nil {
		if mayStore {
			j.progress.After = j.early[j.next]
			c.advanced = true
		}
		delete(j.early, j.next)
		j.next++
	}
	c.save(j.table)
}

// copyExactly copies a table with no key. That takes a snapshot of which it is known, for each of the table's
// changes, whether the snapshot has it.
func (c *copier) copyExactly(ctx context.Context, j *copyJob) error {
	for try := 0; try <= unlockedTries; try++ {
		var locked *Layout
		if try == unlockedTries {
			locked = &j.layout
		}
		view, err := c.freeze(ctx, j, locked)
		if err != nil {
			return err
		}
		if view == nil {
			continue
		}

		buffer := rowBuffer{copier: c, job: j}
		err = view.Read(ctx, &j.layout, 1, func(row change.Row) error { return buffer.add(ctx, row) })
		view.Close()
		if err != nil {
			return err
		}
		return buffer.flush(ctx)
	}
	return streamer.ErrOutdated
}

// freeze takes a snapshot, and sets the job's from_seq to the first change that it lacks.
// It returns no view if the table may have had a commit within the snapshot's visibility window.
func (c *copier) freeze(ctx context.Context, j *copyJob, locked *Layout) (View, error) {
	var starts []transactionStart
	var watchedSince int64
	err := c.callIfValid(ctx, j, func() error {
		j.table.watched = &starts
		watchedSince = c.lsn
		return nil
	})
	if err != nil {
		return nil, err
	}

	view, err := c.Database.Freeze(ctx, locked)
	if err == nil {
		err = c.await(ctx, view.Visibility().End)
	}

	// This runs whatever has happened, to end the watch.
	exact := false
	stopped := c.loop.Do(ctx, func() {
		j.table.watched = nil
		if err != nil {
			return
		}
		window := view.Visibility()
		exact = watchedSince <= window.Visible
		j.marker.FromSeq = c.log.Seq() + 1
		first := slices.IndexFunc(starts, func(start transactionStart) bool { return start.lsn >= window.Visible })
		if first >= 0 {
			exact = exact && starts[first].lsn >= window.End
			j.marker.FromSeq = starts[first].seq
		}
	})
	if err == nil {
		err = stopped
	}

	if err == nil && exact {
		return view, nil
	}
	if view != nil {
		view.Close()
	}
	return nil, err
}

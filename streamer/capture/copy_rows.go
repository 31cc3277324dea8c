package capture

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
)

// freeTries is how many snapshots a table with no key gets before its writers are made to wait for one.
const freeTries = 10

// chunk gathers rows, so that a query does not wait for the loop while it is small.
type chunk struct {
	*copier
	job     *job
	rows    int64
	encoded []byte
}

func (k *chunk) add(ctx context.Context, row change.Row) error {
	k.rows, k.encoded = k.rows+1, change.AppendRow(k.encoded, row)
	if len(k.encoded) < 2*rangeBytes {
		return nil
	}
	return k.pass(ctx)
}

func (k *chunk) pass(ctx context.Context) error {
	j := k.job
	rows := k.rows
	rest := k.encoded
	k.rows = 0
	k.encoded = k.encoded[:0]
	if rows == 0 {
		return nil
	}
	size := len(rest)
	j.rowBytes.Store(int64(size)/rows + 1)
	err := k.throttle.Take(ctx, size)
	if err == nil && j.guarded {
		err = k.catchUp(ctx)
	}
	var row change.Row
	for err == nil && len(rest) > 0 {
		err = k.step(ctx, j, func() error {
			k.begin(j)
			t := j.table
			now := time.Now().UnixMicro()
			stop := len(rest) - (256 << 10)
			for len(rest) > max(stop, 0) {
				row, rest = change.ReadRow(rest, row)
				c := k.next(change.Copied, t.Described)
				c.CopyID, c.CommitTime, c.After = j.id, now, t.place(c.After, row)
				if !t.guard.Pass(c.After) {
					continue
				}
				if err := CheckSize(k.MaxValueSize, c); err != nil {
					j.table.Copy = nil
					return err
				}
				k.log.Append(c)
				j.marker.Rows++
			}
			open := j.marker
			open.More = true
			j.progress.PieceID = j.id
			j.progress.Open = &open
			k.save(t)
			if len(rest) == 0 {
				k.credit(j, int64(size))
			}
			return nil
		})
	}
	return err
}

func (c *copier) copyRange(ctx context.Context, j *job, index int, from, to request.Key) error {
	k := chunk{copier: c, job: j}
	err := c.Database.Read(ctx, &j.layout, from, to, func(row change.Row) error { return k.add(ctx, row) })
	if err == nil {
		err = k.pass(ctx)
	}
	if err != nil || to == nil {
		return err
	}
	return c.step(ctx, j, func() error {
		table := j.table.Described
		// A key that is hidden, or of a row that is, must not be stored.
		storable := len(table.Filter) == 0 && table.Apply == change.Keyed &&
			!slices.ContainsFunc(table.Key, func(id int32) bool { return table.Columns[table.Position(id)].Mask != "" })
		for j.early[index] = to; j.early[j.next] != nil; j.next++ {
			if storable && j.progress.Open != nil {
				j.progress.After = j.early[j.next]
				c.advanced = true
			}
			delete(j.early, j.next)
		}
		c.save(j.table)
		return nil
	})
}

// copyExactly reads a table with no key, whose rows are counted, from a snapshot that has an exact place among its changes.
func (c *copier) copyExactly(ctx context.Context, j *job) error {
	for try := 0; try <= freeTries; try++ {
		var still *Layout
		if try == freeTries {
			still = &j.layout
		}
		view, err := c.freeze(ctx, j, still)
		if view == nil && err == nil {
			continue
		} else if err != nil {
			return err
		}
		k := chunk{copier: c, job: j}
		err = view.Read(ctx, &j.layout, 1, func(row change.Row) error { return k.add(ctx, row) })
		view.Close()
		if err != nil {
			return err
		}
		return k.pass(ctx)
	}
	return streamer.ErrOutdated
}

// freeze returns no view if the table changed while the snapshot was being taken.
func (c *copier) freeze(ctx context.Context, j *job, still *Layout) (View, error) {
	var marks []mark
	var since int64
	if err := c.step(ctx, j, func() error {
		j.table.watched = &marks
		since = c.lsn
		return nil
	}); err != nil {
		return nil, err
	}
	view, err := c.Database.Freeze(ctx, still)
	if err == nil {
		err = c.await(ctx, view.Horizon().End)
	}
	exact := false
	// This runs whatever has happened, to end the watch.
	stopped := c.call(ctx, func() error {
		j.table.watched = nil
		if err != nil {
			return nil
		}
		first := slices.IndexFunc(marks, func(m mark) bool { return m.lsn >= view.Horizon().Visible })
		exact = since <= view.Horizon().Visible && (first < 0 || marks[first].lsn >= view.Horizon().End)
		j.marker.FromSeq = c.log.Seq() + 1
		if first >= 0 {
			j.marker.FromSeq = marks[first].seq
		}
		return nil
	})
	if err = cmp.Or(err, stopped); err != nil || !exact {
		if view != nil {
			view.Close()
		}
		return nil, err
	}
	return view, nil
}

package capture

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
)

const (
	rangeBytes = 4 << 20
	// firstRangeRows is a guess, and later ranges go by the rows' size.
	firstRangeRows = 1000
	// copyPatience is how long a run that must end retries tables that keep changing or stay locked.
	copyPatience = 2 * time.Minute
)

// progress lets a copy go on after a restart. It is stored in the batches that hold the rows.
type progress struct {
	// Every row up to the split After has been copied.
	After request.Key `json:"after,omitempty"`
	// PieceID is the newest piece. While it lacks its end marker, Open has the marker so far.
	PieceID int64          `json:"piece_id,omitempty"`
	Open    *change.Marker `json:"open,omitempty"`
	// Again is the marker that must follow the copy, for a doubt that came up meanwhile.
	Again *change.Marker `json:"again,omitempty"`
}

// keepCopying copies every table that is owed a copy. With Once it returns when none is left.
func (s *Session) keepCopying(ctx context.Context, archive streamer.Archive) error {
	if err := s.sync(ctx); err != nil {
		return err
	}
	s.serve(ctx, archive)
	pause := backoff.NewExponentialBackOff()
	began := time.Now()
	pause.InitialInterval = 50 * time.Millisecond
	for lastProgress := began; ; {
		c := &copier{Session: s, throttle: pace.NewThrottle(s.CopyRate)}
		settled, err := c.plan(ctx, began)
		switch {
		case err != nil:
			return err
		case len(c.jobs) > 0:
			err = c.run(ctx)
		case !settled && s.Once && time.Since(lastProgress) < copyPatience:
			err = streamer.ErrOutdated
		case s.Once:
			return errCaughtUp
		default:
			s.Vitals.Copied()
			select {
			case <-s.wantCopy:
			case <-time.After(time.Minute):
			case <-ctx.Done():
			}
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil || c.advanced:
			pause.Reset()
			lastProgress = time.Now()
			continue
		case s.Once && problem.IsPermanent(err):
			return err
		case s.Once && time.Since(lastProgress) > copyPatience:
			return problem.New("run again when the table is left alone for long enough to copy it", err)
		case problem.IsPermanent(err):
			s.Logger.Error("a table stays stale because it cannot be copied", "error", err)
		case len(c.jobs) > 0:
			s.Logger.Info("a copy was interrupted", "reason", err)
		}
		if err := cmp.Or(pace.Sleep(ctx, pause.NextBackOff()), s.sync(ctx)); err != nil {
			return err
		}
	}
}

// copier reads tables with a key in short ranges, with no snapshot. A range may be newer than its piece's from_seq says,
// which the changes from there on put right. So a last, empty piece marks where the stream has passed every read.
type copier struct {
	*Session
	throttle pace.Throttle
	jobs     []*job
	// from is the stream's LSN when the pieces began.
	from int64
	// Only the loop touches these.
	done, total int64
	advanced    bool
}

// job is one table's piece. Only the loop touches the fields from id on.
type job struct {
	table    *Table
	layout   Layout
	progress *progress
	start    request.Key
	bytes    int64
	// guarded rows are appended only once the stream has shown that they are of this table's columns.
	guarded bool
	// rowBytes is 0 until a range has been read.
	rowBytes atomic.Int64
	failure  atomic.Pointer[error]

	id, passed int64
	marker     change.Marker
	// early has the upper ends of the finished ranges that wait for range next.
	early map[int]request.Key
	next  int
}

// valid is false once the table has changed so that the copy is of no use.
func (j *job) valid() bool { return j.table.Copy == j.progress }

func (j *job) fail(err error) {
	if err != nil {
		j.failure.CompareAndSwap(nil, new(fmt.Errorf("copy table %s: %w", j.layout.Name, err)))
	}
}

// plan starts a piece of each table that is due, and reports whether the catalog has been applied to all.
func (c *copier) plan(ctx context.Context, began time.Time) (settled bool, err error) {
	c.wantCopy.Take()
	err = c.call(ctx, func() error {
		settled = len(c.touched) == 0
		c.from = c.lsn
		for _, t := range c.Captured() {
			due := time.Now().After(t.NotBefore) || c.Once && t.Copied.Before(began)
			if t.Owed && due && t.current && c.touched[t.Layout.Name] == 0 && c.touched[change.Name{}] == 0 {
				c.jobs = append(c.jobs, c.prepare(t))
				c.total = c.total + c.sizes[t.Layout.Name]
			}
		}
		slices.SortStableFunc(c.jobs, func(a, b *job) int { return cmp.Compare(a.bytes, b.bytes) })
		return nil
	})
	return settled, err
}

func (c *copier) prepare(t *Table) *job {
	j := &job{
		table:   t,
		layout:  t.Layout,
		bytes:   c.sizes[t.Layout.Name],
		guarded: c.book.HidesValues(),
		early:   map[int]request.Key{},
	}
	if t.Copy == nil || t.Copy.After == nil {
		t.Copy = &progress{}
	} else {
		c.Logger.Info("a copy goes on where it stopped", "table", t.Layout.Name.String())
	}
	if p := t.Copy; p.Open != nil {
		c.mark(change.CopyEnd, t, p.PieceID, *p.Open)
		p.Open = nil
	}
	c.save(t)
	j.progress = t.Copy
	j.start = t.Copy.After
	j.marker = change.Marker{FromSeq: c.log.Seq() + 1, Follows: t.Copy.PieceID}
	return j
}

func (c *copier) mark(op change.Op, t *Table, id int64, marker change.Marker) {
	next := c.next(op, t.Described)
	next.CopyID = id
	next.Details = marker.Details()
	c.log.Append(next)
}

// run returns the weightiest reason why a table failed.
func (c *copier) run(ctx context.Context) (err error) {
	c.Logger.Info("copying", "tables", len(c.jobs), "bytes", c.total)
	if c.CopyProgress != nil {
		c.CopyProgress(0, c.total)
	}
	// The log can show a transaction before reads do.
	for {
		horizon, err := c.Database.Horizon(ctx)
		if err == nil && horizon.Visible >= c.from {
			break
		}
		if err = cmp.Or(err, pace.Sleep(ctx, 10*time.Millisecond)); err != nil {
			return err
		}
	}
	var workers errgroup.Group
	var readers, finisher sync.WaitGroup
	workers.SetLimit(c.CopyWorkers)
	read := make(chan *job, len(c.jobs))
	finisher.Go(func() { c.finishAll(ctx, read) })
	for _, j := range c.jobs {
		ranges := c.dispatch(ctx, j, &workers)
		readers.Go(func() {
			ranges.Wait()
			read <- j
		})
	}
	readers.Wait()
	close(read)
	finisher.Wait()
	if c.CopyProgress != nil && c.done < c.total {
		c.CopyProgress(c.total, c.total)
	}
	for _, j := range c.jobs {
		if failure := j.failure.Load(); failure != nil && !problem.IsPermanent(err) {
			err = *failure
		}
	}
	return err
}

func (c *copier) dispatch(ctx context.Context, j *job, workers *errgroup.Group) *sync.WaitGroup {
	var ranges sync.WaitGroup
	start := func(read func() error) {
		ranges.Add(1)
		workers.Go(func() error {
			defer ranges.Done()
			j.fail(read())
			return nil
		})
	}
	if len(j.layout.Key) == 0 {
		start(func() error { return c.copyExactly(ctx, j) })
		return &ranges
	}
	for index, lower := 0, j.start; j.failure.Load() == nil; index++ {
		rows := int64(firstRangeRows)
		if size := j.rowBytes.Load(); size > 0 {
			rows = max(1, rangeBytes/size)
		}
		upper, err := c.Database.Split(ctx, &j.layout, lower, rows)
		j.fail(err)
		if err != nil {
			break
		}
		from := lower
		start(func() error { return c.copyRange(ctx, j, index, from, upper) })
		lower = upper
		if upper == nil {
			break
		}
	}
	return &ranges
}

// finishAll waits for the stream once for all the tables that have been read by then.
func (c *copier) finishAll(ctx context.Context, read chan *job) {
	for first := range read {
		jobs := []*job{first}
		for len(read) > 0 {
			jobs = append(jobs, <-read)
		}
		err := c.catchUp(ctx)
		for _, j := range jobs {
			j.fail(err)
			if j.failure.Load() == nil {
				j.fail(c.step(ctx, j, func() error { c.finish(j); return nil }))
			}
		}
	}
}

// step runs an action on the loop while the job is valid. Its error is the job's alone.
func (c *copier) step(ctx context.Context, j *job, action func() error) error {
	failed := streamer.ErrOutdated
	err := c.call(ctx, func() error {
		if j.valid() {
			failed = action()
		}
		return nil
	})
	return cmp.Or(err, failed)
}

func (c *copier) begin(j *job) {
	if j.id == 0 {
		j.id = c.log.Seq() + 1
		c.mark(change.CopyBegin, j.table, j.id, change.Marker{})
	}
}

func (c *copier) finish(j *job) {
	t := j.table
	marker := j.marker
	c.begin(j)
	marker.More = len(j.layout.Key) > 0 && t.lastSeq >= marker.FromSeq
	c.mark(change.CopyEnd, t, j.id, marker)
	if marker.More {
		id := c.log.Seq() + 1
		c.mark(change.CopyBegin, t, id, change.Marker{})
		c.mark(change.CopyEnd, t, id, change.Marker{FromSeq: id, Follows: j.id})
	}
	t.Owed = false
	t.Stale = false
	t.Copy = nil
	t.Copied = time.Now().UTC()
	c.advanced = true
	if again := j.progress.Again; again != nil {
		c.stale(t, *again)
		t.NotBefore = t.Copied.Add(recopyPause)
	}
	c.save(t)
	c.credit(j, j.bytes)
	c.Logger.Info("table copied", "table", t.Layout.Name.String(), "rows", marker.Rows)
}

func (c *copier) credit(j *job, bytes int64) {
	bytes = min(bytes, j.bytes-j.passed)
	j.passed += bytes
	c.done += bytes
	c.Vitals.Copying(c.done, c.total)
	if c.CopyProgress != nil && bytes > 0 {
		c.CopyProgress(c.done, c.total)
	}
}

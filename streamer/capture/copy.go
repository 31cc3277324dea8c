package capture

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/scaffold"
)

// A table with a key is copied with no snapshot, in short ranges of keys, while the stream goes on. Each range is at
// least as new as the chunk's from_seq, and replaying the changes from there on puts it right. Until the stream has
// passed every read, though, the state may show rows from the future. So if the table changed meanwhile, a last
// chunk marks the point from which the state is exact. It is empty, unless cascades have reached the table.
//
// Replaying cannot put a table with no key right, since its rows are counted. See copyExactly.

const (
	// rangeBytes is the size that a range aims for.
	rangeBytes = 4 << 20
	// firstRangeRows is a guess, and later ranges go by the rows' size.
	firstRangeRows = 1000
)

// keepCopying copies every table that needs it. With Once it returns when none is left.
func (s *Session) keepCopying(ctx context.Context, archive streamer.Archive) error {
	if err := s.sync(ctx); err != nil {
		return err
	}
	s.serve(ctx, archive)

	began := time.Now()
	retrier := scaffold.CopyRetrier{
		Once:   s.Once,
		Logger: s.Logger,
		Copy: func(ctx context.Context, retry bool) (scaffold.Round, error) {
			return s.copyRound(ctx, began, retry)
		},
		Wait: func(ctx context.Context) {
			s.Vitals.Copied()
			select {
			case <-s.wantCopy:
			case <-time.After(time.Minute): // some table's NotBefore may have passed
			case <-ctx.Done():
			}
		},
	}
	return retrier.Run(ctx)
}

// copyRound copies the tables that are due. A retry first reads the catalog, whose change may have caused the failure.
func (s *Session) copyRound(ctx context.Context, began time.Time, retry bool) (scaffold.Round, error) {
	if retry {
		if err := s.sync(ctx); err != nil {
			return scaffold.Round{}, err
		}
	}
	c := &copier{Session: s, throttle: pace.NewThrottle(s.CopyRate)}
	settled, err := c.plan(ctx, began, retry)
	if err != nil {
		return scaffold.Round{}, err
	}
	if len(c.jobs) == 0 {
		round := scaffold.Round{Idle: true, Unsettled: !settled}
		err := s.loop.Do(ctx, func() { round.Blocked = s.blockedCopy() })
		return round, err
	}
	failure := c.run(ctx)
	return scaffold.Round{Advanced: c.advanced, Failure: failure}, nil
}

// copier makes one round of copies: one chunk of each table that is due.
type copier struct {
	*Session
	throttle pace.Throttle
	jobs     []*copyJob
	// from is the stream's LSN when the chunks began.
	from int64

	// While the jobs run, only the loop touches these. Done and total are in bytes.
	done, total int64
	advanced    bool
}

// copyJob is one table's chunk.
type copyJob struct {
	table    *Table
	layout   Layout
	progress *scaffold.CopyProgress
	// start is the key after which the chunk begins, or nil.
	start request.Key
	bytes int64
	// began is when the first range was given to a worker.
	began time.Time
	// guarded means that rows are appended only once the stream has passed their read. Otherwise a rename that
	// the stream has yet to show could put a hidden column's values under another name.
	guarded bool
	// rowBytes is the mean size of a row, or 0 until some have been read.
	rowBytes atomic.Int64
	failure  atomic.Pointer[error]

	// Only the loop touches the rest.

	// id is the seq of the chunk's first marker, or 0 until that is appended. Marker is its end marker so far.
	id     int64
	marker change.Marker
	// reported is how many of the table's bytes count as done.
	reported int64
	// next is the index of the first unfinished range, and early has the upper keys of later ones that are finished.
	next  int
	early map[int]request.Key
}

// valid is false once the table has changed so that the copy is of no use.
func (j *copyJob) valid() bool { return j.table.Copy == j.progress }

// fail records the job's first error. It ignores nil.
func (j *copyJob) fail(err error) {
	if err != nil {
		j.failure.CompareAndSwap(nil, new(fmt.Errorf("copy table %s: %w", j.layout.Name, err)))
	}
}

// plan makes a job of each table that is due, smallest first. It reports whether the catalog has been applied to
// every table. Began is when the session began to copy. In a retry no table waits for another, which may never succeed.
func (c *copier) plan(ctx context.Context, began time.Time, retry bool) (settled bool, err error) {
	c.wantCopy.Take()
	err = c.loop.Do(ctx, func() {
		settled = len(c.touched) == 0
		c.from = c.lsn
		var tables []*Table
		for _, t := range c.Captured() {
			// A run with Once cannot wait for NotBefore, but it skips that only for the table's first copy.
			due := time.Now().After(t.NotBefore) || c.Once && t.Copied.Before(began)
			due = due && (c.Once || c.oversized.Due(t.ID))
			layoutIsKnown := t.current && c.touched[t.Layout.Name] == 0 && c.touched[anyTable] == 0
			if t.NeedsCopy && due && layoutIsKnown {
				tables = append(tables, t)
			}
		}
		if !retry {
			tables = c.withoutWaiting(tables)
		}
		for _, t := range tables {
			c.jobs = append(c.jobs, c.prepare(t))
			c.total += c.sizes[t.Layout.Name]
		}
		slices.SortStableFunc(c.jobs, func(a, b *copyJob) int { return cmp.Compare(a.bytes, b.bytes) })
	})
	return settled, err
}

// prepare returns the job for a table. If that continues an interrupted copy, it ends the chunk that was left open.
func (c *copier) prepare(t *Table) *copyJob {
	if t.Copy.Resumable() {
		c.Logger.Info("a copy goes on where it stopped", "table", t.Layout.Name.String())
	} else {
		t.Copy = &scaffold.CopyProgress{}
		t.missed = nil
	}
	if t.Copy.OpenChunk != nil {
		c.appendMarker(change.CopyEnd, t, t.Copy.ChunkID, *t.Copy.OpenChunk)
		t.Copy.OpenChunk = nil
	}
	c.save(t)

	return &copyJob{
		table:    t,
		layout:   t.Layout,
		progress: t.Copy,
		start:    t.Copy.After,
		bytes:    c.sizes[t.Layout.Name],
		guarded:  c.book.HidesValues(),
		marker:   change.Marker{FromSeq: c.log.Seq() + 1, Follows: t.Copy.ChunkID},
		early:    map[int]request.Key{},
	}
}

func (c *copier) appendMarker(op change.Op, t *Table, id int64, marker change.Marker) {
	next := c.next(op, t.TableSchema)
	next.CopyID = id
	next.Details = marker.Details()
	c.log.Append(next)
}

// run does the jobs. It returns why one failed, and prefers a permanent reason.
func (c *copier) run(ctx context.Context) error {
	c.Logger.Info("copying", "tables", len(c.jobs), "bytes", c.total)
	if c.CopyProgress != nil {
		c.CopyProgress(0, c.total)
	}
	if err := c.awaitVisibility(ctx); err != nil {
		return err
	}

	var workers errgroup.Group
	var readers, finisher sync.WaitGroup
	workers.SetLimit(c.CopyWorkers)
	read := make(chan *copyJob, len(c.jobs))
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
	var err error
	for _, j := range c.jobs {
		if failure := j.failure.Load(); failure != nil && !problem.IsPermanent(err) {
			err = *failure
		}
	}
	return err
}

// awaitVisibility waits until reads see all that the stream had when the chunks began.
// The source's log can show a transaction before reads do.
func (c *copier) awaitVisibility(ctx context.Context) error {
	for {
		window, err := c.Database.Visibility(ctx)
		if err != nil {
			return err
		}
		if window.Visible >= c.from {
			return nil
		}
		if err := pace.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}

// dispatch splits a table into ranges, and gives each to a worker. The group that it returns waits for those reads.
func (c *copier) dispatch(ctx context.Context, j *copyJob, workers *errgroup.Group) *sync.WaitGroup {
	j.began = time.Now()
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

	lower := j.start
	for index := 0; j.failure.Load() == nil; index++ {
		rows := int64(firstRangeRows)
		if size := j.rowBytes.Load(); size > 0 {
			rows = max(1, rangeBytes/size)
		}
		upper, err := c.Database.Split(ctx, &j.layout, lower, rows)
		if err != nil {
			j.fail(err)
			break
		}
		from := lower
		start(func() error { return c.copyRange(ctx, j, index, from, upper) })
		if upper == nil {
			break
		}
		lower = upper
	}
	return &ranges
}

// finishAll ends each job that has been read, once the stream has passed its reads.
// Jobs that are ready together share one wait.
func (c *copier) finishAll(ctx context.Context, read chan *copyJob) {
	for first := range read {
		jobs := []*copyJob{first}
		for len(read) > 0 {
			jobs = append(jobs, <-read)
		}

		err := c.catchUp(ctx)
		for _, j := range jobs {
			j.fail(err)
			if j.failure.Load() != nil {
				continue
			}
			j.fail(c.callIfValid(ctx, j, func() error { return c.finish(ctx, j) }))
		}
	}
}

// callIfValid runs an action on the loop, or returns streamer.ErrOutdated if the job is no longer valid.
// The action's error does not end the session.
func (c *copier) callIfValid(ctx context.Context, j *copyJob, action func() error) error {
	failure := streamer.ErrOutdated
	err := c.loop.Do(ctx, func() {
		if j.valid() {
			failure = action()
		}
	})
	if err != nil {
		return err
	}
	return failure
}

// begin appends the chunk's first marker, unless it has one.
func (c *copier) begin(j *copyJob) {
	if j.id == 0 {
		j.id = c.log.Seq() + 1
		c.appendMarker(change.CopyBegin, j.table, j.id, change.Marker{})
	}
}

// finish appends the markers that end a copy, which heals the table.
func (c *copier) finish(ctx context.Context, j *copyJob) error {
	t := j.table
	c.begin(j)
	marker := j.marker
	changedMeanwhile := t.lastSeq >= marker.FromSeq || len(t.missed) > 0
	marker.More = len(j.layout.Key) > 0 && changedMeanwhile
	c.appendMarker(change.CopyEnd, t, j.id, marker)
	if marker.More {
		if err := c.appendLastChunk(ctx, j); err != nil {
			return err
		}
	}

	t.dropMirror()
	t.dropCache()
	t.missed = nil
	t.NeedsCopy = false
	t.Stale = false
	t.Copy = nil
	t.Copied = time.Now().UTC()
	c.advanced = true
	if again := j.progress.StaleAgain; again != nil {
		c.markStale(t, *again)
		c.postponeCopy(t, cmp.Or(j.progress.Pause, recopyPause))
	}
	c.save(t)

	c.reportProgress(j, j.bytes)
	c.Logger.Info("table copied", "table", t.Layout.Name.String(), "rows", marker.Rows)
	return nil
}

// reportProgress counts more bytes as done, up to the table's estimated size.
func (c *copier) reportProgress(j *copyJob, bytes int64) {
	bytes = min(bytes, j.bytes-j.reported)
	j.reported += bytes
	c.done += bytes
	c.Vitals.Copying(c.done, c.total)
	if c.CopyProgress != nil && bytes > 0 {
		c.CopyProgress(c.done, c.total)
	}
}

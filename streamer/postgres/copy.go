package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5"
	"golang.org/x/time/rate"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

const (
	// pagesPerRange is the unit of work and of progress.
	pagesPerRange = 512
	// copyPatience is how long a run that must end retries tables that keep changing or stay locked.
	copyPatience = 2 * time.Minute
)

var (
	errGaveWay = errors.New("the copy gave way to a statement that waited for it")
	errChanged = errors.New("it changed after the snapshot was taken")
)

// keepCopying copies every stale table, now and whenever another turns stale. With once it returns when none is left.
func (s *session) keepCopying(ctx context.Context, once bool) error {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval = 50 * time.Millisecond
	for lastProgress := time.Now(); ; {
		refused, err := s.refresh(ctx, true)
		var stale []uint32
		if err == nil {
			s.tracker.wantCopy.take()
			err = s.call(ctx, func() { stale = s.tracker.stale() })
		}
		if err != nil {
			return err
		}

		finished := 0
		switch {
		case len(stale) > 0:
			finished, err = s.copyTables(ctx, stale)
		case once && refused == nil:
			return errCaughtUp
		case once:
			err = refused
		default:
			select {
			case <-s.tracker.wantCopy:
			case <-ctx.Done():
			}
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil || finished > 0:
			pause.Reset()
			lastProgress = time.Now()
			continue
		case once && problem.IsPermanent(err):
			return err
		case once && time.Since(lastProgress) > copyPatience:
			return problem.New(err, "run again when the table is left alone for long enough to copy it")
		case problem.IsPermanent(err):
			// The stream goes on, since stopping it would make the server keep its WAL.
			s.logger.Error("a table stays stale because it cannot be copied", "error", err)
		default:
			s.logger.Info("a copy starts again", "reason", err)
		}
		if err := sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
}

// tableCopy is the copy of one table. Only the loop touches the fields from id on.
type tableCopy struct {
	facts *tableFacts
	table *change.Table
	pages int64
	bytes int64

	id         int64
	rows       int64
	rangesLeft int64
	err        error
}

func (c *tableCopy) ranges() int64 { return max(1, (c.pages+pagesPerRange-1)/pagesPerRange) }

// copier copies some tables from one snapshot.
type copier struct {
	*session
	view    sharedSnapshot
	limiter *rate.Limiter
	// Only the loop touches these.
	done, total int64
	finished    int
}

// copyTables returns how many tables it finished, and the weightiest reason why any other was not.
func (s *session) copyTables(ctx context.Context, oids []uint32) (finished int, err error) {
	c := &copier{session: s, limiter: rate.NewLimiter(rate.Inf, 0)}
	if limit := s.options.CopyRate; limit > 0 {
		c.limiter = rate.NewLimiter(rate.Limit(limit), int(min(limit, chunkSize)))
	}
	defer c.view.close()
	if err := s.takeSnapshot(ctx, &c.view); err != nil {
		return 0, err
	}
	copies, err := c.plan(ctx, oids)
	if err != nil {
		return 0, err
	}
	s.logger.Info("copying", "tables", len(copies), "bytes", c.total)
	c.report(0)
	defer func() { c.report(c.total - c.done) }()

	if err := c.work(ctx, copies); err != nil {
		return c.finished, err
	}
	for _, job := range copies {
		if job.err != nil && !problem.IsPermanent(err) {
			err = fmt.Errorf("copy table %s: %w", job.facts.Name, job.err)
		}
	}
	return c.finished, err
}

func (c *copier) report(bytes int64) {
	c.done += bytes
	if c.vitals.Copying(c.done, c.total); c.options.CopyProgress != nil && (bytes > 0 || c.done == 0) {
		c.options.CopyProgress(c.done, c.total)
	}
}

// plan sizes the tables, smallest first, and rules out those that the stream and the snapshot describe differently.
func (c *copier) plan(ctx context.Context, oids []uint32) ([]*tableCopy, error) {
	catalog, err := c.describe(ctx, c.view.conns[0], oids)
	if err != nil {
		return nil, err
	}
	if len(catalog.Tables) == 0 {
		return nil, fmt.Errorf("copy a table: %w", errChanged)
	}
	byOID := map[uint32]*tableCopy{}
	var copies []*tableCopy
	for _, facts := range catalog.Tables {
		byOID[facts.OID] = &tableCopy{facts: facts}
		copies = append(copies, byOID[facts.OID])
	}
	// The last range has no end, so the estimate for a locked table does no harm.
	rows, _ := c.pool.Query(ctx, `SELECT oid, size, size / current_setting('block_size')::int FROM pg_class, coalesce(
		CASE WHEN oid NOT IN (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL) THEN pg_relation_size(oid) END,
		relpages::int8 * current_setting('block_size')::int) size WHERE oid = ANY ($1)`, oids)
	var oid uint32
	var bytes, pages int64
	_, err = pgx.ForEachRow(rows, []any{&oid, &bytes, &pages}, func() error {
		if job := byOID[oid]; job != nil {
			job.bytes, job.pages, c.total = bytes, pages, c.total+bytes
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(copies, func(a, b *tableCopy) int { return cmp.Compare(a.pages, b.pages) })

	return copies, c.call(ctx, func() {
		for _, job := range copies {
			job.rangesLeft = job.ranges()
			if job.table = c.tracker.agreedDescription(job.facts, catalog.Watch, c.view.fromSeq); job.table == nil {
				job.err = errChanged
			}
		}
	})
}

// agreedDescription returns a table's description if facts from a snapshot at fromSeq bear it out, or else nil.
func (t *tracker) agreedDescription(facts *tableFacts, watch string, fromSeq int64) *change.Table {
	e := t.entries[facts.OID]
	if !e.captured() || e.Facts == nil || e.StaleSeq >= fromSeq || t.describeAs(e, facts, e.Watch != "") != e.Table ||
		silentChange(e.Facts, facts, watch != "" && watch == e.Watch) != "" {
		t.wantPoll.raise()
		return nil
	}
	return e.Table
}

func (c *copier) work(ctx context.Context, copies []*tableCopy) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() { stop(c.watchForWaiters(ctx)) }()

	ranges := make(chan pageRange)
	var workers sync.WaitGroup
	for _, conn := range c.view.conns {
		workers.Go(func() {
			w := copyWorker{copier: c, conn: conn}
			for r := range ranges {
				if err := w.copyRange(ctx, r); err != nil {
					stop(err)
				}
			}
		})
	}
	for _, job := range copies {
		for i := int64(0); i < job.ranges() && ctx.Err() == nil; i++ {
			ranges <- pageRange{job, i}
		}
	}
	close(ranges)
	workers.Wait()
	return context.Cause(ctx)
}

// watchForWaiters returns as soon as another session waits for one of the copy's connections.
func (c *copier) watchForWaiters(ctx context.Context) error {
	var pids []int32
	for _, conn := range c.view.conns {
		pids = append(pids, int32(conn.PgConn().PID()))
	}
	for waited := false; !waited; {
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
		// Cancelling a query would cost the pool its connection.
		err := c.pool.QueryRow(context.WithoutCancel(ctx), "SELECT EXISTS (SELECT FROM pg_locks WHERE CASE WHEN NOT granted THEN pg_blocking_pids(pid) && $1 END)", pids).Scan(&waited)
		if err != nil {
			return c.explain(err)
		}
	}
	return errGaveWay
}

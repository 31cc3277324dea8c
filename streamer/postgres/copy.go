package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
)

// copyPatience is how long a run that must end retries tables that keep changing or stay locked.
const copyPatience = 2 * time.Minute

// keepCopying copies every stale table, now and whenever another turns stale. With once it returns when none is left.
func (s *session) keepCopying(ctx context.Context, once bool) error {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval = 50 * time.Millisecond
	for lastProgress, first := time.Now(), true; ; {
		refused, err := s.refresh(ctx, true)
		var stale []uint32
		if err == nil {
			s.tracker.wantCopy.Take()
			err = s.call(ctx, func() {
				if once && first {
					s.tracker.renewBases()
				}
				first = false
				stale = s.tracker.owed()
			})
		}
		if err != nil {
			return err
		}

		advanced := false
		switch {
		case len(stale) > 0:
			advanced, err = s.copyTables(ctx, stale)
		case once && refused == nil:
			return errCaughtUp
		case once:
			err = refused
		default:
			s.vitals.Copied()
			select {
			case <-s.tracker.wantCopy:
			case <-ctx.Done():
			}
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil || advanced:
			pause.Reset()
			lastProgress = time.Now()
			continue
		case once && problem.IsPermanent(err):
			return err
		case once && time.Since(lastProgress) > copyPatience:
			return problem.New("run again when the table is left alone for long enough to copy it", err)
		case problem.IsPermanent(err):
			// The stream goes on, since stopping it would make the server keep its WAL.
			s.logger.Error("a table stays stale because it cannot be copied", "error", err)
		default:
			s.logger.Info("a copy was interrupted", "reason", err)
		}
		if err := pace.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
}

// copier copies some tables from one snapshot.
type copier struct {
	*session
	view     sharedSnapshot
	throttle pace.Throttle
	renewAt  time.Time
	// stop gives the snapshot up.
	stop context.CancelCauseFunc
	// Only the loop touches these.
	done, total int64
	dispatched  int
	advanced    bool
}

// copyTables reports whether it got any further, and the weightiest reason why a table failed.
func (s *session) copyTables(ctx context.Context, oids []uint32) (advanced bool, err error) {
	c := &copier{session: s, throttle: pace.NewThrottle(s.options.CopyRate)}
	defer c.view.close()
	ctx, c.stop = context.WithCancelCause(ctx)
	defer c.stop(nil)
	copies, err := c.plan(ctx, oids)
	if err != nil {
		return false, cmp.Or(context.Cause(ctx), err)
	}
	s.logger.Info("copying", "tables", len(copies), "bytes", c.total)
	defer func() {
		// This ends a progress bar. The vitals keep what is left, for the next snapshot.
		if s.options.CopyProgress != nil && c.done < c.total {
			s.options.CopyProgress(c.total, c.total)
		}
	}()

	if err := c.work(ctx, copies); err != nil {
		return c.advanced, err
	}
	for _, job := range copies {
		if job.err != nil && !problem.IsPermanent(err) {
			err = fmt.Errorf("copy table %s: %w", job.facts.Name, job.err)
		}
	}
	return c.advanced, err
}

func (c *copier) report(bytes int64) {
	c.done += bytes
	c.vitals.Copying(c.done, c.total)
	if c.options.CopyProgress != nil && (bytes > 0 || c.done == 0) {
		c.options.CopyProgress(c.done, c.total)
	}
}

// plan takes the snapshot, and returns its copies, smallest first.
func (c *copier) plan(ctx context.Context, oids []uint32) (copies []*tableCopy, err error) {
	prepared := map[uint32]*tableCopy{}
	err = c.call(ctx, func() {
		for _, oid := range oids {
			prepared[oid] = c.prepare(oid)
		}
	})
	if err == nil {
		err = c.takeSnapshot(ctx, &c.view, c.stop)
	}
	if err != nil {
		return nil, err
	}
	c.renewAt = time.Now().Add(c.options.SnapshotAge)
	catalog, err := c.describe(ctx, c.view.conns[0], oids)
	if err != nil {
		return nil, err
	}
	sizes, err := c.upstream.measure(ctx, oids)
	if err != nil {
		return nil, err
	}
	for _, facts := range catalog.Tables {
		if job := prepared[facts.OID]; job != nil {
			job.facts = facts
			if !job.repair {
				job.tableSize = sizes[facts.OID]
			}
			copies = append(copies, job)
			c.total += job.bytes
		}
	}
	if len(copies) == 0 {
		return nil, fmt.Errorf("copy a table: %w", streamer.ErrOutdated)
	}
	slices.SortStableFunc(copies, func(a, b *tableCopy) int { return cmp.Compare(a.bytes, b.bytes) })
	return copies, c.call(ctx, func() {
		c.report(0)
		for _, job := range copies {
			c.settle(job, catalog.Watch)
		}
	})
}

// agreedDescription returns a table's description if facts from a snapshot at fromSeq bear it out, or else nil.
func (t *tracker) agreedDescription(facts *tableFacts, watch string, fromSeq int64) *change.Table {
	e := t.entries[facts.OID]
	if !e.captured() || e.Facts == nil || e.StaleSeq >= fromSeq || t.describeAs(e, facts, e.Watch != "") != e.Table ||
		silentChange(e.Facts, facts, watch != "" && watch == e.Watch) != "" {
		t.wantPoll.Raise()
		return nil
	}
	return e.Table
}

func (c *copier) work(ctx context.Context, copies []*tableCopy) error {
	ranges := make(chan *copyRange)
	var workers sync.WaitGroup
	for _, conn := range c.view.conns {
		workers.Go(func() {
			w := copyWorker{copier: c, conn: conn}
			for r := range ranges {
				if err := w.copyRange(ctx, r); err != nil {
					c.stop(err)
				}
			}
		})
	}
	for _, job := range copies {
		r := &copyRange{tableCopy: job, lower: job.start}
		for ; c.admits(ctx, r); r = (&copyRange{tableCopy: job, index: r.index + 1, lower: r.upper}) {
			r.bounded.Add(1)
			ranges <- r
			// A table of one range need not hold up the next.
			if job.order == nil && job.ranges() == 1 {
				break
			}
			r.bounded.Wait()
			if r.last {
				break
			}
		}
	}
	close(ranges)
	workers.Wait()
	return context.Cause(ctx)
}

// admits sizes a range, and reports whether to read it. An old snapshot only finishes what could not go on in a new one.
func (c *copier) admits(ctx context.Context, r *copyRange) (admitted bool) {
	return ctx.Err() == nil && c.call(ctx, func() {
		if r.err == nil && r.index > 0 && c.overtaken(r.tableCopy) {
			r.err = streamer.ErrOutdated
		}
		renew := c.dispatched > 0 && time.Now().After(c.renewAt) && (r.index == 0 || c.resumable(r.tableCopy))
		if admitted = r.err == nil && !renew; admitted {
			c.dispatched++
			r.limit = r.rowsPerRange()
		}
	}) == nil && admitted
}

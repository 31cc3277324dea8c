package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
)

// statusInterval keeps the connection alive under the shortest wal_sender_timeout in real use.
const statusInterval = 500 * time.Millisecond

// session is one connection's worth of streaming. Its loop owns the log and decides the order of everything in it;
// the poller and the copier get their turns through call.
type session struct {
	*Source
	replication *replication
	log         *streamer.Log
	tracker     *tracker
	vitals      *vitals.Stream
	calls       chan func() error

	// lsn and time are where the last whole transaction ended, and last is the last one with a change in it.
	lsn, time     int64
	last          transaction
	floor         int64
	tx            openTransaction
	inTransaction bool
	recentXID     int64
	relations     map[uint32]*relation
	change        change.Change
	// overlap is nil once the stream is known to continue the archive.
	overlap *overlap
	// confirming is set at the same moment. Until then the slot stays put, so that a crash keeps the evidence.
	confirming atomic.Bool
	// passage is set while a copy waits to learn where the stream passes its snapshot.
	passage *passage

	// moveTo is the catalog of a cluster that is not the archive's.
	moveTo *catalog

	wantHurry pace.Signal
	serving   sync.Mutex

	poller
}

// errCaughtUp ends a session that was to run once.
var errCaughtUp = errors.New("caught up")

// Stream implements streamer.Source.
func (s *Source) Stream(ctx context.Context, archive streamer.Archive) error {
	created, err := s.setUp(ctx, archive.ID)
	if err != nil {
		return err
	}
	replication, err := s.acquireSlot(ctx)
	if err != nil {
		return err
	}
	defer replication.release()
	ss := &session{
		Source:      s,
		replication: replication,
		vitals:      archive.Vitals,
		calls:       make(chan func() error),
		relations:   map[uint32]*relation{},
		wantHurry:   pace.NewSignal(),
	}
	defer ss.watch(ctx)()
	slot, err := s.readSlot(ctx, archive.ID)
	if err != nil {
		return err
	}

	opened := make(chan struct{})
	defer ss.keepConfirming(slot.confirmed, opened)()
	if ss.log, err = archive.Open(ctx); err != nil {
		return err
	}
	close(opened)
	// A new slot is claimed only once its gap is durable.
	err = ss.resume(ctx, slot, created)
	if err == nil && !slot.claimed {
		// A stop at this moment would have the next run record the gap again.
		err = s.claim(context.WithoutCancel(ctx), archive.ID)
	}
	if err == nil {
		err = s.reviewRules(context.WithoutCancel(ctx), ss.tracker.rules)
	}
	if err != nil {
		return err
	}
	s.logger.Info("streaming", "slot", s.options.Slot, "seq", ss.log.Seq())

	running, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	var helpers sync.WaitGroup
	helpers.Go(func() { ss.stopAfterLastPoll(ctx, running, stop) })
	helpers.Go(func() { ss.keepPolling(running) })
	helpers.Go(func() { ss.keepServing(running, archive) })
	helpers.Go(func() {
		ss.serveRequests(running, archive)
		stop(ss.keepCopying(running, archive.Once))
	})
	err = ss.loop(running)
	stop(nil)
	helpers.Wait()
	if cause := context.Cause(running); err == nil && ctx.Err() == nil && !errors.Is(cause, errCaughtUp) {
		return cause
	}
	return err
}

// keepConfirming reports the durable position from its own goroutine, so that a slow upload cannot silence it.
// The function that it returns sends a last report.
func (s *session) keepConfirming(start int64, opened <-chan struct{}) (stop func()) {
	stopping := make(chan struct{})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(statusInterval)
		defer ticker.Stop()
		var committed <-chan struct{}
		for last := false; !last; {
			select {
			case <-opened:
				opened = nil
				committed = s.log.Committed()
			case <-committed:
			case <-ticker.C:
			case <-stopping:
				last = true
			}
			lsn := start
			if s.confirming.Load() {
				lsn = s.log.Durable()
			}
			// The receiver notices a broken connection.
			_ = s.replication.confirm(lsn)
		}
	}()
	return func() {
		close(stopping)
		_ = s.replication.conn.Conn().SetWriteDeadline(time.Now().Add(2 * time.Second))
		<-stopped
	}
}

func (s *session) loadTracker(ctx context.Context) (stored checkpoint, err error) {
	if err := json.Unmarshal(s.log.Position().Checkpoint, &stored); err != nil {
		return stored, fmt.Errorf("read the checkpoint: %w", err)
	}
	s.tracker = &tracker{
		trackerCheckpoint: stored.trackerCheckpoint, source: s.Source, log: s.log, emit: s.emit,
		wantPoll: pace.NewSignal(), wantCopy: pace.NewSignal(),
	}
	if err := s.tracker.load(); err != nil {
		return stored, err
	}
	return stored, s.tracker.rules.Unlock(ctx)
}

func (s *session) resume(ctx context.Context, slot slotState, slotIsNew bool) error {
	stored, err := s.loadTracker(ctx)
	if err != nil {
		return err
	}
	at := s.log.Position()
	s.lsn = at.LSN
	s.time = at.Time.UnixMicro()
	s.last = stored.Last
	s.floor = stored.Floor
	s.overlap = newOverlap(stored, at.LSN, slot.confirmed)
	if _, err := s.readSecret(ctx); err != nil {
		return err
	}
	var walEnd, flushed, now int64
	err = s.pool.QueryRow(ctx, `SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8, pg_current_wal_insert_lsn() - '0/0',
		pg_current_wal_flush_lsn() - '0/0', extract(epoch FROM now()) * 1000000`).
		Scan(&s.recentXID, &walEnd, &flushed, &now)
	switch {
	case err != nil:
		return err
	case s.log.Moved():
		if s.moveTo, err = s.describe(ctx, s.pool, nil); err != nil {
			return err
		}
		return s.gap("the database is on another cluster, with no handover", slot.confirmed, now)
	case slotIsNew, !slot.claimed && s.log.Seq() > 0:
		return s.gap(slotWasLost, slot.confirmed, now)
	case slot.confirmed > at.LSN:
		return s.gap("the replication slot is ahead of the archive", slot.confirmed, now)
	case walEnd < at.LSN:
		// What the slot still holds may be in the archive already, so it falls into the gap.
		err = s.gap("the server's WAL ends before the archive does", max(flushed, slot.confirmed), now)
		s.overlap = newOverlap(checkpoint{Floor: s.floor}, s.lsn, slot.confirmed)
	}
	return err
}

func (s *session) startEpoch(lsn, time int64) {
	s.lsn = lsn
	s.floor = lsn
	s.time = time
	s.last = transaction{}
	s.overlap = nil
	s.inTransaction = false
}

// gap starts a new epoch at lsn. It is durable before anything more is confirmed.
func (s *session) gap(reason string, lsn, time int64) error {
	if s.options.StopAtGap {
		return capture.StopAtGap(reason)
	}
	inTransaction := s.inTransaction
	s.startEpoch(lsn, time)
	s.tracker.gap(reason)
	if s.moveTo != nil {
		s.moveTo.Watch = ""
		if err := s.tracker.adopt(s.moveTo); err != nil {
			return err
		}
		s.moveTo = nil
	}
	s.log.Complete()
	if err := s.log.Flush(s.position()); err != nil {
		return err
	}
	s.inTransaction = inTransaction
	s.confirming.Store(true)
	return nil
}

const otherHistory = "the server's history differs from the archive's, as after a restore or the promotion of a lagging standby"

// admit decides, at a transaction's first change, how much of it the archive has.
func (s *session) admit() error {
	if s.overlap != nil {
		switch s.overlap.judge(s.tx.transaction) {
		case archived:
			s.tx.archived = true
			return nil
		case diverged:
			return s.gap(otherHistory, s.tx.LSN, s.tx.Time)
		case fresh:
			s.tx.skip = s.overlap.Messages
			s.overlap = nil
			s.confirming.Store(true)
		}
	}
	s.passage.note(s.tx.LSN, s.log.Seq()+1)
	return nil
}

func (s *session) commit(end int64) error {
	s.inTransaction = false
	if s.tx.messages < s.tx.skip {
		return s.gap(otherHistory, end, s.tx.Time)
	}
	if s.tx.messages > 0 && !s.tx.archived {
		s.last = s.tx.transaction
		s.time = s.tx.Time
		s.log.Complete()
	}
	return s.advance(end)
}

// advance notes that every transaction before lsn has been received.
func (s *session) advance(lsn int64) error {
	if s.overlap != nil {
		switch s.overlap.reach(lsn) {
		case archived:
			return nil
		case diverged:
			return s.gap(otherHistory, lsn, s.time)
		case fresh:
			s.overlap = nil
			s.confirming.Store(true)
		}
	}
	s.lsn = max(s.lsn, lsn)
	return nil
}

func (s *session) position() streamer.Position {
	stored := checkpoint{Last: s.last, Floor: s.floor, trackerCheckpoint: s.tracker.trackerCheckpoint}
	if s.overlap != nil {
		stored.Open = s.overlap.Open
		stored.Messages = s.overlap.Messages
	} else if s.inTransaction && s.tx.messages > 0 {
		stored.Open = s.tx.transaction
		stored.Messages = max(s.tx.messages, s.tx.skip)
	}
	encoded, _ := json.Marshal(stored) // a checkpoint holds nothing that JSON cannot
	return streamer.Position{LSN: s.lsn, Time: microsToTime(s.time), Checkpoint: encoded}
}

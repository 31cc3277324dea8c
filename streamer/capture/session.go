package capture

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// queueBytes bounds the steps that wait for the loop.
const queueBytes = 8 << 20

// Session is one connection's worth of streaming. Its loop owns the log and the tables: Push and Once are the only members to use elsewhere.
type Session struct {
	*Source
	// Once means that the source returns when it has caught up.
	Once   bool
	Vitals *vitals.Stream

	checkpoint
	log      *streamer.Log
	book     *privacy.Book
	tables   map[change.Name]*Table
	follower Follower

	steps chan step
	queue *semaphore.Weighted
	calls chan func() error

	// lsn and time are where the last whole transaction ended.
	lsn, time int64
	tx        Transaction
	change    change.Change
	// touched has the LSN of the last statement about each name. That under the zero name may be about any.
	touched map[change.Name]int64
	// present has the names in the catalog, unless a statement has come since that was read.
	present map[change.Name]bool
	sizes   map[change.Name]int64
	// changed means that the vitals and the children are out of date.
	changed  bool
	children map[change.Name][]*Table

	wantSync, wantCopy pace.Signal
	syncing, serving   sync.Mutex
}

type checkpoint struct {
	Place json.RawMessage `json:"place"`
	// Open means that the log ends inside a transaction.
	Open         bool  `json:"open,omitempty"`
	LastTableID  int64 `json:"last_table_id,omitempty"`
	LastSchemaID int64 `json:"last_schema_id,omitempty"`
}

// Transaction stamps its changes. Its LSN is its id too.
type Transaction struct {
	// Time is in microseconds since 1970.
	LSN, Time int64
	Context   []change.Pair
	Source    []change.Pair
}

type step struct {
	size int64
	do   func() error
}

var errCaughtUp = errors.New("caught up")

func (source *Source) newSession() *Session {
	return &Session{
		Source:  source,
		book:    privacy.NewBook(source.Tables, source.Keys),
		tables:  map[change.Name]*Table{},
		touched: map[change.Name]int64{},
		changed: true,
		steps: make(
			chan step,
			256,
		),
		queue:    semaphore.NewWeighted(queueBytes),
		calls:    make(chan func() error),
		wantSync: pace.NewSignal(),
		wantCopy: pace.NewSignal(),
	}
}

// Stream implements streamer.Source.
func (source *Source) Stream(ctx context.Context, archive streamer.Archive) (err error) {
	s := source.newSession()
	if s.log, err = archive.Open(ctx); err != nil {
		return err
	}
	s.Once = archive.Once
	s.Vitals = archive.Vitals
	if err := s.load(ctx); err != nil {
		return err
	}
	if s.follower, err = source.Resume(ctx, s, s.Place); err != nil {
		return err
	}
	s.Logger.Info("streaming", "seq", s.log.Seq())

	running, stop := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() {
		if s.Database == nil {
			s.serve(running, archive)
		}
		// The error waits its turn, behind what was read before it.
		cause := cmp.Or(s.follower.Follow(running), errCaughtUp)
		_ = s.Push(running, 0, func() error { stop(cause); return nil })
	})
	if s.Database != nil {
		helpers.Go(func() { stop(s.keepSyncing(running)) })
		helpers.Go(func() { stop(s.keepCopying(running, archive)) })
	}
	helpers.Go(func() {
		for pace.Sleep(running, archive.RequestInterval) == nil {
			s.serve(running, archive)
		}
	})
	err = s.loop(running)
	stop(nil)
	helpers.Wait()
	if cause := context.Cause(running); err == nil && ctx.Err() == nil && !errors.Is(cause, errCaughtUp) {
		return cause
	}
	return err
}

func (s *Session) load(ctx context.Context) error {
	at := s.log.Position()
	if err := json.Unmarshal(at.Checkpoint, &s.checkpoint); err != nil {
		return fmt.Errorf("read the checkpoint: %w", err)
	}
	s.lsn = at.LSN
	s.time = at.Time.UnixMicro()
	for key, value := range s.log.State() {
		if t := new(Table); !privacy.Owns(key) {
			if err := json.Unmarshal(value, t); err != nil {
				return fmt.Errorf("read the stored state of table %s: %w", key, err)
			}
			s.tables[t.Layout.Name] = t
		}
	}
	err := s.book.Load(s.log.State(), s.log.SetState)
	if err == nil {
		err = s.book.Unlock(ctx)
	}
	if err == nil {
		err = s.review(ctx)
	}
	return err
}

// Push has the loop run a step, which holds so many bytes. A batch may end between any two steps.
func (s *Session) Push(ctx context.Context, size int, do func() error) error {
	weight := min(int64(size), queueBytes)
	if err := s.queue.Acquire(ctx, weight); err != nil {
		return err
	}
	select {
	case s.steps <- step{weight, do}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// call runs an action on the loop, between transactions, and waits for it. An error of its own ends the session.
func (s *Session) call(ctx context.Context, action func() error) (err error) {
	done := make(chan struct{})
	select {
	case s.calls <- func() error {
		defer close(done)
		err = action()
		s.log.Complete()
		return err
	}:
		<-done
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// await returns once the stream has every transaction before an LSN.
func (s *Session) await(ctx context.Context, lsn int64) error {
	for reached := false; ; {
		if err := s.call(ctx, func() error { reached = s.lsn >= lsn; return nil }); err != nil || reached {
			return err
		}
		if err := pace.Sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}

// catchUp returns once the stream has all that a read so far may have seen.
func (s *Session) catchUp(ctx context.Context) error {
	horizon, err := s.Database.Horizon(ctx)
	if err != nil {
		return err
	}
	return s.await(ctx, horizon.End)
}

// loop flushes the log whenever it ends between two steps.
func (s *Session) loop(ctx context.Context) (err error) {
	timer := time.NewTimer(time.Hour)
	armed := time.Time{}
	defer timer.Stop()
	for err == nil && ctx.Err() == nil {
		if deadline := s.log.Deadline(s.lsn); !deadline.Equal(armed) {
			timer.Reset(time.Until(deadline))
			armed = deadline
		}
		calls := s.calls
		if s.Open {
			calls = nil
		}
		select {
		case step := <-s.steps:
			err = step.do()
			s.queue.Release(step.size)
		case call := <-calls:
			err = call()
		case <-timer.C:
			armed = time.Time{}
			err = s.log.Cut(s.position())
		case <-s.log.Failed():
			return s.log.Flush(s.position())
		case <-ctx.Done():
		}
		if err == nil && s.log.Full() {
			err = s.log.Cut(s.position())
		}
	}
	if err != nil {
		return err
	}
	return s.log.Flush(s.position())
}

func (s *Session) position() streamer.Position {
	s.refresh()
	s.Place = s.follower.Place()
	stored, _ := json.Marshal(s.checkpoint) // as in Source.Begin
	return streamer.Position{LSN: s.lsn, Time: time.UnixMicro(s.time), Checkpoint: stored}
}

package capture

import (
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
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/mirror"
	"github.com/waltrail/waltrail/streamer/privacy"
	"github.com/waltrail/waltrail/streamer/scaffold"
)

// queueBytes bounds the steps that wait for the loop.
const (
	// queueBytes and queueLength bound the actions that wait for the loop.
	queueBytes  = 8 << 20
	queueLength = 256
)

// anyTable is the name under which a statement is noted that may be about any table.
var anyTable change.Name

// Session is one connection's worth of streaming. Its loop owns the log and the tables, so its methods may be called
// only in Source.Resume and in actions. Other goroutines may use only Push and Once.
type Session struct {
	*Source
	// Once means that the source returns when it has caught up.
	Once   bool
	Vitals *vitals.Stream
	// Recovery is set in the first session after a loss of batches was accepted.
	Recovery *streamer.Recovery

	savedPosition
	log      *streamer.Log
	loop     *scaffold.Loop
	book     *privacy.Rulebook
	tables   map[change.Name]*Table
	follower Follower
	// archived says by id which tables had a table schema when the session began.
	archived map[int64]bool
	// oversized paces the copies of tables with a value over the limit.
	oversized *scaffold.Oversized

	// actions wait for the loop, and queue counts their bytes.
	actions chan action
	queue   *semaphore.Weighted

	// lsn and time are where the last whole transaction ended.
	lsn, time int64
	tx        Transaction
	// resumed means that an earlier session has archived a part of the open transaction.
	resumed bool
	// change is reused for everything that is appended.
	change change.Change

	// touched has the LSN of the last statement about each name, until a catalog that shows its effect is applied.
	touched map[change.Name]int64
	// present has the names in the catalog. It is nil until needed, and again after each statement.
	present map[change.Name]bool
	// allNames is TableList.AllNames of the last catalog that was reviewed or applied.
	allNames []change.Name
	// sizes has each table's bytes, as the catalog last gave them.
	sizes map[change.Name]int64
	// saidUncaptured means that this session has recorded the tables that cannot be captured.
	saidUncaptured bool
	// changed means that a table has changed since refreshDerived last ran.
	changed bool
	// children has the tables that each table's changes can cascade to.
	children map[change.Name][]*Table
	// mirrors has the rows of those tables, as read from archive. It is nil until the first cascade.
	mirrors *mirror.Store
	archive store.Store

	// wantSync and wantCopy wake the goroutines that read the catalog and copy tables.
	wantSync, wantCopy pace.Signal
	syncing            sync.Mutex
}

// savedPosition is the session's part of a batch's footer.
type savedPosition struct {
	// Follower is the protocol's own position.
	Follower json.RawMessage `json:"place"`
	// InTransaction means that the log ends inside a transaction.
	InTransaction bool `json:"open,omitempty"`
	// LastTableID and LastSchemaID are the highest ids given out so far.
	LastTableID  int64 `json:"last_table_id,omitempty"`
	LastSchemaID int64 `json:"last_schema_id,omitempty"`
	// Uncaptured has the tables that the archive was last told it lacks.
	Uncaptured []change.Uncaptured `json:"uncaptured,omitempty"`
}

func (p savedPosition) encode() json.RawMessage {
	encoded, _ := json.Marshal(p) // it holds nothing that JSON cannot encode
	return encoded
}

// Transaction has what all changes of one transaction are stamped with. Its LSN is its id too.
type Transaction struct {
	// Time is in microseconds since 1970.
	LSN, Time int64
	Context   []change.Pair
	Source    []change.Pair
}

// action is a function that the follower has pushed, and the bytes that it keeps in memory until it has run.
type action struct {
	size int64
	do   func() error
}

func (source *Source) newSession() *Session {
	return &Session{
		Source:   source,
		book:     privacy.NewRulebook(source.Tables, source.Keys),
		tables:   map[change.Name]*Table{},
		archived: map[int64]bool{},
		touched:  map[change.Name]int64{},
		changed:  true,
		actions:  make(chan action, queueLength),
		queue:    semaphore.NewWeighted(queueBytes),
		wantSync: pace.NewSignal(),
		wantCopy: pace.NewSignal(),
	}
}

// Stream implements streamer.Source.
func (source *Source) Stream(ctx context.Context, archive streamer.Archive) error {
	log, err := archive.Open(ctx)
	if err != nil {
		return err
	}
	s := source.newSession()
	defer s.closeMirrors()
	s.archive = archive.Store
	s.Once = archive.Once
	s.Vitals = archive.Vitals
	s.log = log
	s.oversized = scaffold.NewOversized(log, s.Logger, s.wantCopy)
	s.loop = scaffold.NewLoop(log, scaffold.Stream{
		LSN:                 s.LSN,
		Position:            s.position,
		BetweenTransactions: func() bool { return !s.InTransaction },
	})

	if err := s.load(ctx); err != nil {
		return err
	}
	s.follower, err = source.Resume(ctx, s, s.savedPosition.Follower)
	if err != nil {
		return err
	}
	s.Logger.Info("streaming", "seq", s.log.Seq())
	return s.run(ctx, archive)
}

// run starts the session's goroutines, and runs the loop until ctx ends or one of them stops it.
func (s *Session) run(ctx context.Context, archive streamer.Archive) error {
	running, stop := context.WithCancelCause(ctx)
	var goroutines sync.WaitGroup
	// Requests that were waiting at the start come first. With a Database, keepCopying serves them.
	// Inside a transaction they must wait, since only the follower can end it.
	serveFirst := s.Database == nil && !s.InTransaction
	goroutines.Go(func() {
		if serveFirst {
			s.serve(running, archive)
		}
		s.follow(running, stop)
	})
	if s.Database != nil {
		goroutines.Go(func() { stop(s.keepSyncing(running)) })
		goroutines.Go(func() { stop(s.keepCopying(running, archive)) })
	}
	goroutines.Go(func() {
		for pace.Sleep(running, archive.RequestInterval) == nil {
			s.serve(running, archive)
		}
	})

	err := scaffold.Run(running, s.loop, scaffold.Input[action]{
		Items: s.actions,
		Handle: func(a action) error {
			defer s.queue.Release(a.size)
			return a.do()
		},
	})
	stop(nil)
	goroutines.Wait()
	if errors.Is(err, errStoppedMidway) {
		err = nil
	}
	return scaffold.Outcome(ctx, running, err)
}

// follow runs the follower, and stops the session when that ends.
func (s *Session) follow(ctx context.Context, stop context.CancelCauseFunc) {
	cause := s.follower.Follow(ctx)
	if cause == nil {
		cause = scaffold.ErrCaughtUp
	}
	// The stop is queued, so that what was read before it is still archived. Push fails only if ctx has ended anyway.
	_ = s.Push(ctx, 0, func() error {
		stop(cause)
		return nil
	})
}

// load restores the position, the tables and the rules from the log.
func (s *Session) load(ctx context.Context) error {
	at := s.log.Position()
	if err := json.Unmarshal(at.Checkpoint, &s.savedPosition); err != nil {
		return fmt.Errorf("read the checkpoint: %w", err)
	}
	s.resumed = s.InTransaction
	s.lsn = at.LSN
	s.time = at.Time.UnixMicro()

	var err error
	if s.Recovery, err = s.log.TakeRecovery(); err != nil {
		return err
	}
	tables, err := scaffold.LoadTables[Table](s.log.State())
	if err != nil {
		return err
	}
	for _, t := range tables {
		s.tables[t.Layout.Name] = t
		if t.Copy != nil && t.Copy.Missed {
			t.Copy = nil
		}
	}

	if err := s.book.Load(s.log.State(), s.log.SetState); err != nil {
		return err
	}
	s.book.IsArchived = func(id uint32) bool { return s.archived[int64(id)] }
	if err := s.Filter.Load(s.log.State(), s.log.SetState); err != nil {
		return err
	}
	s.recoverFromLoss(tables)
	s.reviewWorkTables()
	for _, t := range s.tables {
		s.archived[t.ID] = t.TableSchema != nil
	}
	if err := s.reviewSelection(ctx); err != nil {
		return err
	}
	if err := s.book.Unlock(ctx); err != nil {
		return err
	}
	return s.review(ctx)
}

// Push queues an action for the loop, and waits while the queue is full. Size is the bytes that the action keeps
// in memory. A batch may end between any two actions, and an error from one ends the session.
func (s *Session) Push(ctx context.Context, size int, do func() error) error {
	weight := min(int64(size), queueBytes)
	if err := s.queue.Acquire(ctx, weight); err != nil {
		return err
	}
	select {
	case s.actions <- action{size: weight, do: do}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// await returns once the stream has every transaction before an LSN.
func (s *Session) await(ctx context.Context, lsn int64) error {
	for {
		var reached bool
		if err := s.loop.Do(ctx, func() { reached = s.lsn >= lsn }); err != nil {
			return err
		}
		if reached {
			return nil
		}
		if err := pace.Sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}

// catchUp returns once the stream has every transaction that any read so far may have seen.
func (s *Session) catchUp(ctx context.Context) error {
	window, err := s.Database.Visibility(ctx)
	if err != nil {
		return err
	}
	return s.await(ctx, window.End)
}

// position returns what a batch must store if it is cut now. It also brings the vitals up to date for that batch.
func (s *Session) position() streamer.Position {
	s.refreshDerived()
	s.savedPosition.Follower = s.follower.Position()
	return streamer.Position{LSN: s.lsn, Time: time.UnixMicro(s.time), Checkpoint: s.savedPosition.encode()}
}

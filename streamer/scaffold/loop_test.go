package scaffold

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/streamertest"
)

// fakeSession has a loop whose items are functions.
type fakeSession struct {
	*Loop
	log     *streamer.Log
	archive streamer.Archive
	store   *storetest.Memory
	items   chan func() error
	open    bool
	stop    context.CancelFunc
	// ended gets what Run returned.
	ended chan error
}

var errInputEnded = errors.New("the connection broke")

// withSession runs a test, with a fake clock, beside a loop.
func withSession(t *testing.T, options streamer.Options, test func(*testing.T, *fakeSession)) {
	streamertest.WithFakeClock(t, func(t *testing.T) {
		s := &fakeSession{store: storetest.NewMemory(), items: make(chan func() error), ended: make(chan error, 1)}
		streamertest.WithLog(t, s.store, options, func(log *streamer.Log, archive streamer.Archive) {
			s.log = log
			s.archive = archive
			s.Loop = NewLoop(log, Stream{
				LSN:                 func() int64 { return streamertest.StartLSN },
				Position:            func() streamer.Position { return streamertest.At(streamertest.StartLSN) },
				BetweenTransactions: func() bool { return !s.open },
			})
			var ctx context.Context
			ctx, s.stop = context.WithCancel(t.Context())
			go func() {
				s.ended <- Run(ctx, s.Loop, Input[func() error]{
					Items:  s.items,
					Handle: func(item func() error) error { return item() },
					Err:    func() error { return errInputEnded },
				})
			}()
			test(t, s)
			s.stop()
			synctest.Wait()
		})
	})
}

// archived returns how many changes are in the store.
func (s *fakeSession) archived(t *testing.T) int {
	batches := streamertest.Batches(t, s.store)
	return int(batches[len(batches)-1].LastSeq)
}

func (s *fakeSession) push(item func()) {
	s.items <- func() error {
		item()
		return nil
	}
}

func (s *fakeSession) appendMessage() {
	s.log.Append(&change.Change{Op: change.Message, Details: []change.Pair{{Key: "content", Value: "hello"}}})
}

func TestACallWaitsForTheOpenTransaction(t *testing.T) {
	withSession(t, streamer.Options{}, func(t *testing.T, s *fakeSession) {
		s.push(func() { s.open = true })
		called := make(chan error, 1)
		go func() { called <- s.Do(t.Context(), s.appendMessage) }()
		s.push(func() { _ = s.RunWaitingCall() })
		synctest.Wait()
		require.Empty(t, called)

		s.push(func() { s.open = false })
		require.NoError(t, <-called)
		s.stop()
		require.NoError(t, <-s.ended)
		require.EqualValues(t, 1, streamertest.Batches(t, s.store)[1].CompleteSeq)
	})
}

func TestACallGivesUpWithItsContext(t *testing.T) {
	withSession(t, streamer.Options{}, func(t *testing.T, s *fakeSession) {
		s.push(func() { s.open = true })
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(ErrCaughtUp)
		require.ErrorIs(t, s.Do(ctx, s.appendMessage), ErrCaughtUp)
	})
}

func TestAnItemCanLetAWaitingCallIn(t *testing.T) {
	withSession(t, streamer.Options{}, func(t *testing.T, s *fakeSession) {
		proceed := make(chan struct{})
		seqAfter := make(chan int64)
		s.push(func() {
			<-proceed
			_ = s.RunWaitingCall()
			seqAfter <- s.log.Seq()
		})
		go func() { _ = s.Do(t.Context(), s.appendMessage) }()
		synctest.Wait()
		close(proceed)
		require.EqualValues(t, 1, <-seqAfter)
	})
}

func TestTheLogIsFlushedUnlessAnActionFailed(t *testing.T) {
	errHalfway := errors.New("failed halfway")
	fail := func() error { return errHalfway }
	tests := map[string]struct {
		end     func(*fakeSession)
		err     error
		changes int
	}{
		"a stop":        {end: func(s *fakeSession) { s.stop() }, changes: 1},
		"closed input":  {end: func(s *fakeSession) { close(s.items) }, err: errInputEnded, changes: 1},
		"a failed item": {end: func(s *fakeSession) { s.items <- fail }, err: errHalfway},
		"a failed call": {end: func(s *fakeSession) { _ = s.Call(context.Background(), fail) }, err: errHalfway},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			withSession(t, streamer.Options{}, func(t *testing.T, s *fakeSession) {
				s.push(s.appendMessage)
				test.end(s)
				require.ErrorIs(t, <-s.ended, test.err)
				require.Equal(t, test.changes, s.archived(t))
			})
		})
	}
}

func TestTheLoopCutsABatchThatIsDue(t *testing.T) {
	withSession(t, streamer.Options{FlushInterval: time.Minute}, func(t *testing.T, s *fakeSession) {
		require.NoError(t, s.Do(t.Context(), s.appendMessage))
		time.Sleep(time.Minute - time.Second)
		require.Zero(t, s.archived(t))
		time.Sleep(2 * time.Second)
		require.Equal(t, 1, s.archived(t))
	})
}

func TestTheLoopCutsABatchThatIsFull(t *testing.T) {
	withSession(t, streamer.Options{BatchSize: 4}, func(t *testing.T, s *fakeSession) {
		s.push(s.appendMessage)
		synctest.Wait()
		require.Equal(t, 1, s.archived(t))
	})
}

func TestARequestIsDeletedOnlyOnceItIsDurable(t *testing.T) {
	for _, secondWriter := range []bool{false, true} {
		withSession(t, streamer.Options{}, func(t *testing.T, s *fakeSession) {
			copies := []request.Copy{{Table: 7}}
			_, err := request.Send(t.Context(), s.store, copies)
			require.NoError(t, err)
			if secondWriter {
				require.NoError(t, streamer.Rebase(t.Context(), s.store, 1))
			}

			var accepted []request.Copy
			s.ServeRequests(t.Context(), s.archive, streamertest.Logger, func(copies []request.Copy) {
				accepted = copies
				s.appendMessage()
			})
			require.Equal(t, copies, accepted)

			pending, err := request.Pending(t.Context(), s.store)
			require.NoError(t, err)
			if secondWriter {
				require.Len(t, pending, 1)
				require.ErrorIs(t, <-s.ended, store.ErrConflict)
				return
			}
			require.Empty(t, pending)
			batch := streamertest.Batches(t, s.store)[1]
			require.EqualValues(t, 1, batch.CompleteSeq)
			require.Equal(t, batch.Number, batch.StateBase)
		})
	}
}

func TestOutcome(t *testing.T) {
	errLoop := errors.New("the loop failed")
	errCopy := errors.New("a copy failed")
	endedBy := func(cause error) context.Context {
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(cause)
		return ctx
	}
	require.Equal(t, errLoop, Outcome(endedBy(nil), endedBy(errCopy), errLoop))
	require.Equal(t, errCopy, Outcome(t.Context(), endedBy(errCopy), nil))
	require.NoError(t, Outcome(endedBy(nil), endedBy(errCopy), nil))
	require.NoError(t, Outcome(t.Context(), endedBy(ErrCaughtUp), nil))
}

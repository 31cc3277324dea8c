package scaffold

import (
	"context"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
)

// copyPatience is how long a run with Once retries tables that keep changing or stay locked.
const copyPatience = 2 * time.Minute

const leaveAloneFix = "run again when the table is left alone for long enough to copy it"

// Round is the result of one try at copying the tables that need it.
type Round struct {
	// Idle means that no table could be copied, because none was waiting.
	Idle bool
	// Unsettled means that the source's catalog has yet to be applied to some tables, which may then need a copy.
	Unsettled bool
	// Blocked, if set, names one of those that is known to need a copy.
	Blocked error
	// Advanced means that some copy got further in a way that lasts, even if it then failed.
	Advanced bool
	// Failure is why a table is not copied. In an idle round it matters only with Once.
	Failure error
}

// CopyRetrier repeats rounds of copying, and backs off while they fail.
type CopyRetrier struct {
	// Once makes Run return when no table is left to copy.
	Once   bool
	Logger *slog.Logger
	// Copy makes one round. Retry means that it follows a pause. An error from it ends the session.
	Copy func(ctx context.Context, retry bool) (Round, error)
	// Wait returns when there may be something to copy again, or ctx has ended. With Once it is not called.
	Wait func(ctx context.Context)
}

// Run copies until ctx ends. With Once it returns ErrCaughtUp when nothing is left, or why a table cannot be copied.
func (r CopyRetrier) Run(ctx context.Context) error {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval = 50 * time.Millisecond
	lastProgress := time.Now()
	retry := false

	for {
		round, err := r.Copy(ctx, retry)
		if err != nil {
			return err
		}
		if round.Idle && !r.Once {
			r.Wait(ctx)
		}

		outOfPatience := time.Since(lastProgress) > copyPatience
		finished := r.Once && round.Idle && round.Failure == nil
		switch {
		case finished && outOfPatience && round.Blocked != nil:
			return problem.New(leaveAloneFix, round.Blocked)
		case finished && (!round.Unsettled || outOfPatience):
			return ErrCaughtUp
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case finished:
			// The catalog may yet show a table to copy, so look again after the pause.
		case round.Failure == nil, round.Advanced, round.Idle && !r.Once:
			pause.Reset()
			lastProgress = time.Now()
			retry = false
			continue
		case r.Once && problem.IsPermanent(round.Failure):
			return streamer.StaleTableError{Cause: round.Failure}
		case r.Once && outOfPatience:
			return problem.New(leaveAloneFix, round.Failure)
		case problem.IsPermanent(round.Failure):
			// The stream goes on, since stopping it would make the source keep its log, or lose it.
			r.Logger.Error("a table stays stale because it cannot be copied", "error", round.Failure)
		default:
			r.Logger.Info("a copy was interrupted", "reason", round.Failure)
		}

		if err := pace.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
		retry = true
	}
}

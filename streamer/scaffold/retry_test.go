package scaffold

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/streamertest"
)

func TestCopyRetrier(t *testing.T) {
	errLocked := errors.New("the table is locked")
	errDenied := problem.Newf("grant it", "permission denied")
	errWaited := errors.New("it waited for more work")
	idle := Round{Idle: true}
	locked := Round{Failure: errLocked}

	tests := map[string]struct {
		once bool
		// The last round repeats, and each takes a second.
		rounds []Round
		want   error
		// retries, if set, says of each round whether it followed a pause.
		retries   []bool
		exhausted bool
	}{
		"once, with nothing to copy": {once: true, rounds: []Round{idle}, want: ErrCaughtUp, retries: []bool{false}},
		"once, a failure is retried": {
			once: true, rounds: []Round{locked, {}, idle}, want: ErrCaughtUp, retries: []bool{false, true, false},
		},
		"once, a permanent failure ends it": {
			once: true, rounds: []Round{{Failure: errDenied}}, want: errDenied, retries: []bool{false},
		},
		"once, so does a table that cannot be published": {
			once: true, rounds: []Round{{Idle: true, Failure: errDenied}}, want: errDenied, retries: []bool{false},
		},
		"once, patience runs out": {once: true, rounds: []Round{locked}, want: errLocked, exhausted: true},
		"once, progress renews patience": {
			once:   true,
			rounds: append(slices.Repeat([]Round{{Advanced: true, Failure: errLocked}}, 200), locked, idle),
			want:   ErrCaughtUp, exhausted: true,
		},
		"once, an unsettled catalog is waited for, but not forever": {
			once: true, rounds: []Round{{Idle: true, Unsettled: true}}, want: ErrCaughtUp, exhausted: true,
		},
		"once, it fails if that keeps a table from its copy": {
			once: true, rounds: []Round{{Idle: true, Unsettled: true, Blocked: errLocked}}, want: errLocked, exhausted: true,
		},
		"a stream outlives a permanent failure": {
			rounds: []Round{{Failure: errDenied}, idle}, want: errWaited, retries: []bool{false, true},
		},
		"a stream never runs out of patience": {
			rounds: append(slices.Repeat([]Round{locked}, 50), idle), want: errWaited, exhausted: true,
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, stop := context.WithCancelCause(t.Context())
				defer stop(nil)
				var retries []bool
				retrier := CopyRetrier{
					Once:   test.once,
					Logger: streamertest.Logger,
					Copy: func(_ context.Context, retry bool) (Round, error) {
						round := test.rounds[min(len(retries), len(test.rounds)-1)]
						retries = append(retries, retry)
						time.Sleep(time.Second)
						return round, nil
					},
					Wait: func(context.Context) { stop(errWaited) },
				}

				began := time.Now()
				require.ErrorIs(t, retrier.Run(ctx), test.want)
				require.Equal(t, test.exhausted, time.Since(began) > copyPatience)
				if test.retries != nil {
					require.Equal(t, test.retries, retries)
				}
			})
		})
	}
}

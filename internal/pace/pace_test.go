package pace

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPacerKeepsTwiceTheLongestStepInReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start := time.Now()

		pacer := New(ctx)
		step := 10 * time.Second
		for pacer.Next() {
			time.Sleep(step)
			step = time.Second
		}
		require.Equal(t, 40*time.Second, time.Since(start))
	})
}

func TestPacerLeavesTimeToFinishAStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		pacer := New(ctx)
		pacer.Next()

		time.Sleep(9 * time.Second)
		require.True(t, pacer.HasTimeForMore())
		time.Sleep(11 * time.Second)
		require.False(t, pacer.HasTimeForMore())

		start := time.Now()
		optional, cancelOptional := pacer.Optional(ctx)
		defer cancelOptional()
		require.ErrorIs(t, Sleep(optional, time.Hour), context.DeadlineExceeded)
		require.Equal(t, 30*time.Second, time.Since(start))
	})
}

func TestWithoutADeadlineThereIsAlwaysTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pacer := New(t.Context())
		pacer.Next()
		require.NoError(t, Sleep(t.Context(), time.Hour))
		require.True(t, pacer.HasTimeForMore())
		require.True(t, pacer.Next())
	})
}

func TestThrottle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		require.NoError(t, NewThrottle(0).Take(t.Context(), 1<<30))
		require.Zero(t, time.Since(start))

		// The first second's bytes pass at once.
		require.NoError(t, NewThrottle(1000).Take(t.Context(), 3500))
		require.Equal(t, 2500*time.Millisecond, time.Since(start))
	})
}

func TestRaisingASignalTwiceCountsOnce(t *testing.T) {
	signal := NewSignal()
	signal.Raise()
	signal.Raise()
	require.True(t, signal.Take())
	require.False(t, signal.Take())
}

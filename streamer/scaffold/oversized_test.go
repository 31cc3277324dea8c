package scaffold

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/streamertest"
)

func TestTheValuesOfAChangeAreLimitedTogetherToo(t *testing.T) {
	var sizes Sizes
	for range streamer.ValuesPerChange {
		sizes.Add("body", 10)
	}
	require.Nil(t, sizes.Check(change.Name{}, 10))
	sizes.Add("id", 1)
	require.ErrorContains(t, sizes.Check(change.Name{}, 10), "together are over 3 times the limit")
}

func TestCopiesOfATableWithTooLargeAValueArePaced(t *testing.T) {
	streamertest.WithFakeClock(t, func(t *testing.T) {
		use := func(log *streamer.Log, archive streamer.Archive) {
			wantCopy := pace.NewSignal()
			o := NewOversized(log, streamertest.Logger, wantCopy)
			stale := true
			cause := &TooLargeError{column: "body", size: 2, limit: 1}
			note := func(copiedFor time.Duration) { o.Note(1, cause, copiedFor, func() bool { return stale }) }
			pauseAfter := func(copiedFor time.Duration) time.Duration {
				began := time.Now()
				note(copiedFor)
				note(0)
				require.False(t, o.Due(1))
				require.True(t, o.Due(2))
				<-wantCopy
				require.True(t, o.Due(1))
				return time.Since(began)
			}

			require.Equal(t, time.Second, pauseAfter(0))
			require.Equal(t, 2*time.Second, pauseAfter(0))
			require.Equal(t, 10*time.Hour, pauseAfter(time.Hour))
			for range 10 {
				pauseAfter(0)
			}
			require.Equal(t, longestPause, pauseAfter(0))
			note(0)
			o.Hasten(1)
			require.True(t, o.Due(1))

			require.Equal(t, []string{cause.Error()}, archive.Vitals.Read().Oversized)
			stale = false
			o.Review()
			require.Empty(t, archive.Vitals.Read().Oversized)
		}
		streamertest.WithLog(t, storetest.NewMemory(), streamer.Options{}, use)
	})
}

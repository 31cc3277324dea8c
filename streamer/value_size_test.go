package streamer_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/streamer"
)

func TestTheDefaultLimitFollowsTheMemory(t *testing.T) {
	for memoryMiB, limitMiB := range map[int64]int64{0: 1, 102: 4, 204: 8, 409: 32, 1 << 20: 32} {
		require.Equal(t, limitMiB<<20, streamer.DefaultMaxValueSize(memoryMiB<<20), "%d MiB", memoryMiB)
	}
}

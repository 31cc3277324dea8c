package streamer_test

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/streamertest"
)

func TestMendKeepsTheRulesAndWhatElseIsLeftOfTheState(t *testing.T) {
	archive := storetest.NewMemory()
	streamertest.WithLog(t, archive, streamer.Options{}, func(log *streamer.Log, _ streamer.Archive) {
		// These go into batches 2, 3 and 4.
		for i, keys := range [][]string{{"1", "2", "3"}, {"rules/7", "4"}, {"5"}} {
			for _, key := range keys {
				log.SetState(key, json.RawMessage("true"))
			}
			require.NoError(t, log.Flush(streamertest.At(streamertest.StartLSN+int64(i)+1)))
		}
	})
	head := streamertest.Batches(t, archive)[3]
	require.NoError(t, archive.Delete(t.Context(), store.Batches.Key(3)))

	require.NoError(t, streamer.Mend(t.Context(), archive, streamer.Damage{
		Newest:    4,
		End:       head.BatchFooter,
		EndSHA256: head.SHA256,
		Oldest:    1,
		IsLost:    func(batch int64) bool { return batch == 3 },
	}))
	streamertest.WithLog(t, archive, streamer.Options{}, func(log *streamer.Log, _ streamer.Archive) {
		recovery, err := log.TakeRecovery()
		require.NoError(t, err)
		require.Equal(t, &streamer.Recovery{StateLost: true}, recovery)
		require.Equal(t, []string{"1", "2", "3", "5", "rules/7"}, slices.Sorted(maps.Keys(log.State())))
	})
}

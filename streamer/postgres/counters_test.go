package postgres

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func readingAt(minute int64, epoch string, writes int64) counterReading {
	return counterReading{
		counterMoment: counterMoment{LSN: 1000 + minute, Time: time.Unix(61*minute, 0).UTC()},
		epoch:         epoch,
		writes:        map[uint32]int64{ordersOID: writes},
	}
}

// copyCountedOrders has the table found with no identity, and copied when its counters stand at 5.
func copyCountedOrders(t *testing.T, s *session, once bool) *entry {
	require.NoError(t, s.tracker.applyPoll(&poll{catalog: catalogAt(2, ordersAfter(updateFeed("")))}))
	s.tracker.applyCounters(readingAt(1, "first", 5))
	s.tracker.countFromCopy([]uint32{ordersOID}, once)
	e := s.tracker.entries[ordersOID]
	e.cancelCopy()
	return e
}

func TestCountersMakeATableStale(t *testing.T) {
	tests := map[string]struct {
		readings []counterReading
		once     bool
		since    int64
	}{
		"they stand still":    {readings: []counterReading{readingAt(2, "first", 5)}},
		"they move":           {readings: []counterReading{readingAt(2, "first", 6)}, since: 1001},
		"they start anew":     {readings: []counterReading{readingAt(2, "second", 5)}, since: 1001},
		"once has had a copy": {readings: []counterReading{readingAt(2, "first", 6)}, once: true},
		"they may have lagged, and go on moving": {
			readings: []counterReading{
				readingAt(2, "first", 5), readingAt(3, "first", 5), readingAt(4, "first", 6), readingAt(5, "first", 7),
			},
			since: 1002,
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			changes := withSession(t, "", func(s *session) {
				e := copyCountedOrders(t, s, test.once)
				for _, reading := range test.readings {
					s.tracker.recordMissedWrites(s.tracker.applyCounters(reading))
				}
				require.Equal(t, test.since != 0, e.needsCopy())
				require.False(t, e.Table.InsertOnly)
			})
			if test.since != 0 {
				require.Len(t, changes, 2)
				require.Equal(t, staleCounted, changes[1].Marker.Stale)
				require.Equal(t, test.since, changes[1].Marker.SinceLSN)
			}
		})
	}
}

func TestAChosenInsertOnlyTableIsNotCounted(t *testing.T) {
	withSession(t, "{orders: {insert_only: true}}", func(s *session) {
		require.NoError(t, s.tracker.applyPoll(&poll{catalog: catalogAt(2, ordersAfter(updateFeed("")))}))
		require.True(t, s.tracker.entries[ordersOID].Table.InsertOnly)
		require.Empty(t, s.tracker.countedTables())
	})
}

func TestATableThatWasInsertOnlyIsCopied(t *testing.T) {
	changes := withSession(t, "", func(s *session) {
		e := copyCountedOrders(t, s, false)
		earlier := *e.Table
		earlier.InsertOnly = true
		e.Table = &earlier
		e.Counted = nil
		require.NoError(t, s.tracker.applyPoll(&poll{catalog: catalogAt(3, ordersAfter(updateFeed("")))}))
		require.True(t, e.needsCopy())
	})
	require.Equal(t, staleIdentity, changes[len(changes)-1].Marker.Stale)
}

func TestLockedTablesAreTriedLessAndLessOften(t *testing.T) {
	start := time.Unix(1000, 0)
	retry := identityRetry{}.next(start)
	require.False(t, retry.isDue(start))
	require.Equal(t, retry, retry.next(start))
	require.Equal(t, start.Add(time.Minute), retry.next(start.Add(30*time.Second)).at)
	require.Equal(t, start.Add(time.Hour+maxIdentityRetry), retry.next(start.Add(time.Hour)).at)
}

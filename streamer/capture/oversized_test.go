package capture

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/streamer/streamertest"
)

func TestATooLargeValueMakesItsTableStaleAndTheStreamGoesOn(t *testing.T) {
	archive := storetest.NewMemory()
	source := newSource(t, nil, "")
	source.MaxValueSize = 3
	err := streamOnce(t, source, archive, func(ctx context.Context, s *Session, _ *script) error {
		return s.Push(ctx, 0, transaction(s, 200, func() error {
			s.Message("note", "long")
			return errors.Join(insert(ctx, s, "1", "long")(), insert(ctx, s, "2", "long")(), insert(ctx, s, "3", "c")())
		}))
	})
	require.NoError(t, err)
	changes := streamertest.Changes(t, archive)
	require.Equal(t, "mssc", streamertest.Ops(changes))
	require.Contains(t, changes[2].Marker.Stale, "column note")
	require.Equal(t, []string{"3,c"}, rowsOf(changes, change.Insert))
}

func TestACopyFailsForATooLargeValueUntilThatIsGone(t *testing.T) {
	archive := storetest.NewMemory()
	database := fiveOrders()
	database.rows[3][1] = "long"
	stream := func() (oversized []string, err error) {
		source := newSource(t, database, "")
		source.MaxValueSize = 3
		err = streamOnce(t, source, archive, idle)
		batches := streamertest.Batches(t, archive)
		return batches[len(batches)-1].Vitals.Oversized, err
	}

	oversized, err := stream()
	require.ErrorContains(t, err, "column note")
	require.Len(t, oversized, 1)

	database.rows[3][1] = "d"
	oversized, err = stream()
	require.NoError(t, err)
	require.Empty(t, oversized)
	changes := streamertest.Changes(t, archive)
	last := changes[len(changes)-1]
	require.Equal(t, change.CopyEnd, last.Op)
	require.False(t, last.Marker.More)
}

func TestATooLargeValueInADroppedColumnDoesNotCount(t *testing.T) {
	archive := storetest.NewMemory()
	database := fiveOrders()
	database.rows[3][1] = "long"
	source := newSource(t, database, "{orders: {columns: {note: drop}}}")
	source.MaxValueSize = 3
	require.NoError(t, streamOnce(t, source, archive, idle))
	require.Len(t, rowsOf(streamertest.Changes(t, archive), change.Copied), 5)
}

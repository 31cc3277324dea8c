package checkpoint

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
)

const leaseLength = 15 * time.Second

func newest(t *testing.T, archive store.Store) *Checkpoint {
	t.Helper()
	c, err := Newest(t.Context(), archive, "search")
	require.NoError(t, err)
	return c
}

func acquire(t *testing.T, archive store.Store) (*Lease, error) {
	return Acquire(t.Context(), archive, "search", newest(t, archive), Position{Seq: 1}, leaseLength)
}

func TestCheckName(t *testing.T) {
	name, err := CheckName(" Search_1 ")
	require.NoError(t, err)
	require.Equal(t, "search_1", name)
	for _, typed := range []string{"", "-a", "a/b", "..", strings.Repeat("a", 41)} {
		_, err := CheckName(typed)
		require.Error(t, err, typed)
	}
}

func TestStoredNamesStay(t *testing.T) {
	content, err := json.Marshal(Checkpoint{
		Format:      1,
		Position:    Position{Seq: 2, Waiting: []int64{3}, Job: Job{LastRemoval: 4}},
		LeasedUntil: time.Unix(0, 0).UTC(),
	})
	require.NoError(t, err)
	want := `{"format":1,"seq":2,"held":[3],"job":{"thinned":4},"holder":"","held_until":"1970-01-01T00:00:00Z"}`
	require.JSONEq(t, want, string(content))
}

func TestALeaseExcludesOthersUntilItIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		archive := storetest.NewMemory()
		lease, err := acquire(t, archive)
		require.NoError(t, err)
		lease.Reach(Position{Seq: 5})

		time.Sleep(3*leaseLength + time.Second)
		require.NoError(t, lease.Context.Err())
		require.EqualValues(t, 5, newest(t, archive).Seq, "a renewal stores the position")
		_, err = acquire(t, archive)
		require.ErrorIs(t, err, ErrLeased)
		_, err = Remove(t.Context(), archive, "search")
		require.Error(t, err)

		// This forwarder looked before the first checkpoint was written. That number is free again by now.
		_, err = Acquire(t.Context(), archive, "search", nil, Position{}, leaseLength)
		require.ErrorIs(t, err, ErrLeased)

		lease.Reach(Position{Seq: 6})
		require.NoError(t, lease.Release())
		next, err := acquire(t, archive)
		require.NoError(t, err)
		require.EqualValues(t, 6, next.Position().Seq)
		require.NoError(t, next.Release())
		require.Len(t, archive.Keys("sinks/"), 1)
	})
}

// stalling is a store whose writes hang once stalled is closed.
type stalling struct {
	store.Store
	stalled chan struct{}
}

func (s stalling) Create(ctx context.Context, key string, body store.Body, metadata map[string]string) error {
	select {
	case <-s.stalled:
		<-ctx.Done()
		return ctx.Err()
	default:
		return s.Store.Create(ctx, key, body, metadata)
	}
}

func TestAHolderThatCannotRenewStopsBeforeTheNextStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		archive := storetest.NewMemory()
		stalled := make(chan struct{})
		start := time.Now()
		lease, err := acquire(t, stalling{Store: archive, stalled: stalled})
		require.NoError(t, err)
		close(stalled)

		<-lease.Context.Done()
		require.ErrorIs(t, context.Cause(lease.Context), ErrLost)
		require.Equal(t, leaseLength*2/3, time.Since(start))
		_, err = acquire(t, archive)
		require.ErrorIs(t, err, ErrLeased)

		time.Sleep(leaseLength / 3)
		next, err := acquire(t, archive)
		require.NoError(t, err)
		next.Reach(Position{Seq: 9})
		require.NoError(t, next.Release())
		require.NoError(t, lease.Release())
		require.EqualValues(t, 9, newest(t, archive).Seq)
	})
}

func TestAnUnreadableCheckpointFailsButCanBeRemoved(t *testing.T) {
	for _, content := range []string{"{", `{"format": 999}`, `{"format": 999, "seq": "x"}`} {
		archive := storetest.NewMemory()
		archive.Put(seriesOf("search").Key(1), []byte(content))
		_, err := Newest(t.Context(), archive, "search")
		require.Error(t, err, content)

		found, err := Remove(t.Context(), archive, "search")
		require.NoError(t, err)
		require.True(t, found)
		require.Nil(t, newest(t, archive))
	}
}

func TestDeadLetters(t *testing.T) {
	ctx := t.Context()
	archive := storetest.NewMemory()
	reasons := func(sink string, limit int) (reasons []string) {
		letters, err := Letters(ctx, archive, sink, limit)
		require.NoError(t, err)
		for _, letter := range letters {
			reasons = append(reasons, letter.Reason)
		}
		return reasons
	}
	letters := []Letter{
		{Sink: "search", Seq: 10, Reason: "ten"},
		{Sink: "search", Seq: 9, Reason: "nine"},
		{Sink: "search2", Seq: 1, Reason: "other"},
	}
	require.NoError(t, StoreLetters(ctx, archive, letters))
	require.NoError(t, StoreLetters(ctx, archive, []Letter{{Sink: "search", Seq: 9, Reason: "again"}}))
	require.Equal(t, []string{"nine", "ten"}, reasons("search", 0))
	require.Equal(t, []string{"nine"}, reasons("search", 1))
	require.Equal(t, []string{"nine", "ten", "other"}, reasons("", 0))

	lease, err := acquire(t, archive)
	require.NoError(t, err)
	require.NoError(t, lease.Release())
	statuses, err := MeasureAll(ctx, archive)
	require.NoError(t, err)
	require.Len(t, statuses, 1, "search2 has no checkpoint")
	require.Equal(t, 2, statuses[0].DeadLetters)

	require.NoError(t, DiscardLetters(ctx, archive, letters[1:2]))
	require.Equal(t, []string{"ten", "other"}, reasons("", 0))
	_, err = Remove(ctx, archive, "search")
	require.NoError(t, err)
	require.Equal(t, []string{"other"}, reasons("", 0))
}

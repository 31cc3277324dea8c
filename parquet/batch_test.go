package parquet

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
)

func TestBatchesGiveBackWhatWasWritten(t *testing.T) { roundTripBatches(t, 3) }

func TestAppendingARowAllocatesNothing(t *testing.T) {
	c := inserts(textTable(1, 10), 1, func(int, int) string { return "some value" })[0]
	c.Context = []change.Pair{{Key: "actor", Value: "ann"}}
	writer := NewBatchWriter()
	require.Zero(t, testing.AllocsPerRun(5000, func() { _ = writer.Append(c) }))
}

func TestAnyDamageToABatchIsAnError(t *testing.T) {
	file := smallBatch(t)
	for i := range file {
		flipped := bytes.Clone(file)
		flipped[i] ^= 0x10
		for _, damaged := range [][]byte{flipped, file[:i]} {
			if _, err := OpenBatch("key", damaged); !errors.Is(err, store.ErrDamaged) {
				t.Fatalf("damage at byte %d: %v", i, err)
			}
		}
	}
}

func TestABatchUnderAnotherNumberIsMisplaced(t *testing.T) {
	s := storetest.NewMemory()
	s.Put(store.Batches.Key(8), smallBatch(t))
	_, err := ReadBatch(t.Context(), s, 8)
	require.ErrorIs(t, err, store.ErrMisplaced)
}

func TestAVisitorsErrorIsNotDamage(t *testing.T) {
	batch, err := OpenBatch("key", smallBatch(t))
	require.NoError(t, err)
	stop := errors.New("stop")
	require.Equal(t, stop, batch.Scan(func(*change.Change) error { return stop }))
}

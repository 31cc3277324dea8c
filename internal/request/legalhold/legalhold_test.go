package legalhold

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv/storetest"
)

func TestAHoldCoversItsTablesUntilItIsReleased(t *testing.T) {
	ctx := t.Context()
	archive := storetest.NewMemory()
	covering := func(tables ...int64) string {
		holds, err := List(ctx, archive)
		require.NoError(t, err)
		return holds.Covering(tables...)
	}

	require.NoError(t, Place(ctx, archive, "case-1", []int64{1, 2}))
	require.ErrorContains(t, Place(ctx, archive, "case-1", []int64{3}), "exists already")
	require.Equal(t, "case-1", covering(3, 2))
	require.Empty(t, covering(3))

	require.NoError(t, Release(ctx, archive, "case-1"))
	require.ErrorContains(t, Release(ctx, archive, "case-1"), "there is no hold")
	require.Empty(t, covering(2))

	require.NoError(t, Place(ctx, archive, "all", nil))
	require.Equal(t, "all", covering(3))
}

func TestAnUnreadableHoldCoversEveryTable(t *testing.T) {
	for _, content := range []string{"not JSON", `{"format": 999, "table_ids": [1]}`} {
		archive := storetest.NewMemory()
		archive.Put(Folder+"odd.json", []byte(content))
		holds, err := List(t.Context(), archive)
		require.NoError(t, err)
		require.Equal(t, "odd", holds.Covering(2))
	}
}

func TestAFailedRequestIsNotTakenForNoHold(t *testing.T) {
	archive := storetest.NewMemory()
	require.NoError(t, Place(t.Context(), archive, "all", nil))
	// The first request lists the folder, and the second reads the hold.
	for _, at := range []int{1, 2} {
		_, err := List(t.Context(), &storetest.Faulty{Store: archive, At: at, Fault: storetest.Refused})
		require.ErrorIs(t, err, storetest.ErrInjected)
	}
}

func TestCheckName(t *testing.T) {
	name, err := CheckName(" Case-1234 ")
	require.NoError(t, err)
	require.Equal(t, "case-1234", name)

	for _, typed := range []string{"", "a/b", "..", strings.Repeat("a", 65)} {
		_, err := CheckName(typed)
		require.Error(t, err, typed)
	}
}

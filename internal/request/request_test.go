package request

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
)

func TestSeqsAgreeWithAList(t *testing.T) {
	require.Equal(t, Seqs{{1, 3}, {5, 5}}, NewSeqs([]int64{5, 2, 1, 3, 2}))

	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		list := make([]int64, random.IntN(15))
		for i := range list {
			list[i] = 1 + random.Int64N(30)
		}
		set := NewSeqs(list)
		require.True(t, set.ascendUpTo(30))
		require.Len(t, slices.Compact(slices.Clone(list)), int(set.Count()))

		first := random.Int64N(32)
		last := first + random.Int64N(4)
		want := slices.ContainsFunc(list, func(seq int64) bool { return first <= seq && seq <= last })
		require.Equal(t, want, set.Overlaps(first, last), "%v from %d to %d", set, first, last)
	}
}

func TestAnUnreadableRequestHidesNoOther(t *testing.T) {
	archive := storetest.NewMemory()
	copies := []Copy{{Table: 3, KeyColumns: []int32{1}, Keys: []Key{{[]byte("7")}}}}
	key, err := Send(t.Context(), archive, copies)
	require.NoError(t, err)
	want := []Request{{Format: store.Format, Copies: copies, Object: key}}

	requests, err := Pending(t.Context(), archive)
	require.NoError(t, err)
	require.Equal(t, want, requests)

	for _, content := range []string{"not JSON", `{"format": 999}`} {
		archive.Put(Folder+"0.json", []byte(content))
		requests, err = Pending(t.Context(), archive)
		require.ErrorContains(t, err, "0.json")
		require.Equal(t, want, requests)
	}
}

func TestAnErasureComesBack(t *testing.T) {
	archive := storetest.NewMemory()
	archive.Put(eraseFolder+"notes.txt", nil)
	sent := &Erase{Batch: 2, Seq: 9, Tables: map[int64]ErasedTable{1: {Rows: 1, Seqs: Seqs{{3, 4}, {9, 9}}}}}
	require.NoError(t, sent.Send(t.Context(), archive))

	ids, err := Erasures(t.Context(), archive)
	require.NoError(t, err)
	require.Equal(t, []string{sent.ID}, ids)

	content, err := store.Read(t.Context(), archive, EraseKey(sent.ID))
	require.NoError(t, err)
	require.Contains(t, string(content), `"seqs":[[3,4],[9,9]]`)
	sent.SHA256 = store.Hash(content)
	got, err := ReadErase(t.Context(), archive, sent.ID)
	require.NoError(t, err)
	require.Equal(t, sent, got)
}

func TestAnErasureWithImpossibleSeqsIsRefused(t *testing.T) {
	archive := storetest.NewMemory()
	for _, seqs := range []string{"[[0,1]]", "[[3,2]]", "[[1,3],[3,4]]", "[[5,6],[1,2]]", "[[9,10]]"} {
		const format = `{"format": %d, "seq": 9, "tables": {"1": {"seqs": %s}}}`
		archive.Put(EraseKey("id"), fmt.Appendf(nil, format, store.Format, seqs))
		_, err := ReadErase(t.Context(), archive, "id")
		require.ErrorContains(t, err, "out of order", seqs)
	}
}

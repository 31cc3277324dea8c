package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/moment"
)

func TestFindCut(t *testing.T) {
	a := newArchive()
	first := a.create(items())
	otherSchema := items()
	otherSchema.ID = 2
	other := a.create(otherSchema)
	a.commit(insert(first, "1|a|x"), insert(other, "1|a|x")) // seqs 3 and 4, at second 4
	a.chunk(first, change.Marker{}, "1|a|x")                 // seqs 5 to 7
	a.commit(insert(other, "2|b|y"), insert(first, "2|b|y")) // seqs 8 and 9, at second 9

	for _, test := range []struct {
		name string
		at   moment.Moment
		want int64
	}{
		{name: "the end", want: 9},
		{name: "a transaction is never split", at: moment.Moment{Time: second(3)}, want: 2},
		{name: "a commit at the moment counts, and a copy is no commit", at: moment.Moment{Time: second(4)}, want: 7},
		{name: "just before a commit's LSN", at: moment.Moment{LSN: 89}, want: 7},
		{name: "at a commit's LSN", at: moment.Moment{LSN: 90}, want: 9},
		{name: "after the end", at: moment.Moment{Time: second(100)}, want: 9},
	} {
		cut, err := FindCut(t.Context(), a, test.at)
		require.NoError(t, err, test.name)
		require.Equal(t, Cut{Moment: test.at, Seq: test.want}, cut, test.name)
	}
}

func TestAnLSNThatWasUsedTwiceIsRefused(t *testing.T) {
	a := newArchive()
	a.create(items())
	a.gap(change.Marker{SinceLSN: 50}) // at LSN 20

	for lsn, ambiguous := range map[int64]bool{19: false, 20: true, 50: true, 51: false} {
		_, err := FindCut(t.Context(), a, moment.Moment{LSN: lsn})
		require.Equal(t, ambiguous, err != nil, "LSN %d: %v", lsn, err)
	}
}

func TestCutBeforeLooksOnlyAtTheNewestEpoch(t *testing.T) {
	a := newArchive()
	table := a.create(items())
	// The first epoch had higher LSNs than the second.
	old := insert(table, "1|a|x")
	old.TxID = 1
	a.add(old, 1000)
	a.gap(change.Marker{})           // seq 3
	a.commit(insert(table, "2|b|y")) // seq 4

	for lsn, want := range map[int64]int64{29: 2, 30: 3, 40: 3, 41: 4} {
		cut, err := CutBefore(t.Context(), a, lsn)
		require.NoError(t, err)
		require.Equal(t, want, cut.Seq, "LSN %d", lsn)
	}
}

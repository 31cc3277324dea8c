package postgres

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOverlapTellsARestoredServer(t *testing.T) {
	last := transaction{LSN: 100, XID: 7, Time: 1}
	for name, test := range map[string]struct {
		stream []transaction
		want   verdict
	}{
		"the same history":         {[]transaction{{LSN: 90}, last, {LSN: 110}}, fresh},
		"another xid at that LSN":  {[]transaction{{LSN: 100, XID: 8, Time: 1}}, diverged},
		"another time at that LSN": {[]transaction{{LSN: 100, XID: 7, Time: 2}}, diverged},
		"the last one never comes": {[]transaction{{LSN: 90}, {LSN: 120}}, diverged},
		"one that was never seen":  {[]transaction{last, {LSN: 105}}, diverged},
	} {
		o := newOverlap(resumePoint{Last: last}, 110, 80)
		got := archived
		for _, tx := range test.stream {
			if got != archived {
				t.Errorf("%s: verdict %d before the end", name, got)
			}
			got = o.judge(tx)
		}
		if got != test.want {
			t.Errorf("%s: verdict %d, want %d", name, got, test.want)
		}
	}
}

func TestALocatorFindsTheFirstChangeThatASnapshotLacks(t *testing.T) {
	locator := &snapshotLocator{}
	locator.note(10, 1)
	locator.note(20, 4)
	locator.note(30, 9)
	for snapshot, want := range map[int64]int64{5: 1, 20: 4, 21: 9, 31: 0} {
		locator.snapshot = snapshot
		require.Equal(t, want, locator.seq(), "a snapshot at %d", snapshot)
	}

	locator.snapshot = 5
	locator.forgotten = 7
	require.Zero(t, locator.seq())
}

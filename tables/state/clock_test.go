package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/manifests"
)

func TestACutWithAWrongClock(t *testing.T) {
	for _, test := range []struct {
		name string
		// stamps has each commit's second. want is how many commits the second at has.
		stamps   []int64
		at, want int64
	}{
		{name: "behind a commit from the future", stamps: []int64{10, 900, 20, 30}, at: 25, want: 3},
		{name: "behind several", stamps: []int64{10, 900, 910, 20, 950, 30, 40}, at: 35, want: 6},
		{name: "before a commit from the future", stamps: []int64{10, 900, 20}, at: 15, want: 1},
		{name: "at a time from the future", stamps: []int64{10, 900, 20, 950}, at: 900, want: 3},
		{name: "before a commit from the past", stamps: []int64{20, 30, 10, 40}, at: 25, want: 1},
		{name: "at a time from the past", stamps: []int64{20, 30, 10, 40}, at: 10, want: 3},
		{name: "concurrent commits", stamps: []int64{20, 22, 19, 30}, at: 20, want: 3},
	} {
		a := newArchive()
		table := a.create(items())
		for _, stamp := range test.stamps {
			c := insert(table, "1|a|x")
			c.TxID = stamp
			a.add(c, stamp)
		}
		cut, err := FindCut(t.Context(), a, moment.Moment{Time: second(test.at)})
		require.NoError(t, err, test.name)
		require.Equal(t, test.want, cut.Seq-1, test.name)
	}
}

func TestRetentionGoesByTheMarkersThatTheClockGotRight(t *testing.T) {
	timesUpTo := func(limit int64, stamps ...int64) []int64 {
		catalog := &manifests.Catalog{}
		for _, stamp := range stamps {
			catalog.Markers = append(catalog.Markers, manifests.MarkerRecord{Time: second(stamp)})
		}
		var times []int64
		for _, e := range markersUpTo(catalog, second(limit)) {
			times = append(times, e.Time.Unix())
		}
		return times
	}
	require.Equal(t, []int64{10, 20, 20}, timesUpTo(25, 10, 900, 20, 30), "one from the future holds nothing up")
	require.Equal(t, []int64{20}, timesUpTo(25, 20, 30, 5), "one from the past expires nothing early")
}

func TestAMomentBeforeTheArchiveSaysWhenItBegins(t *testing.T) {
	catalog := &manifests.Catalog{Markers: []manifests.MarkerRecord{{Seq: 1, Op: string(change.Schema), Time: second(60)}}}
	at := func(t time.Time) Cut { return Cut{Moment: moment.Moment{Time: t}, Seq: 1} }
	require.ErrorContains(t, at(second(59)).CheckBegun(catalog), "it begins at 1970-01-01T00:01:00Z")
	require.NoError(t, at(second(60)).CheckBegun(catalog))
}

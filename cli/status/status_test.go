package status

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/audit"
	"github.com/waltrail/waltrail/functions/audit/audittest"
	"github.com/waltrail/waltrail/functions/compact"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/functions/load"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/manifests/lag"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

// checks returns the check of each finding, with a "!" after a failure's.
func checks(s Status) []string {
	var names []string
	for _, finding := range s.Findings {
		if finding.Severity == problem.Failure {
			names = append(names, finding.Check+"!")
		} else {
			names = append(names, finding.Check)
		}
	}
	return names
}

func TestReadFollowsTheFunctions(t *testing.T) {
	archive := storetest.NewMemory()
	read := func() Status {
		s, err := Read(t.Context(), archive, Options{})
		require.NoError(t, err)
		return s
	}
	require.Equal(t, []string{"streamer silent!"}, checks(read()))

	// The source's clock is an hour behind, so work that waits is overdue.
	source := batchtest.New(t, archive)
	users := source.Create(batchtest.Table(7, "users"))
	source.Commit(batchtest.Insert(users, batchtest.Row("1")), batchtest.Delete(users, batchtest.Row("1")))
	source.Cut()
	s := read()
	require.Equal(t, []string{"compact behind"}, checks(s))
	require.EqualValues(t, 3, s.Seq)
	require.Empty(t, s.Tables)

	_, err := compact.New(archive, compact.Options{}).Run(t.Context())
	require.NoError(t, err)
	_, err = audit.New(archive, audit.Options{Signer: audittest.NewSigner(t)}).Run(t.Context())
	require.NoError(t, err)
	s = read()
	require.Equal(t, []string{"load behind"}, checks(s))
	require.Equal(t, manifests.Counts{Inserts: 1, Deletes: 1}, s.Tables[0].Counts)
	require.EqualValues(t, 1, s.Sealed)

	_, err = load.New(archive, load.Options{}).Run(t.Context())
	require.NoError(t, err)
	s = read()
	require.Empty(t, s.Findings)
	require.EqualValues(t, 3, s.Tables[0].LoadedSeq)

	require.NoError(t, new(request.Erase).Send(t.Context(), archive))
	require.Equal(t, []string{"erasure"}, checks(read()))
}

func TestCheckStream(t *testing.T) {
	now := time.Now()
	tests := []struct {
		name   string
		status Status
		last   vitals.Summary
		want   []string
	}{
		{name: "healthy", status: Status{Slot: &vitals.Slot{State: "active"}}, last: vitals.Summary{NextBy: now}},
		{name: "a lost slot", status: Status{Slot: &vitals.Slot{State: "lost"}}, want: []string{"gap!"}},
		{name: "an inactive slot", status: Status{Slot: &vitals.Slot{State: "inactive"}}, want: []string{"streamer silent!"}},
		{name: "an overdue batch", last: vitals.Summary{NextBy: now.Add(-2 * time.Minute)}, want: []string{"streamer silent!"}},
		{name: "old changes", last: vitals.Summary{LagSeconds: 301}, want: []string{"stream lag"}},
		{name: "much WAL", status: Status{Slot: &vitals.Slot{RetainedBytes: 11 << 30}}, want: []string{"WAL held"}},
		{name: "little room for WAL", status: Status{Slot: &vitals.Slot{RetainedBytes: 60, SafeBytes: new(int64(40))}}, want: []string{"WAL held"}},
		{name: "enough room for WAL", status: Status{Slot: &vitals.Slot{RetainedBytes: 40, SafeBytes: new(int64(60))}}},
		{name: "an uncaptured table", last: vitals.Summary{Uncaptured: "public.users"}, want: []string{"stale table!"}},
		{name: "waiting requests", status: Status{Requests: 2}, want: []string{"requests"}},
	}
	for _, test := range tests {
		s := test.status
		s.Lag.Stream.Seconds = test.last.LagSeconds
		s.checkStream(test.last)
		require.Equal(t, test.want, checks(s), test.name)
	}
}

func TestReadSlot(t *testing.T) {
	recorded := &vitals.Slot{SafeBytes: new(int64(1000)), SafeSeconds: new(60.0)}
	var s Status
	s.readSlot(t.Context(), recorded, func(context.Context) (vitals.Slot, error) {
		return vitals.Slot{SafeBytes: new(int64(250)), LagBytes: 9}, nil
	})
	require.Equal(t, 15.0, *s.Slot.SafeSeconds, "a quarter of the room lasts a quarter of the time")
	require.EqualValues(t, 9, s.Lag.Stream.Bytes)

	s.readSlot(t.Context(), recorded, func(context.Context) (vitals.Slot, error) {
		return vitals.Slot{}, errors.New("the source is down")
	})
	require.Same(t, recorded, s.Slot)
	require.Len(t, s.Findings, 1)
}

func TestCheckTablesListsAFew(t *testing.T) {
	var s Status
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		s.Tables = append(s.Tables, Table{Name: change.Name{Schema: "public", Name: name}, InsertOnly: true})
	}
	s.Tables[0].Stale = "a gap"
	s.checkTables()
	require.Equal(t, "waiting for a copy: public.a (a gap)", s.Findings[0].Detail)
	require.Contains(t, s.Findings[1].Detail, "public.b, public.c, public.d and 1 more")
}

func TestCheckGapsReportsOnlyTheNewestRecentOne(t *testing.T) {
	gap := func(daysAgo int, reason string) manifests.MarkerRecord {
		return manifests.MarkerRecord{Op: "g", Time: time.Now().AddDate(0, 0, -daysAgo), Marker: change.Marker{Stale: reason}}
	}
	var s Status
	s.checkGaps([]manifests.MarkerRecord{gap(8, "old")})
	require.Empty(t, s.Findings)

	s.checkGaps([]manifests.MarkerRecord{gap(2, "earlier"), gap(1, "newest")})
	require.Len(t, s.Findings, 1)
	require.Contains(t, s.Findings[0].Detail, "because newest")
}

func TestCheckTopicsComparesNodesWithEachOther(t *testing.T) {
	yesterday := time.Now().AddDate(0, 0, -1)
	s := Status{Topics: &vitals.Topics{Nodes: map[string]vitals.Node{
		"idle":    {Heard: yesterday},
		"lagging": {Heard: yesterday, LagSeconds: 1000},
		"silent":  {Heard: yesterday.Add(-time.Hour)},
	}}}
	s.checkTopics()
	require.Len(t, s.Findings, 2)
	require.Contains(t, s.Findings[0].Detail, "lagging")
	require.Contains(t, s.Findings[1].Detail, "silent")
}

func TestCheckSinks(t *testing.T) {
	s := Status{Sinks: []checkpoint.SinkStatus{
		{Name: "fine", Lag: lag.Lag{Seconds: 1200}},
		{Name: "slow", Lag: lag.Lag{Seconds: 1201}},
		{Name: "picky", DeadLetters: 1},
	}}
	s.checkSinks()
	require.Equal(t, []string{"forward behind", "rejected events"}, checks(s))
}

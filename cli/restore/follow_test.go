package restore

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

func TestStoredProgressKeepsItsNames(t *testing.T) {
	encoded, err := json.Marshal(progress{Format: 1, TargetOID: 2, Seq: 3, FilterHash: "f", ShapeHash: "s", Bases: map[int64]string{4: "5+0"}})
	require.NoError(t, err)
	require.JSONEq(t, `{"format": 1, "target": 2, "seq": 3, "filter": "f", "shape": "s", "bases": {"4": "5+0"}}`, string(encoded))

	encoded, err = json.Marshal(shape{})
	require.NoError(t, err)
	require.Equal(t, `{"Name":{"schema":"","name":""},"Columns":null,"Opened":false,"Erased":0}`, string(encoded))
}

func TestWhenChangesAreNotEnough(t *testing.T) {
	partition := batchtest.Table(3, "second", "a")
	partition.Root = &change.Root{ID: 1, Name: change.Name{Schema: "public", Name: "t"}}

	for name, test := range map[string]struct {
		play    func(archive *batchtest.Archive, first *change.Table)
		refills bool
	}{
		"an insert": {
			play: func(archive *batchtest.Archive, first *change.Table) {
				archive.Commit(batchtest.Insert(first, batchtest.Row("1", "x")))
			},
		},
		"a new, empty partition": {
			play: func(archive *batchtest.Archive, _ *change.Table) { archive.Create(partition) },
		},
		"an attached partition": {
			play: func(archive *batchtest.Archive, _ *change.Table) {
				archive.Copy(archive.Alter(partition, change.Marker{Stale: "attached"}), batchtest.Row("1", "x"))
			},
			refills: true,
		},
		"a copy": {
			play:    func(archive *batchtest.Archive, first *change.Table) { archive.Copy(first, batchtest.Row("1", "x")) },
			refills: true,
		},
		"a dropped partition": {
			play: func(archive *batchtest.Archive, first *change.Table) {
				archive.Alter(*first, change.Marker{Gone: change.Dropped})
			},
			refills: true,
		},
		"a new column": {
			play: func(archive *batchtest.Archive, _ *change.Table) {
				wider := batchtest.Table(1, "t", "a", "b")
				wider.Partitioned = true
				archive.Alter(wider, change.Marker{What: "add column b"})
			},
			refills: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			archive := batchtest.New(t, storetest.NewMemory())
			root := batchtest.Table(1, "t", "a")
			root.Partitioned = true
			archive.Create(root)
			first := batchtest.Table(2, "first", "a")
			first.Root = partition.Root
			created := archive.Create(first)
			before, _ := progressNow(t, archive)

			test.play(archive, created)
			after, table := progressNow(t, archive)
			require.Equal(t, test.refills, !before.canAdvanceTo(after, table))
		})
	}
}

// progressNow returns an archive's only table, and the progress of a target that has all of its changes.
func progressNow(t *testing.T, archive *batchtest.Archive) (progress, state.Table) {
	archive.Cut()
	view, remove, err := history.OpenComplete(t.Context(), archive.Store)
	require.NoError(t, err)
	defer remove()

	r := &restorer{Options: testOptions(t), view: view, cut: state.Cut{Seq: archive.Seq()}}
	tables := state.Plan(view.Catalog, r.cut)
	require.Len(t, tables, 1)
	return r.progressAtCut(tables[0], 1), tables[0]
}

func TestWhichFailuresAFollowerOutlasts(t *testing.T) {
	lost := errors.New("connection lost")
	running := &follower{seq: 1}
	require.True(t, running.shouldRetry(lost))
	require.True(t, running.shouldRetry(problem.New("verify", store.ErrNotFound)))
	require.False(t, running.shouldRetry(problem.Newf("add it", "no such column")))
	require.False(t, (&follower{}).shouldRetry(lost), "before the first commit")
	require.False(t, (&follower{seq: 1, once: true}).shouldRetry(lost), "with --once")
}

package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

func TestInheritanceThatWasNoticedLateLeavesOnlyTheAncestorInDoubt(t *testing.T) {
	a := newArchive()
	child := batchtest.Table(2, "child", "name", "body")
	a.alter(items(), change.Marker{Empty: true})
	a.alter(child, change.Marker{Empty: true})
	child.Ancestors = []int64{1}
	a.alter(child, change.Marker{SinceLSN: 20})

	checked := Plan(a.catalog, Cut{Seq: 2, Moment: moment.Moment{LSN: 20}})
	require.Empty(t, checked[0].StaleWithHeirs())
	require.Empty(t, checked[0].Heirs)

	unchecked := Plan(a.catalog, Cut{Seq: 2, Moment: moment.Moment{LSN: 25}})
	require.Contains(t, unchecked[0].StaleWithHeirs(), "not known which tables")
	require.Empty(t, unchecked[0].Stale())
	require.Empty(t, unchecked[1].StaleWithHeirs())

	require.Len(t, Plan(a.catalog, a.end())[0].Heirs, 1)
	a.alter(child, change.Marker{Stale: "rewritten"})
	require.Contains(t, Plan(a.catalog, a.end())[0].StaleWithHeirs(), "child inherits from it, and is stale")
}

func TestInheritanceFromAnyTimeLeavesTheHeirsOwnPastAlone(t *testing.T) {
	a := newArchive()
	child := batchtest.Table(2, "child", "name", "body")
	a.alter(items(), change.Marker{Empty: true})
	a.alter(child, change.Marker{Empty: true})
	child.Ancestors = []int64{1}
	a.alter(child, change.Marker{SinceLSN: change.AnyTime, Stale: "it was insert-only"})

	require.Len(t, Plan(a.catalog, Cut{Seq: 1, Moment: moment.Moment{LSN: 10}}), 1)
	tables := Plan(a.catalog, Cut{Seq: 2, Moment: moment.Moment{LSN: 20}})
	require.True(t, tables[0].HeirsInDoubt)
	require.Empty(t, tables[1].Stale())
}

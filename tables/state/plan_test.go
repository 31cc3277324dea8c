package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/manifests"
)

// TestBasesAndStaleness follows the rules under "State" in docs/format.md. Each script starts with an empty table,
// which is created at seq 1, and returns a cut. A chunk with no rows takes two seqs.
func TestBasesAndStaleness(t *testing.T) {
	rewritten := change.Marker{Stale: "rewritten"}
	at := func(seq int64) Cut { return Cut{Seq: seq, Moment: moment.Moment{LSN: 10 * seq}} }
	// lateGap commits at seqs 2 and 3, and then notices a gap at some time after seq 2.
	lateGap := func(a *archive, table *change.Table) {
		a.commit(insert(table, "1|a|x"))
		a.commit(insert(table, "2|b|y"))
		a.gap(change.Marker{SinceLSN: 20, SinceTime: second(2)})
	}
	// expire lets everything before a copy at seq 2 expire.
	expire := func(a *archive, table *change.Table) {
		a.chunk(table, change.Marker{})
		a.catalog.RetentionCutoffs = manifests.RetentionCutoffs{1: {1: {FromSeq: 2, Time: second(3), LSN: 30}}}
	}

	for _, test := range []struct {
		name    string
		script  func(a *archive, table *change.Table) Cut
		fromSeq int64
		chunks  int
		stale   string
		pending bool
	}{
		{
			name: "an empty table is its own base", fromSeq: 2,
			script: func(a *archive, _ *change.Table) Cut { return a.end() },
		},
		{
			name: "a stale marker calls for a copy", fromSeq: 2, stale: "rewritten", pending: true,
			script: func(a *archive, table *change.Table) Cut {
				a.alter(*table, rewritten)
				return a.end()
			},
		},
		{
			name: "a stale marker after the cut does not count", fromSeq: 2,
			script: func(a *archive, table *change.Table) Cut {
				a.alter(*table, rewritten)
				return at(1)
			},
		},
		{
			name: "a copy heals a gap", fromSeq: 3, chunks: 1,
			script: func(a *archive, table *change.Table) Cut {
				a.gap(change.Marker{})
				a.chunk(table, change.Marker{})
				return a.end()
			},
		},
		{
			name: "so does an empty marker", fromSeq: 4,
			script: func(a *archive, table *change.Table) Cut {
				a.gap(change.Marker{})
				a.create(*table)
				return a.end()
			},
		},
		{
			name: "a copy from before the gap does not", fromSeq: 2, stale: "gap", pending: true,
			script: func(a *archive, table *change.Table) Cut {
				a.gap(change.Marker{})
				a.chunk(table, change.Marker{FromSeq: 2})
				return a.end()
			},
		},
		{
			name: "nor does a repair", fromSeq: 2, stale: "gap", pending: true,
			script: func(a *archive, table *change.Table) Cut {
				a.gap(change.Marker{})
				a.chunk(table, change.Marker{Repair: true})
				return a.end()
			},
		},
		{
			name: "a handover loses nothing", fromSeq: 2,
			script: func(a *archive, _ *change.Table) Cut {
				a.mark(change.Handover, nil, change.Marker{})
				return a.end()
			},
		},
		{
			name: "a copy's rows may lie after the cut", fromSeq: 3, chunks: 1,
			script: func(a *archive, table *change.Table) Cut {
				a.alter(*table, rewritten)
				a.chunk(table, change.Marker{})
				return at(2)
			},
		},
		{
			name: "its snapshot may not", fromSeq: 2, stale: "rewritten", pending: true,
			script: func(a *archive, table *change.Table) Cut {
				a.alter(*table, rewritten)
				a.commit(insert(table, "1|a|x"))
				a.chunk(table, change.Marker{})
				return at(2)
			},
		},
		{
			name: "a chain of chunks starts at its first", fromSeq: 3, chunks: 2,
			script: func(a *archive, table *change.Table) Cut {
				a.alter(*table, rewritten)
				first := a.chunk(table, change.Marker{More: true})
				a.chunk(table, change.Marker{Follows: first})
				return a.end()
			},
		},
		{
			name: "a chain without its last chunk is no base", fromSeq: 2, stale: "rewritten", pending: true,
			script: func(a *archive, table *change.Table) Cut {
				a.alter(*table, rewritten)
				a.chunk(table, change.Marker{More: true})
				return a.end()
			},
		},
		{
			name: "nor is a chain with a gap in it", fromSeq: 2, stale: "gap",
			script: func(a *archive, table *change.Table) Cut {
				first := a.chunk(table, change.Marker{More: true})
				a.gap(change.Marker{})
				a.chunk(table, change.Marker{Follows: first})
				return a.end()
			},
		},
		{
			name: "a chunk does not complete another copy", fromSeq: 2,
			script: func(a *archive, table *change.Table) Cut {
				abandoned := a.chunk(table, change.Marker{More: true})
				a.chunk(table, change.Marker{More: true})
				a.chunk(table, change.Marker{Follows: abandoned})
				return a.end()
			},
		},
		{
			name: "the base that starts latest wins", fromSeq: 4, chunks: 1,
			script: func(a *archive, table *change.Table) Cut {
				a.commit(insert(table, "1|a|x"), insert(table, "2|b|y"))
				a.chunk(table, change.Marker{})
				a.chunk(table, change.Marker{FromSeq: 3})
				return a.end()
			},
		},
		{
			name: "a repair joins the base, and ends the request", fromSeq: 2, chunks: 1,
			script: func(a *archive, table *change.Table) Cut {
				a.alter(*table, change.Marker{Requested: true})
				a.chunk(table, change.Marker{Repair: true})
				return a.end()
			},
		},
		{
			name: "a gap that was noticed late reaches back", fromSeq: 2, stale: "gap, perhaps before that moment",
			script: func(a *archive, table *change.Table) Cut {
				lateGap(a, table)
				return at(3)
			},
		},
		{
			name: "but not to the last good moment", fromSeq: 2,
			script: func(a *archive, table *change.Table) Cut {
				lateGap(a, table)
				return Cut{Seq: 2, Moment: moment.Moment{Time: second(2)}}
			},
		},
		{
			name: "the retention cut-off itself is kept", fromSeq: 2, chunks: 1,
			script: func(a *archive, table *change.Table) Cut {
				expire(a, table)
				return at(3)
			},
		},
		{
			name: "an earlier moment has expired", fromSeq: 2, chunks: 1,
			stale: "its changes before 1970-01-01T00:00:03Z have expired",
			script: func(a *archive, table *change.Table) Cut {
				expire(a, table)
				return at(2)
			},
		},
		{
			name: "an erasure is under way", fromSeq: 2, stale: "an erasure is under way",
			script: func(a *archive, _ *change.Table) Cut {
				a.catalog.Erasures = []manifests.Erasure{{Tables: map[int64]manifests.ErasedTable{1: {}}}}
				return a.end()
			},
		},
		{
			name: "a rule keeps the changes from adding up", fromSeq: 2, stale: "its key is redacted",
			script: func(a *archive, table *change.Table) Cut {
				masked := *table
				masked.Incomplete = "its key is redacted"
				a.alter(masked, change.Marker{})
				return a.end()
			},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			a := newArchive()
			table := a.table(t, test.script(a, a.create(items())))
			part := table.Parts[0]
			require.Equal(t, test.stale, table.Stale())
			require.Equal(t, test.fromSeq, part.Base.FromSeq)
			require.Len(t, part.Base.Chunks, test.chunks)
			require.Equal(t, test.pending, part.CopyPending)
		})
	}
}

func TestWhichTablesExistAtACut(t *testing.T) {
	a := newArchive()
	table := a.alter(items(), change.Marker{})
	a.mark(change.Schema, table, change.Marker{Gone: change.Dropped})
	late := items()
	late.ID = 2
	a.alter(late, change.Marker{What: "create table", Empty: true, SinceLSN: 20})

	require.Empty(t, Plan(a.catalog, Cut{Seq: 0, Moment: moment.Moment{LSN: 5}}))
	uncopied := a.table(t, Cut{Seq: 1, Moment: moment.Moment{LSN: 10}})
	require.Equal(t, "it has not been copied yet", uncopied.Stale())
	require.Empty(t, Plan(a.catalog, Cut{Seq: 2, Moment: moment.Moment{LSN: 20}}))

	maybe := a.table(t, Cut{Seq: 2, Moment: moment.Moment{LSN: 25}})
	require.Equal(t, late.ID, maybe.ID)
	require.Equal(t, "create table, perhaps before that moment", maybe.Stale())
}

func TestPartitionsAreShownAsTheirRoot(t *testing.T) {
	a := newArchive()
	root := a.create(partitioned())
	a.create(partitionOf(*root, 2))
	detached := a.create(partitionOf(*root, 3))
	bothAttached := a.end()
	a.mark(change.Schema, detached, change.Marker{Gone: change.Left, Detached: true})
	oneDetached := a.end()
	renamed := partitionOf(*root, 3)
	renamed.Columns[1].Name = "title"
	a.alter(renamed, change.Marker{Stale: "attached"})

	table := a.table(t, bothAttached)
	require.Equal(t, root.Name, table.Name)
	require.Len(t, table.Parts, 2)

	table = a.table(t, oneDetached)
	require.Len(t, table.Parts, 1)
	require.Len(t, table.Departed, 1)
	require.Equal(t, detached.ID, table.Departed[0].ID)

	table = a.table(t, a.end())
	require.Empty(t, table.Departed)
	require.Equal(t, "attached", table.Stale(), "one stale partition makes the table stale")
	require.Equal(t, root.ID, table.ID)
	require.Equal(t, "title", table.Columns[1].Name, "a partition may be first to show a change of its root")
}

func TestAnErasureOfLiveRowsCountsUntilTheNextCopy(t *testing.T) {
	a := newArchive()
	table := a.create(items())
	a.commit(insert(table, "1|a|x"))
	a.catalog.Erasures = []manifests.Erasure{{Seq: 2, Removed: 1, Tables: map[int64]manifests.ErasedTable{1: {Live: 1}}}}
	lacking := func() change.Row { return row("1|b|?") }

	part := a.table(t, a.end()).Parts[0]
	require.Empty(t, part.Stale)
	require.True(t, part.Lenient(&Window{}))
	require.True(t, part.IsErasedRemnant(lacking))
	require.False(t, part.IsErasedRemnant(func() change.Row { return row("1|b|y") }))

	a.chunk(table, change.Marker{})
	part = a.table(t, a.end()).Parts[0]
	require.False(t, part.Lenient(&Window{}))
	require.False(t, part.IsErasedRemnant(lacking))
}

func TestRetentionCutOffs(t *testing.T) {
	a := newArchive()
	schema := items()
	schema.RetentionMillis = 100_000
	table := a.create(schema)
	a.commit(insert(table, "1|a|x"))
	a.chunk(table, change.Marker{}, "1|a|x") // seqs 3 to 5
	a.chunk(table, change.Marker{}, "1|a|x") // seqs 6 to 8
	a.mark(change.Schema, table, change.Marker{Gone: change.Dropped})

	cutoff := func(fromSeq, markerSeq int64) manifests.RetentionCutoffs {
		return manifests.RetentionCutoffs{1: {1: {SinceSeq: 1, FromSeq: fromSeq, CopyID: fromSeq, Time: second(markerSeq), LSN: 10 * markerSeq}}}
	}
	require.Empty(t, AllowedCutoffs(a.catalog, second(104)), "no copy was complete 100 seconds ago")
	require.Equal(t, cutoff(3, 5), AllowedCutoffs(a.catalog, second(105)))
	require.Equal(t, cutoff(3, 5), AllowedCutoffs(a.catalog, second(107)))
	require.Equal(t, cutoff(6, 8), AllowedCutoffs(a.catalog, second(108)))
	require.Equal(t, cutoff(9, 9), AllowedCutoffs(a.catalog, second(109)), "a dropped table expires whole")

	a.catalog.RetentionCutoffs = cutoff(6, 8)
	require.Empty(t, AllowedCutoffs(a.catalog, second(108)), "the catalog has that one already")
	table.RetentionMillis = 0
	require.Empty(t, AllowedCutoffs(a.catalog, second(1000)))
}

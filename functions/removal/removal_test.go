package removal

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/manifests"
)

const (
	tableID = 7
	otherID = 8
)

// erasingCatalog returns an archive and its catalog, in which manifest 5 has begun to erase seqs 10, 11 and 20.
func erasingCatalog(t *testing.T) (*storetest.Memory, *manifests.Catalog) {
	archive := storetest.NewMemory()
	sent := &request.Erase{
		Batch:  3,
		Seq:    30,
		Tables: map[int64]request.ErasedTable{tableID: {Rows: 2, Live: 1, Seqs: request.NewSeqs([]int64{10, 11, 20})}},
	}
	require.NoError(t, sent.Send(t.Context(), archive))
	asked, err := request.ReadErase(t.Context(), archive, sent.ID)
	require.NoError(t, err)

	catalog := manifests.NewCatalog()
	catalog.Erasures = []manifests.Erasure{*NewErasure(asked, 5)}
	return archive, catalog
}

func erasureFilter(t *testing.T) Filter {
	archive, catalog := erasingCatalog(t)
	filter, err := Read(t.Context(), archive, catalog)
	require.NoError(t, err)
	return filter
}

// retentionFilter returns the filter after manifest 5 has cut the table's history off at a copy with the id 20,
// whose snapshot reflects the changes before seq 18.
func retentionFilter(t *testing.T) Filter {
	catalog := manifests.NewCatalog()
	catalog.RetentionCutoffs.Set(tableID, tableID, manifests.RetentionCutoff{SinceSeq: 4, FromSeq: 18, CopyID: 20, Manifest: 5})
	filter, err := Read(t.Context(), storetest.NewMemory(), catalog)
	require.NoError(t, err)

	// The filter must not see this.
	catalog.RetentionCutoffs.Set(tableID, tableID, manifests.RetentionCutoff{FromSeq: 1000, CopyID: 1000, Manifest: 6})
	return filter
}

func historyFile(table, manifest, firstSeq, lastSeq int64) manifests.File {
	return manifests.File{
		Key:    manifests.FileKey(&manifests.Table{ID: table}, manifest, store.Hash(nil)),
		Table:  table,
		Extent: manifests.Extent{FirstSeq: firstSeq, LastSeq: lastSeq},
	}
}

func TestLeavesOut(t *testing.T) {
	erasure := erasureFilter(t)
	retention := retentionFilter(t)
	table := &change.Table{ID: tableID}
	other := &change.Table{ID: otherID}
	tests := []struct {
		name   string
		filter Filter
		change change.Change
		want   bool
	}{
		{name: "a requested change", filter: erasure, change: change.Change{Op: change.Update, Table: table, Seq: 11}, want: true},
		{name: "a change between requested ones", filter: erasure, change: change.Change{Op: change.Update, Table: table, Seq: 12}},
		{name: "a requested seq of another table", filter: erasure, change: change.Change{Op: change.Update, Table: other, Seq: 11}},
		{name: "a requested truncate", filter: erasure, change: change.Change{Op: change.Truncate, Table: table, Seq: 11}},
		{name: "a requested marker", filter: erasure, change: change.Change{Op: change.Schema, Table: table, Seq: 11}},
		{name: "just before the cut-off", filter: retention, change: change.Change{Op: change.Insert, Table: table, Seq: 17}, want: true},
		{name: "at the cut-off", filter: retention, change: change.Change{Op: change.Insert, Table: table, Seq: 18}},
		{name: "an old truncate", filter: retention, change: change.Change{Op: change.Truncate, Table: table, Seq: 17}, want: true},
		{name: "an old marker", filter: retention, change: change.Change{Op: change.Schema, Table: table, Seq: 17}},
		{name: "an old change of another table", filter: retention, change: change.Change{Op: change.Insert, Table: other, Seq: 17}},
		{name: "a late row of an earlier copy", filter: retention, change: change.Change{Op: change.Copied, Table: table, Seq: 19, CopyID: 9}, want: true},
		{name: "a row of the copy at the cut-off", filter: retention, change: change.Change{Op: change.Copied, Table: table, Seq: 21, CopyID: 20}},
	}
	for _, test := range tests {
		require.Equal(t, test.want, test.filter.LeavesOut(&test.change), test.name)
	}
}

func TestNeedsRewrite(t *testing.T) {
	erasure := erasureFilter(t)
	retention := retentionFilter(t)
	tests := []struct {
		name   string
		filter Filter
		file   manifests.File
		want   bool
	}{
		{name: "ends with a requested seq", filter: erasure, file: historyFile(tableID, 2, 1, 10), want: true},
		{name: "written as the erasure began", filter: erasure, file: historyFile(tableID, 5, 1, 30), want: true},
		{name: "rewritten since the erasure began", filter: erasure, file: historyFile(tableID, 6, 1, 30)},
		{name: "between the requested seqs", filter: erasure, file: historyFile(tableID, 2, 12, 19)},
		{name: "of another table", filter: erasure, file: historyFile(otherID, 2, 1, 30)},
		{name: "spans the cut-off", filter: retention, file: historyFile(tableID, 5, 5, 30), want: true},
		{name: "may have rows of an earlier copy", filter: retention, file: historyFile(tableID, 2, 19, 30), want: true},
		{name: "after the cut-off", filter: retention, file: historyFile(tableID, 2, 20, 30)},
		{name: "from before the partition's history", filter: retention, file: historyFile(tableID, 2, 1, 4)},
		{name: "rewritten since the cut-off moved", filter: retention, file: historyFile(tableID, 6, 5, 30)},
	}
	for _, test := range tests {
		require.Equal(t, test.want, test.filter.NeedsRewrite(test.file), test.name)
	}
}

func TestHistoryIsErased(t *testing.T) {
	filter := erasureFilter(t)
	catalog := manifests.NewCatalog()
	catalog.Files[tableID] = []manifests.File{historyFile(tableID, 6, 1, 15), historyFile(tableID, 2, 16, 30)}
	require.False(t, filter.HistoryIsErased(catalog))

	catalog.Files[tableID][1] = historyFile(tableID, 7, 16, 30)
	require.True(t, filter.HistoryIsErased(catalog))
}

func TestNewErasureHasOnlyCounts(t *testing.T) {
	_, catalog := erasingCatalog(t)
	require.Equal(t, map[int64]manifests.ErasedTable{tableID: {Rows: 2, Live: 1, Changes: 3}}, catalog.Erasures[0].Tables)
}

func TestReadNeedsTheUnchangedRequestUntilHistoryIsErased(t *testing.T) {
	archive, catalog := erasingCatalog(t)
	key := request.EraseKey(catalog.Erasures[0].ID)

	archive.Put(key, []byte(`{"format": 1, "seq": 30, "tables": {"7": {"seqs": [[1, 30]]}}}`))
	_, err := Read(t.Context(), archive, catalog)
	require.ErrorIs(t, err, store.ErrAltered)

	require.NoError(t, archive.Delete(t.Context(), key))
	_, err = Read(t.Context(), archive, catalog)
	require.ErrorIs(t, err, store.ErrNotFound)

	catalog.Erasures[0].Removed = 6
	_, err = Read(t.Context(), archive, catalog)
	require.NoError(t, err)
}

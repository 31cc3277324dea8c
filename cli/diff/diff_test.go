package diff

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/compact"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/streamer"
)

// fakeSource is a database with one table, users(id, name), and also its own snapshot.
type fakeSource struct {
	id    string
	table change.Table
	rows  []change.Row
	// lsn and sinceLSN bound the snapshot's visibility window.
	lsn       int64
	sinceLSN  int64
	snapshots int
}

func (s *fakeSource) Identify(context.Context) (change.Identity, error) {
	return change.Identity{Kind: string(change.Postgres), ID: s.id, Name: "shop"}, nil
}

func (s *fakeSource) Snapshot(context.Context) (streamer.Snapshot, error) {
	s.snapshots++
	return s, nil
}

func (s *fakeSource) LSN() int64              { return s.lsn }
func (s *fakeSource) SinceLSN() int64         { return s.sinceLSN }
func (s *fakeSource) Tables() []*change.Table { return []*change.Table{&s.table} }
func (s *fakeSource) Close()                  {}

func (s *fakeSource) Reached(context.Context, streamer.Position) (bool, error) { return true, nil }

func (s *fakeSource) Read(_ context.Context, _ *change.Table, _ float64, visit func(change.Row) error) error {
	for _, row := range s.rows {
		if err := visit(row); err != nil {
			return err
		}
	}
	return nil
}

// newSource returns a source with rows given as "id name", whose snapshot comes after bob's insert and before cy's.
func newSource(rows ...string) *fakeSource {
	source := &fakeSource{id: "test-source", table: batchtest.Table(0, "users", "name"), lsn: 350, sinceLSN: 350}
	for _, row := range rows {
		source.rows = append(source.rows, batchtest.Row(strings.Fields(row)...))
	}
	return source
}

// newArchive returns an archive with the inserts of ann, bob and cy, at the LSNs 200, 300 and 400.
func newArchive(t *testing.T) store.Store {
	archive := storetest.NewMemory()
	stream := batchtest.New(t, archive)
	users := stream.Create(batchtest.Table(7, "users", "name"))
	stream.Commit(batchtest.Insert(users, batchtest.Row("1", "ann")))
	stream.Commit(batchtest.Insert(users, batchtest.Row("2", "bob")))
	stream.Commit(batchtest.Insert(users, batchtest.Row("3", "cy")))
	stream.Cut()
	_, err := compact.New(archive, compact.Options{}).Run(t.Context())
	require.NoError(t, err)
	return archive
}

func TestRunFindsDifferencesAtTheSnapshot(t *testing.T) {
	bobUncertain := newSource("1 ann")
	bobUncertain.sinceLSN = 250
	tests := []struct {
		name   string
		source *fakeSource
		share  float64
		want   []string
	}{
		{name: "equal", source: newSource("1 ann", "2 bob"), share: 1},
		{name: "one of each", source: newSource("1 anna", "4 di"), share: 1, want: []string{"different 1", "extra 2", "missing 4"}},
		{name: "a sample shows no extra rows", source: newSource("1 anna"), share: 0.5, want: []string{"different 1"}},
		{name: "a change in the visibility window", source: bobUncertain, share: 1},
	}
	archive := newArchive(t)
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			result, err := Run(t.Context(), test.source, archive, Options{Share: test.share, Keys: &mask.Keyring{}})
			require.NoError(t, err)
			var found []string
			for _, difference := range result.Tables[0].Keys {
				found = append(found, difference.How+" "+difference.Key["id"])
			}
			require.ElementsMatch(t, test.want, found)
			require.Equal(t, len(test.want) == 0, result.Equal)

			var repairKeys []request.Key
			for _, repair := range result.Repairs() {
				repairKeys = append(repairKeys, repair.Keys...)
			}
			require.Len(t, repairKeys, len(test.want))
		})
	}
}

func TestTooManyDifferencesAreRepairedByAWholeCopy(t *testing.T) {
	source := newSource("1 ann", "2 bob", "3 cy")
	for i := range request.MaxKeys + 1 {
		source.rows = append(source.rows, batchtest.Row(strconv.Itoa(100+i), "new"))
	}
	result, err := AtEnd(t.Context(), source, newArchive(t), &mask.Keyring{})
	require.NoError(t, err)
	require.EqualValues(t, request.MaxKeys+1, result.Tables[0].Missing)
	require.Len(t, result.Tables[0].Keys, request.MaxKeys)
	require.Equal(t, []request.Copy{{Table: 7, Differs: true, KeyColumns: []int32{1}}}, result.Repairs())
}

func TestATableWithOtherColumnsGetsFurtherSnapshots(t *testing.T) {
	source := newSource()
	source.table = batchtest.Table(0, "users", "name", "email")
	result, err := Run(t.Context(), source, newArchive(t), Options{Share: 1, Keys: &mask.Keyring{}})
	require.NoError(t, err)
	require.False(t, result.Equal)
	require.Contains(t, result.Tables[0].Problem, "its columns")
	require.Empty(t, result.Repairs())
	require.Equal(t, maxSnapshots, source.snapshots)
}

func TestRunRefusesMistakes(t *testing.T) {
	archive := newArchive(t)
	_, err := Run(t.Context(), newSource(), storetest.NewMemory(), Options{})
	require.ErrorContains(t, err, "the archive is empty")

	_, err = Run(t.Context(), &fakeSource{id: "another"}, archive, Options{})
	require.ErrorContains(t, err, "correct --source or --archive")

	patterns, err := tablefilter.Parse([]string{"orders"})
	require.NoError(t, err)
	_, err = Run(t.Context(), newSource(), archive, Options{Tables: patterns})
	require.ErrorContains(t, err, "no captured table matches")
}

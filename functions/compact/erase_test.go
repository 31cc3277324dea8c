package compact

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/request/legalhold"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/warehouse/filename"
)

// requestErasure writes batch 2 with three users, and asks for the erasure of the second, bob.
func (f *fixture) requestErasure() *request.Erase {
	f.insert("ann", "bob", "cy")
	bobsSeq := f.source.Seq() - 1
	asked := &request.Erase{
		Batch:  2,
		Seq:    f.source.Seq(),
		Tables: map[int64]request.ErasedTable{usersID: {Rows: 1, Seqs: request.NewSeqs([]int64{bobsSeq})}},
	}
	require.NoError(f.t, asked.Send(f.t.Context(), f.archive))
	return asked
}

func TestErasureFinishesOnlyWhenNoObjectHasTheValues(t *testing.T) {
	f := newFixture(t)
	asked := f.requestErasure()
	loaded := manifests.WarehouseFolder + "public/users/data/" + filename.New(usersID, 1, ".parquet")
	f.archive.Put(loaded, nil)

	require.Equal(t, "the streamer's next batch", f.compact().ErasureWaitsFor)
	require.Equal(t, []string{"ann", "cy"}, f.names())

	f.source.Cut()
	require.Equal(t, "load to replace "+loaded, f.compact().ErasureWaitsFor)

	require.NoError(t, f.archive.Delete(t.Context(), loaded))
	require.Contains(t, f.compact().ErasureWaitsFor, "the old history files")
	require.Equal(t, []int64{1, 2, 3}, f.storedBatches(), "nothing is deleted without a seal")

	f.seal()
	require.Empty(t, f.compact().ErasureWaitsFor)
	require.NotZero(t, f.catalog().Erasure(asked.ID).Finished)
	require.Equal(t, []int64{3}, f.storedBatches())
	require.Len(t, f.storedFiles(), 1)
	require.NotEmpty(t, f.archive.Keys(request.Root), "the request stays until the end is sealed")

	f.seal()
	f.compact()
	require.Empty(t, f.archive.Keys(request.Root))
	require.Equal(t, []string{"ann", "cy"}, f.names())
}

func TestALegalHoldKeepsAnErasureFromBeginning(t *testing.T) {
	f := newFixture(t)
	f.requestErasure()
	require.NoError(t, legalhold.Place(t.Context(), f.archive, "lawsuit", []int64{usersID}))
	require.Equal(t, "the release of legal hold lawsuit", f.compact().ErasureWaitsFor)
	require.Equal(t, []string{"ann", "bob", "cy"}, f.names())

	require.NoError(t, legalhold.Release(t.Context(), f.archive, "lawsuit"))
	f.compact()
	require.Equal(t, []string{"ann", "cy"}, f.names())
}

func TestAnUnreadableRequestDoesNotHoldUpBatches(t *testing.T) {
	f := newFixture(t)
	asked := f.requestErasure()
	f.archive.Put(request.EraseKey(asked.ID), []byte("not JSON"))
	require.Equal(t, "its request to be readable", f.compact().ErasureWaitsFor)
	require.Equal(t, []string{"ann", "bob", "cy"}, f.names())
}

func TestRetention(t *testing.T) {
	// The table gets a row about an hour ago, then a copy, and then another row.
	tests := []struct {
		name      string
		retention time.Duration
		legalHold bool
		want      []string
	}{
		{name: "no retention", want: []string{"before", "copied", "after"}},
		{name: "the copy is younger than the retention", retention: 2 * time.Hour, want: []string{"before", "copied", "after"}},
		{name: "the copy is older than the retention", retention: time.Minute, want: []string{"copied", "after"}},
		{name: "under a legal hold", retention: time.Minute, legalHold: true, want: []string{"before", "copied", "after"}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			f := newFixture(t)
			table := *f.users
			table.RetentionMillis = test.retention.Milliseconds()
			f.users = f.source.Alter(table, change.Marker{What: "set the retention"})
			f.insert("before")
			f.source.Copy(f.users, batchtest.Row("3", "copied"))
			f.insert("after")
			if test.legalHold {
				require.NoError(t, legalhold.Place(t.Context(), f.archive, "lawsuit", nil))
			}

			// The first run records the copy, from which the second works out the cut-off.
			f.compact()
			f.compact()
			f.seal()
			require.Equal(t, test.want, f.names())
		})
	}
}

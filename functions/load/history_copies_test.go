package load

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/warehouse"
)

// newAmountsFixture has a table with a numeric, and the given values in a history file each.
func newAmountsFixture(t *testing.T, amounts ...string) *fixture {
	f := newFixture(t)
	table := batchtest.Table(usersID, "users", "amount")
	table.Columns[1].Type = change.Type{Kind: change.Decimal}
	f.users = f.source.Alter(table, change.Marker{Empty: true})
	for i, amount := range amounts {
		f.commit(f.insert(strings.Repeat("1", i+1), amount))
	}
	return f
}

func TestAMovedHistoryIsCopiedInStepsAndOnce(t *testing.T) {
	f := newAmountsFixture(t, "1", "0.0000000000004")
	loader := f.loader(f.archive)
	loader.options.StepDuration = -time.Second
	result, err := loader.RunOneStep(t.Context())
	require.NoError(t, err)
	require.False(t, result.CaughtUp)
	require.Zero(t, f.historyRows())

	f.load()
	copies, _ := f.published(warehouse.History)
	require.Len(t, copies, 2)
	for _, file := range copies {
		require.True(t, strings.HasPrefix(file.Key, manifests.WarehouseFolder), file.Key)
	}
	require.Zero(t, f.load().Commits)
}

func TestFilesWithNoNeedsOnRecordMoveAlike(t *testing.T) {
	// The first value fits, but leaves room for only 14 digits behind the point.
	f := newAmountsFixture(t, strings.Repeat("9", 24), "0.0000000000004")
	view, err := history.OpenView(t.Context(), f.archive)
	require.NoError(t, err)
	want := parquet.Moves{104: {Type: change.Type{Kind: change.Decimal, Precision: 38, Scale: 14}}}

	for range 2 {
		moves, err := new(history.Gauge).Moves(t.Context(), view, usersID)
		require.NoError(t, err)
		require.Equal(t, want, moves)
		for i := range view.Files[usersID] {
			view.Files[usersID][i].Needs = nil
		}
	}
}

package mirror

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

// newTable returns a mirror of the columns id and parent, with an index of the second.
func newTable(t *testing.T, apply change.Apply) *Table {
	store, err := Open()
	require.NoError(t, err)
	t.Cleanup(store.Close)
	schema := batchtest.Table(1, "items", "parent")
	schema.Apply = apply
	return store.NewTable(&schema, []Index{func(row change.Row) []byte { return row[1].Text }})
}

func countOf(t *testing.T, table *Table, parent string) (count int64) {
	require.NoError(t, table.Each(0, []byte(parent), func(row Row) error {
		count += row.Count
		return nil
	}))
	return count
}

func TestTheIndexFollowsChanges(t *testing.T) {
	for apply, want := range map[change.Apply]int64{change.Keyed: 0, change.Multiset: 1} {
		table := newTable(t, apply)
		for _, c := range []change.Change{
			{After: batchtest.Row("1", "a")},
			{After: batchtest.Row("1", "a")},
			{Before: batchtest.Row("1", "a"), After: batchtest.Row("1", "b")},
			{Before: batchtest.Row("1", "b"), After: batchtest.Row("1", "b")},
			{Before: batchtest.Row("7", "b")},
		} {
			require.NoError(t, table.Apply(&c))
		}
		require.Equal(t, want, countOf(t, table, "a"), apply)
		require.EqualValues(t, 1, countOf(t, table, "b"), apply)

		require.NoError(t, table.Apply(&change.Change{Op: change.Truncate}))
		require.Zero(t, countOf(t, table, "b"), apply)
	}
}

func TestEachSkipsRowsThatTheVisitorHasMoved(t *testing.T) {
	table := newTable(t, change.Keyed)
	const rows = 2*pageRows + 1
	for id := range rows {
		require.NoError(t, table.Apply(&change.Change{After: batchtest.Row(strconv.Itoa(id), "a")}))
	}
	visited := 0
	require.NoError(t, table.Each(0, []byte("a"), func(Row) error {
		visited++
		return table.Apply(&change.Change{After: batchtest.Row("1", "b")})
	}))
	require.Equal(t, rows-1, visited)
}

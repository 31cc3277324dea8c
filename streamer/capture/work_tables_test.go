package capture

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func TestWhichTablesAreWorkTables(t *testing.T) {
	named := func(name string) change.Name { return change.Name{Schema: orders.Schema, Name: name} }
	withTables(t, []Layout{layoutOf(orders, "id"), layoutOf(named("_orders_del"), "id")}, func(s *Session) {
		skips := func(name string) bool {
			skipped, err := s.SkipsWorkTable(t.Context(), named(name))
			require.NoError(t, err)
			return skipped
		}
		require.False(t, skips("_items_new"), "there is no table items")
		require.False(t, skips("_orders_del"), "the archive has it already")

		s.Create(named("_orders_new"), "")
		require.True(t, skips("_orders_new"))
		s.Begin(Transaction{LSN: s.lsn + 1, Time: 5})
		require.NoError(t, s.Rename(orders, named("_orders_old"), true, ""))
		require.NoError(t, s.Rename(named("_orders_new"), orders, true, ""))
		s.Commit()
		require.Nil(t, s.Table(named("_orders_old")))
		require.True(t, skips("_orders_old"))
		require.False(t, skips("orders"))

		rebuilt, err := s.Describe(t.Context(), layoutOf(orders, "id", "note"))
		require.NoError(t, err)
		require.True(t, rebuilt.NeedsCopy)
	})
}

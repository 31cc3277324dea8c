package postgres

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func TestAnOldTriggersReportKeepsTheForeignKeys(t *testing.T) {
	changes := withSession(t, "", func(s *session) {
		createOrders(t, s)
		polled := ordersFacts()
		polled.ForeignKeys = []foreignKeyFacts{
			{Columns: []int32{2}, Parent: ordersOID, ParentColumns: []int32{1}, OnDelete: "c", OnUpdate: "a"},
		}
		require.NoError(t, s.tracker.applyPoll(&poll{catalog: catalogAt(2, polled)}))
		reportOf(t, s, 2, ordersFacts(), lockedTable{})

		want := change.ForeignKey{Columns: []int32{2}, ParentID: 1, ParentColumns: []int32{1}, OnDelete: change.Cascade}
		require.Equal(t, []change.ForeignKey{want}, s.tracker.entries[ordersOID].Table.ForeignKeys)
		require.Empty(t, s.tracker.tablesToCopy())
	})
	require.Len(t, changes, 2)
	require.Equal(t, "record foreign keys", changes[1].Marker.What)
}

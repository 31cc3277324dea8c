package mysql

import (
	"testing"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/require"
)

func TestEventsThatHideTheirRowsMayChangeTables(t *testing.T) {
	mayChange := func(kind replication.EventType, content replication.Event) bool {
		e := &event{Header: &replication.EventHeader{EventType: kind}, Event: content}
		return database{}.mayChangeTables(t.Context(), e)
	}
	require.True(t, mayChange(replication.EXECUTE_LOAD_QUERY_EVENT, &replication.ExecuteLoadQueryEvent{}))
	require.True(t, mayChange(replication.INCIDENT_EVENT, &replication.GenericEvent{}))
	require.False(t, mayChange(replication.XID_EVENT, &replication.XIDEvent{}))
}

package mysql

import (
	"testing"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/require"
)

// The flags are as MySQL 8.4 and 9.6 write them.
func TestWhichEventsHideCascades(t *testing.T) {
	f := testFollower(t, position{})
	for flags, want := range map[uint16]bool{0x00: true, 0x01: true, 0x03: false, 0x11: false, 0x12: false} {
		e := &replication.RowsEvent{Flags: flags}
		require.Equal(t, want, mayCascade(e) && !f.logsCascades(e), "%#x", flags)
	}
}

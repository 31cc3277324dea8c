package postgres

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPollDescribesOnlyWhatMayHaveChanged(t *testing.T) {
	last := &catalogMemory{
		fingerprints: map[uint32]int64{sharedRows: 1, 10: 1, 11: 1, 12: 1, 13: 1},
		dependent:    []*tableFacts{{OID: 12}, {OID: 13}},
	}
	// Table 11 has changed, 13 is dropped and 14 is new.
	today := map[uint32]int64{sharedRows: 1, 10: 1, 11: 2, 12: 1, 14: 1}
	require.Equal(t, []uint32{11, 12, 14}, last.changedIn(today))

	today[sharedRows] = 2
	require.Nil(t, last.changedIn(today), "a type or a schema may concern any table")
	require.Nil(t, (*catalogMemory)(nil).changedIn(today))
}

func TestAChangedRootOrBranchAffectsItsPartitions(t *testing.T) {
	plain := &sourceCatalog{Tables: []*tableFacts{{OID: 10}}, LeftOut: []uint32{11}}
	require.False(t, mayAffectOthers([]uint32{10, 11}, plain))
	require.True(t, mayAffectOthers([]uint32{10, 11, 12}, plain))
	require.True(t, mayAffectOthers([]uint32{10}, &sourceCatalog{Tables: []*tableFacts{{Partitioned: true}}}))
}

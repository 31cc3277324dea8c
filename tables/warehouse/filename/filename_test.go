package filename

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/manifests"
)

func TestParseReadsWhatNewWrites(t *testing.T) {
	before := time.Now().Truncate(time.Microsecond)
	origin, ours := Parse("warehouse/public/users/data/" + New(7, 42, ".parquet"))
	require.True(t, ours)
	require.EqualValues(t, 7, origin.Table)
	require.EqualValues(t, 42, origin.Manifest)
	require.False(t, origin.Written.Before(before))

	for _, foreign := range []string{"", "v1.metadata.json", "waltrail-notes.txt", New(7, 42, "") + "/other.parquet"} {
		_, ours := Parse(foreign)
		require.False(t, ours, foreign)
	}
}

func TestMayHoldErased(t *testing.T) {
	erasure := manifests.Erasure{Tables: map[int64]manifests.ErasedTable{7: {}}, Begun: 3, Removed: 5}
	catalog := &manifests.Catalog{Erasures: []manifests.Erasure{erasure}}
	require.True(t, MayHoldErased(catalog, New(7, 4, ".avro")), "made before the changes left history")
	require.False(t, MayHoldErased(catalog, New(7, 5, ".avro")), "made after that")
	require.False(t, MayHoldErased(catalog, New(8, 4, ".avro")), "of another table")
}

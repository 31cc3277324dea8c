package change

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWorkTableNames(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 62)
	for _, test := range []struct {
		work, original string
		want           bool
	}{
		{"_orders_new", "orders", true},
		{"___orders_old", "orders", true},
		{"__orders_new", "_orders", true},
		{"_orders_gho", "orders", true},
		{"_orders_ghc", "orders", true},
		{"_orders_20260304050607_del", "orders", true},
		{"_" + long + "_", long, true},
		{"_" + long[:59] + "_gho", long, true},
		{"orders_new", "orders", false},
		{"_orders_newer", "orders", false},
		{"_orders_new", "orders_2", false},
		{"_orders_new", "_orders", false},
		{"_" + long + "y", long, false},
	} {
		work := Name{Schema: "shop", Name: test.work}
		got := IsWorkTableName(work) && IsWorkTableOf(work, Name{Schema: "shop", Name: test.original})
		require.Equal(t, test.want, got, test.work)
		require.False(t, IsWorkTableOf(work, Name{Schema: "other", Name: test.original}), test.work)
	}
}

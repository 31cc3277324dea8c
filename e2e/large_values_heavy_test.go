//go:build heavy

package e2e

import "testing"

// The memory that the module gives by default.
const (
	moduleStreamerMiB = 512
	moduleFunctionMiB = 1769
)

func TestHeavyLargestValuesInTheModulesMemory(t *testing.T) {
	checkLargestValues(t, newSite(t, "max_wal_size=8GB"), moduleStreamerMiB, moduleFunctionMiB, 32, 4)
}

func TestHeavyValuesAndMessagesFarOverTheLimit(t *testing.T) {
	checkExcess(t, newSite(t, "default_toast_compression=lz4"), moduleStreamerMiB, 32, 600)
}

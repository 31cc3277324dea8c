//go:build heavy

package e2e

import "testing"

// The memory that the module gives by default.
const (
	moduleStreamerMiB = 512
	moduleFunctionMiB = 1769
)

func TestHeavyLargestValuesInTheModulesMemory(t *testing.T) {
	s := newSite(t, "max_wal_size=8GB")
	// Four tables are more than a step can work on at once with such values.
	sum := streamLargestValues(t, s, moduleStreamerMiB, 32, 4)
	together := s.clone(t)
	checkFunctionsCope(t, s, moduleFunctionMiB, sum)
	// The command run has every step in one process, and takes four times the memory for the same limit.
	together.capped(4*moduleStreamerMiB).runToPeak(0, "run", "--once", "--exclude", "aside.*")
}

func TestHeavyValuesAndMessagesFarOverTheLimit(t *testing.T) {
	checkExcess(t, newSite(t, "default_toast_compression=lz4"), moduleStreamerMiB, 32, 600)
}

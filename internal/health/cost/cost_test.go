package cost

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// uneven spreads changes of 300 bytes over tables as real databases do: the nth has 1/n² as many as the first.
func uneven(tables int, bytes, changesADay float64) (w Workload) {
	var sum float64
	for n := 1; n <= tables; n++ {
		sum += 1 / float64(n*n)
	}
	for n := 1; n <= tables; n++ {
		w.Add(bytes/float64(tables), changesADay/float64(n*n)/sum, 300)
	}
	return w
}

func TestTheDocumentedBills(t *testing.T) {
	page, err := os.ReadFile("../../../docs/deployment.md")
	require.NoError(t, err)
	idle := uneven(20, 1e9, 0)
	require.Less(t, Monthly(idle).Total, 15.0)

	const format = "| %.2f | %.2f | %.2f | %.2f | **%.2f** |"
	for _, w := range []Workload{idle, uneven(20, 1e9, 1e4), uneven(100, 100e9, 5e6), uneven(500, 2e12, 200e6)} {
		b := Monthly(w)
		row := fmt.Sprintf(format, b.Streamer+b.Fixed, b.Requests, b.Functions, b.Storage, b.Total)
		if !strings.Contains(string(page), row) {
			t.Errorf("the row for %s should end %s", w, row)
		}
	}
}

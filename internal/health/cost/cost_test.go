package cost

import (
	"fmt"
	"os"
	"strings"
	"testing"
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
	if err != nil {
		t.Fatal(err)
	}
	idle := uneven(20, 1e9, 0)
	if total := Monthly(idle).Total; total >= 15 {
		t.Errorf("an idle archive costs $%.2f", total)
	}
	for _, w := range []Workload{idle, uneven(20, 1e9, 1e4), uneven(100, 100e9, 5e6), uneven(500, 2e12, 200e6)} {
		b := Monthly(w)
		if row := fmt.Sprintf(
			"| %.2f | %.2f | %.2f | %.2f | **%.2f** |",
			b.Streamer+b.Fixed,
			b.Requests,
			b.Functions,
			b.Storage,
			b.Total,
		); !strings.Contains(
			string(page),
			row,
		) {
			t.Errorf("the row for %s should end %s", w, row)
		}
	}
}

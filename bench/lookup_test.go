//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

// TestLookup has random keys, which no bounds rule out, and a row that changed twice.
func TestLookup(t *testing.T) {
	s := newSite(t)
	productsTable(s)
	a := s.newArchive(true)
	a.run("stream", "--once")
	insertProducts(1000, 10_000)(s)
	s.SQL(t, "UPDATE products SET price_cents = 1 WHERE id = md5('4711')::uuid")
	a.run("stream", "--once")
	a.run("compact")
	a.run("audit")
	a.run("compact", "--keep-merged", "1ms")
	a.run("audit")
	a.run("compact")
	var total float64
	_, _ = fmt.Sscan(a.duck(fmt.Sprintf("SELECT sum(size) FROM read_blob('%s/history/1/*')", a.location)), &total)

	key := s.SQL(t, "SELECT md5('4711')::uuid")
	before := s.served.Load()
	took := a.run("history", "products", key)
	read := float64(s.served.Load() - before)
	if life := testenv.Output(t, a.command("history", "products", key)); !strings.Contains(life, "sku: SKU-4711\n") ||
		!strings.HasSuffix(life, "→ 1") {
		t.Fatalf("the row's life is incomplete:\n%s", life)
	}
	fmt.Printf("\n| History of 10 million changes | `history` of one key reads | Share | Time on S3 + 50 ms |\n|--:|--:|--:|--:|\n| %.0f MB | %.1f MB | %.2f%% | %.1f s |\n",
		total/1e6, read/1e6, 100*read/total, took.seconds)
}

//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

// TestLatency takes the commit times from the server, and the times of durability from the S3 server, on one clock.
func TestLatency(t *testing.T) {
	s := newSite(t)
	productsTable(s)
	a := s.newArchive(true)
	// The first copy must not overlap the inserts.
	a.run("stream", "--once")
	streamer := testenv.Start(t, a.command("stream"))
	testenv.Eventually(t, "it streams", func() bool { return strings.Contains(streamer.Log(), "msg=streaming") })
	insert := filepath.Join(s.home, "insert.sql")
	require.NoError(t, os.WriteFile(insert, []byte(`INSERT INTO products
		VALUES (gen_random_uuid(), 7, 'SKU-7', 'Product ' || md5(random()::text), 1999, 1.5, true, '{"color": "red"}', current_date, now())`), 0o600))
	const length = 60
	pgbench("-n", "-M", "prepared", "-c", "2", "-R", "2000", "-T", fmt.Sprint(length), "-f", insert)(s)
	// The last batch must be cut for its age, as the others were.
	time.Sleep(6 * time.Second)
	streamer.Stop(syscall.SIGTERM)
	var rows int
	_, _ = fmt.Sscan(s.SQL(t, "SELECT count(*) FROM products"), &rows)
	a.checkBatches(rows)

	var stored []string
	s.stored.Range(func(path, at any) bool {
		stored = append(stored, fmt.Sprintf("('s3:/%s', %d)", path, at.(time.Time).UnixMicro()))
		return true
	})
	fmt.Printf("\n| Transactions a second | Commit to durable, median | p99 | Most |\n|--:|--:|--:|--:|\n%s\n",
		a.duck(fmt.Sprintf(`
		SELECT '', count(*) // %d, format('{:.3f} s', median(wait)), format('{:.3f} s', quantile(wait, 0.99)), format('{:.3f} s', max(wait)), ''
		FROM (SELECT (durable - epoch_us(commit_time)) / 1e6 AS wait FROM raw JOIN (VALUES %s) stored(filename, durable) USING (filename) WHERE op = 'c')`,
			length, strings.Join(stored, ", "))))
}

// TestHugeCommit measures what protocol 1 costs: nothing is sent before the commit, and the server spills meanwhile.
func TestHugeCommit(t *testing.T) {
	s := newSite(t)
	productsTable(s)
	a := s.newArchive(false)
	a.run("stream", "--once")
	streamer := testenv.Start(t, a.command("stream", "--flush-interval", "100ms"))
	testenv.Eventually(t, "it streams", func() bool { return strings.Contains(streamer.Log(), "msg=streaming") })
	began := time.Now()
	insertProducts(1, 1_000_000)(s)
	committed := time.Now()
	end := s.SQL(t, "SELECT pg_current_wal_insert_lsn()")
	s.SQL(t, fmt.Sprintf(`DO $$ BEGIN WHILE (SELECT confirmed_flush_lsn < '%s' FROM pg_replication_slots) LOOP PERFORM pg_sleep(0.02); END LOOP; END $$`,
		end))
	lag := time.Since(committed)
	a.checkBatches(1_000_000)
	fmt.Printf(
		"\n| A transaction of 1,000,000 rows took | Commit to durable | The server spilled |\n|--:|--:|--:|\n| %.1f s | %.1f s | %s |\n",
		committed.Sub(began).
			Seconds(),
		lag.Seconds(),
		s.SQL(t, "SELECT pg_size_pretty(spill_bytes) FROM pg_stat_replication_slots"),
	)
}

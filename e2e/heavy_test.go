//go:build heavy

package e2e

import (
	"runtime"
	"syscall"
	"testing"
)

// peakMiB runs waltrail and returns the most memory that it held.
func (s *site) peakMiB(args ...string) int64 {
	s.t.Helper()
	command := s.command(args...)
	if output, err := command.CombinedOutput(); err != nil {
		s.t.Fatalf("waltrail %q: %v\n%s", args, err, output)
	}
	peak := command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10
	if runtime.GOOS == "darwin" {
		peak >>= 10
	}
	s.t.Logf("waltrail %q held at most %d MiB", args, peak)
	return peak
}

func TestHeavyTwoGigabyteTransaction(t *testing.T) {
	s := newSite(t, "max_wal_size=8GB")
	s.sql("CREATE TABLE blob (id int PRIMARY KEY, body text)")
	s.run("stream", "--once")
	s.sql("INSERT INTO blob SELECT g, (SELECT string_agg(md5(g || '.' || i), '') FROM generate_series(1, 32) i) FROM generate_series(1, 2100000) g")
	equal(t, "the streamer stays under 128 MiB", s.peakMiB("stream", "--once") < 128, true)
	s.checkSeq()
	equal(t, "rows, bytes, transactions", s.duck("SELECT count(*), sum(strlen(after['body'])), count(DISTINCT tx_id) FROM raw WHERE op = 'c'"), "2100000|2150400000|1")
}

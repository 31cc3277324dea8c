//go:build integration

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

func isBatchUpload(r *http.Request) bool {
	return r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/batches/")
}

func TestBlockedUploadsHoldTheSlot(t *testing.T) {
	// The first batch is empty and comes before the stream starts, so the second is blocked in a test of its own.
	for _, passed := range []int64{0, 1} {
		t.Run(fmt.Sprintf("after %d batches", passed), func(t *testing.T) {
			s := newSite(t, "wal_sender_timeout=2s")
			var uploads atomic.Int64
			open := make(chan struct{})
			s.onS3(testenv.StartS3(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
				if isBatchUpload(r) && uploads.Add(1) > passed {
					body, _ := io.ReadAll(r.Body)
					r.Body = io.NopCloser(strings.NewReader(string(body)))
					select {
					case <-open:
					case <-r.Context().Done():
					}
				}
				server.ServeHTTP(w, r)
			}))
			s.sql("CREATE TABLE tick (n int PRIMARY KEY)")
			s.run("init")
			start := s.confirmedLSN()
			streamer := s.start("stream", "--flush-interval", "20ms")
			testenv.Eventually(t, "an upload is blocked", func() bool { return uploads.Load() > passed })
			for n := range 50 {
				s.sql(fmt.Sprintf("INSERT INTO tick VALUES (%d)", n))
				time.Sleep(80 * time.Millisecond)
				equal(t, "the slot's position", s.confirmedLSN(), start)
			}
			close(open)
			testenv.Eventually(t, "the slot moves", func() bool { return s.confirmedLSN() != start })
			s.stop(streamer)
			equal(t, "the connection outlived wal_sender_timeout", strings.Count(streamer.Log(), "msg=streaming"), 1)
			s.run("stream", "--once")
			s.checkSeq()
			equal(t, "inserts", s.duck("SELECT count(*) FROM raw WHERE op = 'c'"), "50")
		})
	}
}

func TestWritesToAnotherDatabaseMoveTheSlot(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE tick (n int PRIMARY KEY)")
	s.run("stream", "--once")
	streamer := s.startStreaming("stream", "--flush-interval", "50ms")
	end, err := strconv.ParseInt(
		s.db.NewDatabase(t).
			SQL(t, "CREATE TABLE noise AS SELECT generate_series(1, 50000); SELECT pg_current_wal_lsn() - '0/0'"),
		10,
		64,
	)
	require.NoError(t, err)
	var confirmed int64
	testenv.Eventually(t, "the slot passes those writes", func() bool {
		confirmed, _ = strconv.ParseInt(s.confirmedLSN(), 10, 64)
		return confirmed >= end
	})
	s.stop(streamer)
	equal(
		t,
		"a batch covers the confirmed position",
		s.duck(fmt.Sprintf(`SELECT max(regexp_extract(decode(value), '"end_lsn":(\d+)', 1)::bigint) >= %d
		FROM parquet_kv_metadata('%s/batches/*/*.parquet') WHERE decode(key) = 'waltrail.batch'`, confirmed, s.archive)),
		"true",
	)
}

func TestSlotAdvancesDuringTheSnapshot(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE big AS SELECT g, repeat('x', 100) FROM generate_series(1, 100000) g; CREATE TABLE tick (n int PRIMARY KEY)")
	streamer := s.start("stream", "--flush-interval", "50ms", "--copy-rate", "200KB")
	s.awaitLog(streamer, "msg=copying")
	end := s.sql("INSERT INTO tick VALUES (1); SELECT pg_current_wal_lsn()")
	testenv.Eventually(t, "the slot passes the insert", func() bool {
		return s.sql("SELECT confirmed_flush_lsn >= '"+end+"' FROM pg_replication_slots WHERE NOT temporary") == "t"
	})
	equal(t, "finished copies of big", s.duck("SELECT count(*) FROM raw WHERE op = 'e' AND table_name = 'big'"), "0")

	// The copy would take a minute more. It must give way.
	s.sql("SET lock_timeout = '20s'; ALTER TABLE big ADD note text")
	s.stop(streamer)
	s.run("stream", "--once")
	equal(t, "rows of the finished copy", s.duck(`SELECT count(*), count(DISTINCT after['g']) FROM raw
		WHERE op = 'r' AND copy_id = (SELECT copy_id FROM raw WHERE op = 'e' AND table_name = 'big')`), "100000|100000")
}

func TestAThousandTablesCostNoMorePutsThanOne(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	puts := func(tables int) int64 {
		var count atomic.Int64
		s := siteFor(t, server.NewDatabase(t)).onS3(testenv.StartS3(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if r.Method == http.MethodPut {
				count.Add(1)
			}
			server.ServeHTTP(w, r)
		}))
		s.sql(fmt.Sprintf(
			`SELECT format('CREATE TABLE t%%s (n int PRIMARY KEY)', g) FROM generate_series(0, %d) g \gexec`,
			tables-1,
		))
		s.run("stream", "--once")
		s.sql(fmt.Sprintf(
			`SELECT format('INSERT INTO t%%s VALUES (%%s)', g %% %d, g) FROM generate_series(1, 3000) g \gexec`,
			tables,
		))
		count.Store(0)
		s.run("stream", "--once", "--flush-interval", "1h")
		equal(t, "inserts and their tables",
			s.duck("SELECT count(*), count(DISTINCT table_id) FROM raw WHERE op = 'c'"), fmt.Sprintf("3000|%d", tables))
		return count.Load()
	}
	equal(t, "PUTs for 1,000 tables and for one", puts(1000), puts(1))
}

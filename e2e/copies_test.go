//go:build integration

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

// documents is 20 MB with a key of two columns. Every body is stored out of line, so updates leave it unsent.
const documents = `CREATE TABLE docs (tenant text COLLATE "C", id int, n int DEFAULT 0, body text, PRIMARY KEY (tenant, id));
	ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
	INSERT INTO docs SELECT 't''' || g % 3, g, 0, repeat(md5(g::text), 150) FROM generate_series(1, 4000) g;`

// stir changes rows all over docs, and with moves gives some of them keys far from their old ones.
func (s *site) stir(random *rand.Rand, moves bool) {
	s.t.Helper()
	var script strings.Builder
	for range 5 {
		fmt.Fprintf(&script, `UPDATE docs SET n = n + 1 WHERE id = %d; DELETE FROM docs WHERE id = %d;
			INSERT INTO docs VALUES ('t''%d', %d, 0, repeat('new', 1000)) ON CONFLICT DO NOTHING;`, random.IntN(4000), random.IntN(4000), random.IntN(3), random.IntN(5000))
		if moves {
			fmt.Fprintf(&script, "UPDATE docs SET tenant = '%c%d' WHERE id = %d AND tenant LIKE 't%%' AND id = %[3]d AND (SELECT count(*) FROM docs WHERE id = %[3]d) = 1;",
				"az"[random.IntN(2)], random.Int(), random.IntN(4000))
		}
	}
	s.sql(script.String())
}

func (s *site) copiedRows() (rows int) {
	_, _ = fmt.Sscan(s.duck("SELECT count(*) FROM raw WHERE op = 'r'"), &rows)
	return rows
}

func TestAMigrationDoesNotWaitForACopyOrADiff(t *testing.T) {
	s := newSite(t)
	s.sql(documents)
	const migrate = "SET lock_timeout = '15s'; ALTER TABLE docs ADD %s int; CREATE INDEX CONCURRENTLY ON docs (%[1]s)"
	const reading = `SELECT count(*) > 0 FROM pg_locks WHERE relation = 'docs'::regclass`
	// At this rate one range takes four minutes.
	streamer := s.startStreaming("stream", "--copy-rate", "10KB")
	testenv.Eventually(t, "the copy has its lock", func() bool { return s.sql(reading) == "t" })
	s.sql(fmt.Sprintf(migrate, "a"))
	s.stop(streamer)
	s.checkClean(0)

	streamer = s.startStreaming("stream")
	comparing := s.start("diff", "--copy-rate", "10KB")
	testenv.Eventually(t, "diff has its lock", func() bool { return s.sql(reading) == "t" })
	s.sql(fmt.Sprintf(migrate, "b"))
	comparing.Stop(os.Kill)
	s.stop(streamer)
}

func TestCopyReachesARemoteStreamer(t *testing.T) {
	s := newSite(t).onS3(testenv.StartS3(t, nil))
	s.openShop()
	s.expect(1, args("copy", "orders", "nothing"), `no captured table matches "nothing"`)
	s.expect(0, args("copy", "LOG"), "1 tables")
	s.expect(0, args("status"), "1 requests for copies are waiting")
	streamer := s.startStreaming("stream", "--flush-interval", "50ms")
	s.awaitLog(streamer, "table=public.log_1 rows=2")
	s.run("copy", "public.orders")
	s.awaitLog(streamer, "table=public.orders rows=100")
	s.stop(streamer)
	equal(t, "requests left", len(s.objects("requests/")), 0)
	equal(t, "times that a table was stale for it",
		s.duck("SELECT count(*), count(after['stale']) FROM raw WHERE after['what'] = 'copy requested'"), "2|0")
	s.checkClean(0)
}

// secretly changes rows with no trace in the stream, by tampering with the catalog. No streamer may be running.
func (s *site) secretly(sql string) {
	const swap = "UPDATE pg_publication_rel SET prrelid = (prrelid::int8 # 1073741824)::oid;"
	s.sql(swap + sql + ";" + swap)
	s.run("stream", "--once")
}

func TestDiffOfABusySourceRaisesNoFalseAlarm(t *testing.T) {
	for _, trigger := range args("true", "false") {
		t.Run("trigger="+trigger, func(t *testing.T) {
			s := newSite(t)
			s.env = append(s.env, "WALTRAIL_EVENT_TRIGGER="+trigger)
			s.initPgbench()
			s.run("stream", "--once")
			streamer := s.startStreaming("stream")
			stopPgbench := s.startPgbench()
			for i := range 3 {
				s.sql(fmt.Sprintf("ALTER TABLE pgbench_tellers ADD c%d int DEFAULT %[1]d", i))
				time.Sleep(100 * time.Millisecond)
				s.expect(0, args("diff"), "EQUAL: 4 tables")
			}
			stopPgbench()
			s.stop(streamer)
		})
	}
}

// migrateDuringARead runs a migration once the process reads the table, and waits for the process to end.
func (s *site) migrateDuringARead(process *testenv.Process, table, migration string) {
	s.t.Helper()
	conn := s.db.Connect(s.t)
	testenv.Eventually(s.t, "the table is being read", func() bool {
		var reading bool
		require.NoError(s.t, conn.QueryRow(s.t.Context(), "SELECT count(*) > 0 FROM pg_stat_activity WHERE query LIKE $1 AND pid <> pg_backend_pid()",
			`SELECT %FROM ONLY "public"."`+table+`"%WHERE%`).
			Scan(&reading))
		return reading || !process.Running()
	})
	_, err := conn.Exec(s.t.Context(), migration)
	require.NoError(s.t, err)
	<-process.Done()
}

// betweenRanges gets the lock without queueing for it, so that the reader does not give way.
const betweenRanges = "DO $$ BEGIN LOOP BEGIN LOCK t NOWAIT; RETURN; EXCEPTION WHEN lock_not_available THEN END; END LOOP; END $$;"

func TestACopyNoticesThatItsKeyIsAltered(t *testing.T) {
	for name, migration := range map[string]string{
		"replaced":      "ALTER TABLE t RENAME id TO legacy; ALTER TABLE t ADD id text",
		"new collation": `ALTER TABLE t ALTER id TYPE text COLLATE "und-x-icu"`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			if s.sql(`SELECT count(*) FROM pg_collation WHERE collname = 'und-x-icu'`) == "0" {
				// A server built without ICU may have no other order than that of bytes.
				s.sql(`CREATE COLLATION "und-x-icu" FROM "POSIX"`)
			}
			s.sql(`CREATE TABLE t (id text COLLATE "C" PRIMARY KEY, body text);
				INSERT INTO t SELECT CASE g % 2 WHEN 0 THEN 'Z' ELSE 'a' END || g, repeat(md5(g::text), 45) FROM generate_series(1, 20000) g`)
			s.migrateDuringARead(s.start("stream", "--once", "--copy-workers", "1"), "t", betweenRanges+migration)
			s.checkClean(0)
		})
	}
}

func TestDiffOfATableThatIsAlteredMeanwhile(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t AS SELECT g AS id, 'ok'::mood AS mood, repeat(md5(g::text), 45) AS body FROM generate_series(1, 8000) g; ALTER TABLE t ADD PRIMARY KEY (id)")
	s.run("stream", "--once")
	streamer := s.startStreaming("stream", "--flush-interval", "50ms")
	comparing := s.start("diff", "--copy-rate", "5MB")
	s.migrateDuringARead(comparing, "t", "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'")
	equal(t, "a false alarm in "+comparing.Log(), strings.Contains(comparing.Log(), "different"), false)

	s.awaitLog(streamer, "table copied")
	comparing = s.start("diff", "--copy-rate", "5MB", "--table", "t")
	s.migrateDuringARead(comparing, "t", "ALTER TABLE t RENAME TO u")
	contains(t, comparing.Log(), "NOT EQUAL: 1 of 1", "it was not compared")
}

func TestARequestThatCannotBeDeletedIsTakenOnce(t *testing.T) {
	var refusals atomic.Int64
	s := newSite(t).onS3(testenv.StartS3(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method != http.MethodDelete || !strings.Contains(r.URL.Path, "/requests/") {
			server.ServeHTTP(w, r)
			return
		}
		refusals.Add(1)
		w.WriteHeader(http.StatusForbidden)
	}))
	s.openShop()
	s.run("copy", "orders")
	streamer := s.startStreaming("stream", "--flush-interval", "10ms")
	testenv.Eventually(t, "it has tried again", func() bool { return refusals.Load() > 2 })
	s.stop(streamer)
	equal(t, "requests taken", s.duck("SELECT count(*) FROM raw WHERE after['what'] = 'copy requested'"), "1")
}

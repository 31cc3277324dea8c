package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cli/diff"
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
			fmt.Fprintf(
				&script,
				"UPDATE docs SET tenant = '%c%d' WHERE id = %d AND tenant LIKE 't%%' AND id = %[3]d AND (SELECT count(*) FROM docs WHERE id = %[3]d) = 1;",
				"az"[random.IntN(2)],
				random.Int(),
				random.IntN(4000),
			)
		}
	}
	s.sql(script.String())
}

func (s *site) copiedRows() (rows int) {
	_, _ = fmt.Sscan(s.duck("SELECT count(*) FROM raw WHERE op = 'r'"), &rows)
	return rows
}

func TestACopyGoesOnInsideTheTableAfterCrashes(t *testing.T) {
	s := newSite(t)
	s.movesLargeValues = true
	s.sql(documents)
	s.run("init")
	random := rand.New(rand.NewPCG(6, 1))
	for round := range 3 {
		streamer := s.startStreaming("stream", "--flush-interval", "30ms", "--copy-rate", "4MB", "--copy-workers", "1")
		testenv.Eventually(t, "more rows are copied", func() bool {
			s.stir(random, true)
			return s.copiedRows() > 700+1000*round
		})
		streamer.Stop(os.Kill)
		s.stir(random, true)
		if round == 1 {
			s.sql("ALTER TABLE docs ADD extra int DEFAULT 5; VACUUM FULL docs")
		}
		s.run("compact")
		s.run("load")
		s.expect(0, args("status"), "STALE")
	}
	s.expect(0, args("stream", "--once"), "goes on where it stopped")
	s.stir(random, true)
	s.checkClean(0)
	s.checkRestore()
	s.checkWarehouse()
	equal(t, "the first range was copied once, and some piece holds less than half", s.duck(`SELECT
		(SELECT count(DISTINCT copy_id) FROM raw WHERE op = 'r' AND after['tenant'] = 't''0' AND after['id']::int < 500),
		(SELECT count(*) >= 2 FROM raw WHERE op = 'e' AND after['more'] = 'true')`), "1|true")
}

func TestALongCopyRenewsItsSnapshot(t *testing.T) {
	for _, moves := range []bool{false, true} {
		t.Run(fmt.Sprint("moves=", moves), func(t *testing.T) {
			s := newSite(t)
			s.movesLargeValues = moves
			s.sql(documents)
			streamer := s.startStreaming(
				"run",
				"--flush-interval",
				"50ms",
				"--compact-interval",
				"1s",
				"--copy-rate",
				"5MB",
				"--copy-snapshot-age",
				"100ms",
			)
			random := rand.New(rand.NewPCG(6, 2))
			horizons := map[string]bool{}
			testenv.Eventually(t, "the copy ends", func() bool {
				s.stir(random, moves)
				horizons[s.sql("SELECT min(backend_xmin::text::int8) FROM pg_stat_activity WHERE query LIKE 'SELECT \"tenant%' AND xact_start IS NOT NULL")] = true
				return strings.Contains(streamer.Log(), "table copied")
			})
			s.stir(random, moves)
			s.stop(streamer)
			delete(horizons, "")
			equal(t, "the copy let vacuum's horizon move on", len(horizons) > 1, true)
			s.checkClean(0)
			s.checkRestore()
			s.checkWarehouse()
		})
	}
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
	equal(
		t,
		"times that a table was stale for it",
		s.duck("SELECT count(*), count(after['stale']) FROM raw WHERE after['what'] = 'copy requested'"),
		"2|0",
	)
	s.checkClean(0)
}

// secretly changes rows with no trace in the stream, by tampering with the catalog. No streamer may be running.
func (s *site) secretly(sql string) {
	const swap = "UPDATE pg_publication_rel SET prrelid = (prrelid::int8 # 1073741824)::oid;"
	s.sql(swap + sql + ";" + swap)
	s.run("stream", "--once")
}

func TestDiffFindsAndRepairsRows(t *testing.T) {
	s := newSite(t)
	s.env = append(s.env, "WALTRAIL_INCLUDE=public.*")
	s.sql(
		"CREATE TABLE bag (n int); ALTER TABLE bag REPLICA IDENTITY FULL; INSERT INTO bag VALUES (1), (1), (2); CREATE TABLE price (n numeric PRIMARY KEY); INSERT INTO price VALUES (1.0)",
	)
	s.openShop()
	s.trade(2)
	s.expect(1, args("diff"), "no streamer is running", "stream --once")
	s.checkClean(0)
	s.expect(1, args("diff", "--table", "nothing"), "no captured table matches")
	s.expect(2, args("diff", "--sample", "0.5"), "could be a fraction")

	s.secretly(
		`UPDATE orders SET note = NULL WHERE id = 7; DELETE FROM orders WHERE id = 8; INSERT INTO orders VALUES (500, 'hidden', 1), (501, 'hidden', 1);
		UPDATE log SET line = 'other' WHERE at = 0; INSERT INTO bag VALUES (1); UPDATE price SET n = 1.00`,
	)
	s.sql("UPDATE orders SET total = 2 WHERE id = 501")
	s.run("stream", "--once")
	var result diff.Result
	require.NoError(t, json.Unmarshal([]byte(s.expect(1, args("diff", "--json")).stdout), &result))
	var found []string
	for _, table := range result.Tables {
		found = append(
			found,
			fmt.Sprint(table.Name.Name, table.Missing, table.Extra, table.Different, table.Keys, table.Problem),
		)
	}
	equal(t, "differences", lines(found...), lines(
		"bag1 0 0 []",
		"log_10 0 1 [{different map[at:0]}]",
		"orders1 1 1 [{different map[id:7]} {extra map[id:8]} {missing map[id:500]}]some of its changes do not fit the rows before them",
		"price1 1 0 [{extra map[n:1.0]} {missing map[n:1.00]}]",
	))
	s.expect(
		1,
		args("diff", "--table", "log", "--sample", "5 %"),
		`different at="0"`,
		"NOT EQUAL: 1 of 1 tables (a sample",
	)

	before := s.copiedRows()
	streamer := s.startStreaming("stream")
	s.expect(1, args("diff", "--repair"), "run diff again")
	testenv.Eventually(t, "the repairs are done", func() bool { return strings.Count(streamer.Log(), "table=") == 4 })
	s.stop(streamer)
	equal(t, "rows copied: bag's four, and those that differ", s.copiedRows()-before, 4+1+2+1)
	s.trade(3)
	s.checkClean(0)
	s.checkRestore()
	s.movesLargeValues = true // price's key does not fit a view
	s.checkWarehouse()
	equal(
		t,
		"open versions",
		s.query("SELECT count(*) AS n, count(note) AS notes FROM public.orders_versions WHERE valid_to IS NULL"),
		lines("n,notes", "101,100"),
	)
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
		require.NoError(
			s.t,
			conn.QueryRow(s.t.Context(), "SELECT count(*) > 0 FROM pg_stat_activity WHERE query LIKE $1 AND pid <> pg_backend_pid()",
				`SELECT %FROM ONLY "public"."`+table+`"%WHERE%`).
				Scan(&reading),
		)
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
	s.sql(
		"CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t AS SELECT g AS id, 'ok'::mood AS mood, repeat(md5(g::text), 45) AS body FROM generate_series(1, 8000) g; ALTER TABLE t ADD PRIMARY KEY (id)",
	)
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

//go:build integration

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

func (s *site) startPgbench() (stop func()) {
	bench := testenv.Start(s.t, s.db.Client("pgbench", "-n", "-c", "2", "-R", "200", "-T", "3600"))
	return func() {
		bench.Stop(os.Kill)
		testenv.Eventually(s.t, "pgbench's sessions are gone", func() bool {
			return s.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'") == "0"
		})
	}
}

// checkPgbench compares the source with the batches, of an archive that began before pgbench's first transaction.
func (s *site) checkPgbench() {
	s.t.Helper()
	s.checkSeq()
	transactions := s.sql("SELECT count(*) FROM pgbench_history")
	if transactions == "0" {
		s.t.Fatal("pgbench did nothing")
	}
	equal(s.t, "inserts, their sum and their transactions",
		s.duck("SELECT count(*), sum(after['delta']::int), count(DISTINCT tx_id) FROM raw WHERE op = 'c'"),
		s.sql("SELECT count(*), sum(delta), count(*) FROM pgbench_history"))
	equal(s.t, "updates of each of the three tables",
		s.duck("SELECT DISTINCT count(*) FROM raw WHERE op = 'u' GROUP BY table_name"), transactions)
	equal(s.t, "changes out of commit order", s.duck("SELECT count(*) FROM (SELECT lsn < lag(lsn) OVER (ORDER BY seq) AS back FROM raw WHERE op IN ('c', 'u')) WHERE back"),
		"0")

	// The state is the pieces of the last finished copy, each as of the seq that its end marker names, and every change from the first of those.
	const state = `CREATE VIEW state AS
		WITH RECURSIVE ends AS (SELECT table_id, copy_id, after['from_seq']::bigint AS from_seq, after['follows']::bigint AS follows FROM raw WHERE op = 'e'),
		piece AS ((FROM ends QUALIFY copy_id = max(copy_id) OVER (PARTITION BY table_id)) UNION SELECT ends.* FROM ends JOIN piece ON ends.copy_id = piece.follows)
		SELECT table_name, after, from_seq - 0.5 AS rank FROM raw JOIN piece USING (copy_id) WHERE op = 'r'
		UNION ALL SELECT table_name, after, seq FROM raw JOIN (SELECT table_id, min(from_seq) AS from_seq FROM piece GROUP BY 1) USING (table_id)
		WHERE op IN ('c', 'u') AND seq >= from_seq;`
	equal(s.t, "accounts", s.duck(state+`SELECT count(*), sum(balance), sum(balance * aid) FROM (
		SELECT after['aid']::bigint AS aid, arg_max(after['abalance']::int, rank) AS balance FROM state WHERE table_name = 'pgbench_accounts' GROUP BY 1)`),
		s.sql("SELECT count(*), sum(abalance), sum(abalance::bigint * aid) FROM pgbench_accounts"))
	equal(s.t, "history, which has no key to hide a doubled row",
		s.duck(state+"SELECT count(*), sum(after['delta']::int) FROM state WHERE table_name = 'pgbench_history'"),
		s.sql("SELECT count(*), sum(delta) FROM pgbench_history"))
}

func (s *site) initPgbench() {
	testenv.Output(s.t, s.db.Client("pgbench", "-i", "-q"))
	s.run("init")
}

func TestFiftyKillsDuringASnapshot(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		s.initPgbench()
		stopPgbench := s.startPgbench()
		random := rand.New(rand.NewPCG(50, 9))
		for kill := range 50 {
			streamer := s.start("stream", "--flush-interval", "40ms", "--batch-size", "128KiB", "--copy-rate", "2MB")
			// On a slow machine the other kills could all come before a copy.
			if kill == 0 {
				testenv.Eventually(t, "a copy is under way",
					func() bool { return strings.Contains(streamer.Log(), "msg=copying") && s.copiedRows() > 1000 })
			}
			time.Sleep(time.Duration(random.IntN(700)) * time.Millisecond)
			if !streamer.Running() {
				t.Fatalf("the streamer ended by itself:\n%s", streamer.Log())
			}
			streamer.Stop(os.Kill)
		}
		s.run("stream", "--once")
		stopPgbench()
		s.run("stream", "--once")
		s.checkPgbench()
		equal(t, "some kills cut a copy short",
			s.duck("SELECT count(*) FILTER (op = 'b') > count(*) FILTER (op = 'e' AND after['more'] IS NULL) FROM raw"),
			"true")
	})
}

func TestTwoStreamersAtOnce(t *testing.T) {
	onEachStore(t, func(_ *testing.T, s *site) { s.raceTwoStreamers() })
}

// raceTwoStreamers freezes one streamer with a batch in hand, lets another take the slot, and wakes the first.
func (s *site) raceTwoStreamers() {
	s.initPgbench()
	stopPgbench := s.startPgbench()
	flags := args("stream", "--flush-interval", "200ms")
	streamers := []*testenv.Process{s.start(flags...), s.start(flags...)}
	for range 3 {
		var holder *testenv.Process
		testenv.Eventually(s.t, "a streamer has the slot", func() bool {
			for _, streamer := range streamers {
				if log := streamer.Log(); streamer.Running() &&
					strings.LastIndex(log, "msg=streaming") > strings.LastIndex(log, "interrupted") {
					holder = streamer
				}
			}
			return holder != nil
		})
		time.Sleep(500 * time.Millisecond)
		require.NoError(s.t, holder.Process.Signal(syscall.SIGSTOP))
		s.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
		streamers = append(streamers, s.start(flags...))
		time.Sleep(time.Second)
		require.NoError(s.t, holder.Process.Signal(syscall.SIGCONT))
	}
	time.Sleep(time.Second)
	stopPgbench()
	for _, streamer := range streamers {
		streamer.Stop(os.Kill)
	}
	s.run("stream", "--once")
	s.checkPgbench()
}

func TestKilledInsideATransaction(t *testing.T) {
	var rows strings.Builder
	for i := range 30000 {
		fmt.Fprintf(&rows, "%d\n", i/3)
	}
	for name, load := range map[string]string{
		"inserts":                "INSERT INTO bulk SELECT g / 3 FROM generate_series(0, 29999) g",
		"COPY rows share an LSN": "COPY bulk FROM STDIN;\n" + rows.String() + "\\.\n",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			// Each run gets three batches in, and is killed with a fourth on its way.
			var allowed, held atomic.Int64
			allowed.Store(1000)
			s.onS3(testenv.StartS3(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
				if isBatchUpload(r) && allowed.Add(-1) < 0 {
					held.Add(1)
					w.WriteHeader(http.StatusServiceUnavailable)
					return
				}
				server.ServeHTTP(w, r)
			}))
			s.sql("CREATE TABLE bulk (n int)")
			s.run("stream", "--once")
			s.sql(load)
			for kill := range 4 {
				allowed.Store(3)
				held.Store(0)
				streamer := s.start("stream", "--batch-size", strconv.Itoa(20+7*kill)+"KiB")
				testenv.Eventually(t, "an upload is refused", func() bool { return held.Load() > 0 })
				streamer.Stop(os.Kill)
			}
			equal(t, "the archive ends inside the transaction",
				s.duck("SELECT count(*) BETWEEN 1 AND 29999 FROM raw WHERE op = 'c'"), "true")
			allowed.Store(1000)
			s.run("stream", "--once")
			s.checkSeq()
			equal(t, "rows, and rows out of place", s.duck(`SELECT count(*), count(*) FILTER (n <> (i - 1) // 3)
				FROM (SELECT after['n']::int AS n, row_number() OVER (ORDER BY seq) AS i FROM raw WHERE op = 'c')`), "30000|0")
		})
	}
}

func TestServerRestarts(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE tick (n int PRIMARY KEY)")
	s.run("stream", "--once")
	streamer := s.startStreaming("stream", "--flush-interval", "50ms")
	for i, signal := range []os.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGINT} {
		s.sql(fmt.Sprintf("INSERT INTO tick SELECT generate_series(%d, %d)", 100*i+1, 100*i+100))
		s.db.Restart(t, signal)
	}
	s.sql("INSERT INTO tick VALUES (301)")
	testenv.Eventually(t, "the streamer has reconnected",
		func() bool { return s.duck("SELECT count(*) >= 301 FROM raw WHERE op = 'c'") == "true" })
	s.stop(streamer)
	s.checkSeq()
	equal(t, "inserts", s.duck("SELECT count(*), sum(after['n']::int) FROM raw WHERE op = 'c'"), "301|45451")
}

func TestSIGTERMFlushes(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE tick (n int PRIMARY KEY)")
	s.run("stream", "--once")
	streamer := s.startStreaming("stream", "--flush-interval", "1h")
	end := s.sql("INSERT INTO tick VALUES (1); SELECT pg_current_wal_lsn()")
	testenv.Eventually(t, "the change is sent",
		func() bool { return s.sql("SELECT sent_lsn >= '"+end+"' FROM pg_stat_replication") == "t" })
	time.Sleep(300 * time.Millisecond)
	s.stop(streamer)
	equal(t, "inserts", s.duck("SELECT count(*) FROM raw WHERE op = 'c'"), "1")
}

func TestLostSlotIsARecordedGap(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE tick (n int PRIMARY KEY); INSERT INTO tick VALUES (1)")
	s.run("stream", "--once")
	s.sql("INSERT INTO tick VALUES (2); SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots")
	s.expect(0, args("stream", "--once"), "GAP", "ahead of the archive")
	s.sql("INSERT INTO tick VALUES (3); SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
	s.expect(0, args("stream", "--once"), "GAP", "was dropped")
	equal(t, "gaps and copied rows",
		s.duck("SELECT string_agg(op || coalesce(after['n'], ''), ' ' ORDER BY seq) FROM raw WHERE op IN ('g', 'r')"),
		"r1 g r1 r2 g r1 r2 r3")
}

//go:build integration

package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/waltrail/waltrail/internal/testenv"
)

// checkClean catches up, and demands so many gaps, an archive that equals the source, and proofs that hold.
func (s *site) checkClean(gaps int) {
	s.t.Helper()
	s.run("run", "--once")
	s.expect(0, args("diff"), "EQUAL")
	s.pinKey()
	s.run("verify", "--public-key", s.publicKey())
	equal(s.t, "gaps, missing and doubled seqs", s.query(`SELECT count(*) FILTER (op = 'g') AS g, max(seq) - min(seq) + 1 - count(DISTINCT seq) AS m, count(*) - count(DISTINCT seq) AS d FROM changes`),
		lines("g,m,d", fmt.Sprint(gaps, ",0,0")))
}

// shop has a dropped column, so that a dump numbers the others differently.
const shop = `CREATE TABLE orders (gone int, id int PRIMARY KEY, note text, total numeric);
	ALTER TABLE orders DROP gone;
	INSERT INTO orders SELECT g, 'note ' || g, g * 1.5 FROM generate_series(1, 100) g;
	CREATE TABLE log (gone int, at int, line text, PRIMARY KEY (at)) PARTITION BY RANGE (at);
	ALTER TABLE log DROP gone;
	CREATE TABLE log_1 PARTITION OF log FOR VALUES FROM (0) TO (1000000);
	INSERT INTO log VALUES (0, 'first');`

// trade makes a transaction that differs with n.
func (s *site) trade(n int) {
	s.t.Helper()
	s.sql(fmt.Sprintf("BEGIN; UPDATE orders SET total = %d WHERE id = 1 + %[1]d %% 100; INSERT INTO log VALUES (%[1]d, 'trade'); COMMIT",
		n))
}

func (s *site) openShop() {
	s.sql(shop)
	s.run("run", "--once")
	s.trade(1)
	s.run("stream", "--once")
}

// dumpTo returns the database on a new cluster, by way of pg_dump.
func (s *site) dumpTo() testenv.Database {
	db := testenv.StartPostgres(s.t).NewDatabase(s.t)
	db.SQL(s.t, testenv.Output(s.t, s.db.Client("pg_dump")))
	return db
}

func TestEveryKindOfGapIsRecordedAndHealed(t *testing.T) {
	t.Parallel()
	const slot = "'waltrail_db1'"
	restored := func(s *site, trades int) {
		old := s.db.DiskCopy(s.t)
		for n := range 5 {
			s.trade(10 + n)
		}
		s.run("stream", "--once")
		s.db.Stop(syscall.SIGINT)
		old.Start(s.t)
		s.db = old
		for n := range trades {
			s.trade(100 + n)
		}
	}
	for name, c := range map[string]struct {
		cause string
		lose  func(s *site)
	}{
		"dropped slot": {"slot was dropped", func(s *site) { s.sql("SELECT pg_drop_replication_slot(" + slot + ")") }},
		"invalidated slot": {"had lost its WAL", func(s *site) {
			s.sql("ALTER SYSTEM SET max_slot_wal_keep_size = 0; SELECT pg_reload_conf()")
			n := 10
			testenv.Eventually(s.t, "the slot is lost", func() bool {
				n++
				s.trade(n)
				return s.sql("SELECT FROM pg_switch_wal(); CHECKPOINT; SELECT wal_status FROM pg_replication_slots") == "lost"
			})
			s.sql("ALTER SYSTEM RESET max_slot_wal_keep_size; SELECT pg_reload_conf()")
			s.expect(1, args("status"), "the replication slot is lost", "--on-gap copy")
		}},
		"recreated slot": {"ahead of the archive", func(s *site) {
			s.trade(2)
			s.sql("SELECT pg_drop_replication_slot(" + slot + "); SELECT pg_create_logical_replication_slot(" + slot + ", 'pgoutput')")
		}},
		"advanced slot": {"ahead of the archive", func(s *site) {
			s.trade(2)
			s.sql("SELECT pg_replication_slot_advance(" + slot + ", pg_current_wal_lsn())")
		}},
		"restored server":                  {"WAL ends before", func(s *site) { restored(s, 0) }},
		"restored server that reuses LSNs": {"history differs", func(s *site) { restored(s, 40) }},
		"restored server whose slot lags": {"WAL ends before", func(s *site) {
			s.trade(2)
			restored(s, 0)
		}},
		"restored backup, prepared by init": {"slot was dropped", func(s *site) {
			old := s.db.Backup(s.t)
			s.sql("SELECT pg_switch_wal(); CREATE TABLE lost (id int PRIMARY KEY); SELECT pg_switch_wal()")
			s.run("stream", "--once")
			old.Start(s.t)
			s.db = old
			s.run("init")
		}},
		"lagging standby": {"", func(s *site) {
			standby := s.syncedStandby(false)
			standby.Stop(syscall.SIGINT)
			s.trade(2)
			s.run("stream", "--once")
			s.db.Stop(syscall.SIGQUIT)
			standby.Start(s.t)
			standby.Promote(s.t)
			s.db = standby
		}},
		"another cluster": {"", func(s *site) {
			s.trade(2)
			s.db = s.dumpTo()
			s.sql("ALTER TABLE orders ADD extra int DEFAULT 7; CREATE TABLE fresh (id int PRIMARY KEY); INSERT INTO fresh VALUES (1)")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.openShop()
			c.lose(s)
			s.trade(999)
			before := s.duck("SELECT count(*) FROM raw")
			for range 2 {
				s.expect(1, args("stream", "--once", "--on-gap", "STOP"), c.cause, "--on-gap copy")
			}
			equal(t, "changes after a stop", s.duck("SELECT count(*) FROM raw"), before)
			s.expect(0, args("stream", "--once"), "GAP", c.cause)
			s.trade(1000)
			s.checkClean(1)
			s.checkRestore()
			equal(t, "epoch", s.status().Epoch, 2)
			contains(t, s.try("status").stdout, "WARN  gap: changes from")
			equal(t, "one history, before and after",
				s.query("SELECT \"at\" FROM public.log_history WHERE _op = 'c' AND \"at\" IN (1, 1000) ORDER BY _seq"),
				lines("at", "1", "1000"))
			equal(t, "inserts that are there twice",
				s.duck("SELECT count(*) - count(DISTINCT after['at']) FROM raw WHERE op = 'c' AND table_name = 'log'"),
				"0")
		})
	}
}

func TestDiffWaitsUntilARestoreIsNoticed(t *testing.T) {
	var store weather
	s := newSite(t).onS3(testenv.StartS3(t, store.intercept))
	s.openShop()
	restored := s.db.DiskCopy(t)
	s.trade(2)
	s.sql("SELECT pg_switch_wal()")
	s.run("stream", "--once")
	restored.Start(t)
	s.db = restored
	s.trade(3)
	store.held.Store(true)
	streamer := s.start("stream", "--flush-interval", "50ms")
	testenv.Eventually(t, "the gap is on its way", func() bool { return store.hits.Load() > 0 })
	comparing := s.start("diff")
	time.Sleep(3 * time.Second)
	equal(t, "diff waits: "+comparing.Log(), comparing.Running(), true)
	store.held.Store(false)
	s.awaitLog(streamer, "table=public.orders rows=")
	s.stop(streamer)
	s.checkClean(1)
}

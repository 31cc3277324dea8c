//go:build integration

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

// syncedStandby returns a standby that has a copy of the slot, on servers that can do that.
func (s *site) syncedStandby(streamWaits bool) testenv.Database {
	if s.db.Version < 17 {
		return s.db.Standby(s.t)
	}
	standby := s.db.Standby(s.t, "sync_replication_slots=on")
	if streamWaits {
		s.sql("ALTER SYSTEM SET synchronized_standby_slots = '" + testenv.StandbySlot + "'; SELECT pg_reload_conf()")
	}
	testenv.Eventually(s.t, "the standby has the slot", func() bool {
		// The copy lasts once the slot has moved past where the standby first saw it.
		s.sql("SELECT pg_log_standby_snapshot()")
		s.run("stream", "--once")
		return standby.SQL(s.t, "SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary") == "1"
	})
	return standby
}

func (s *site) copies() string { return s.duck("SELECT count(*) FROM raw WHERE op = 'b'") }

func (s *site) awaitArchived(query, want string) {
	s.t.Helper()
	testenv.Eventually(s.t, query+" gives "+want, func() bool { return s.duck(query) == want })
}

func TestPromotionWithAMultiHostURL(t *testing.T) {
	s := newSite(t)
	s.initPgbench()
	s.run("stream", "--once")
	standby := s.syncedStandby(true)
	copies := s.copies()
	both := fmt.Sprintf("postgres://postgres@127.0.0.1:%d,127.0.0.1:%d/%s?sslmode=disable", standby.Port, s.db.Port,
		s.db.Name)
	if s.db.Version >= 17 {
		s.expect(0, args("doctor", "--source", both), "ok    failover: a standby has the slot")
	} else {
		s.expect(0, args("doctor", "--source", both), "WARN  failover", "PostgreSQL 17")
	}
	streamer := s.startStreaming("stream", "--source", both, "--flush-interval", "50ms")
	bench := testenv.Start(t, s.db.Client("pgbench", "-n", "-c", "2", "-R", "200", "-T", "3600"))
	s.awaitArchived("SELECT count(*) > 200 FROM raw WHERE op = 'c'", "true")
	s.db.Stop(syscall.SIGKILL)
	<-bench.Done()
	s.awaitLog(streamer, "is a standby")
	standby.Promote(t)
	s.db = standby
	testenv.Output(t, s.db.Client("pgbench", "-n", "-t", "50"))
	if s.db.Version < 17 {
		s.awaitLog(streamer, "GAP")
		s.stop(streamer)
		s.checkClean(1)
		return
	}
	s.awaitArchived("SELECT count(*) FROM raw WHERE op = 'c'", s.sql("SELECT count(*) FROM pgbench_history"))
	s.stop(streamer)
	s.checkClean(0)
	s.checkPgbench()
	equal(t, "copies", s.copies(), copies)
}

func TestStreamingAndCopyingFromAStandby(t *testing.T) {
	s := newSite(t, "log_statement=all")
	testenv.Output(t, s.db.Client("pgbench", "-i", "-q"))
	standby := s.db.Standby(t)
	primary := s.db
	s.expect(1, args("stream", "--source", standby.URL()), "is a standby", "--standby")
	s.expect(1, args("stream", "--standby", primary.URL()), "is no standby")
	s.env = append(s.env, "WALTRAIL_STANDBY="+standby.URL())
	if s.db.Version < 16 {
		s.expect(1, args("stream"), "16 or later")
		return
	}
	s.run("init")
	stopPgbench := s.startPgbench()
	streamer := s.startStreaming("stream", "--flush-interval", "100ms")
	s.awaitLog(streamer, "table=public.pgbench_accounts rows=")
	s.expect(0, args("diff"), "EQUAL")
	stopPgbench()
	s.stop(streamer)
	s.checkClean(0)
	s.checkPgbench()
	const slots = "SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'logical'"
	equal(t, "slots on the primary and the standby", primary.SQL(t, slots)+standby.SQL(t, slots), "01")
	equal(t, "rows were read on the primary", strings.Contains(primary.Log(), `FROM ONLY "public"`), false)

	copies := s.copies()
	primary.Stop(syscall.SIGINT)
	standby.Promote(t)
	s.db = standby
	s.env = nil
	testenv.Output(t, s.db.Client("pgbench", "-n", "-t", "20"))
	s.checkClean(0)
	equal(t, "copies after its promotion", s.copies(), copies)
}

func TestHandoverSkipsNoInsert(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE note (line text); INSERT INTO note VALUES ('a'), ('b')")
	s.env = append(s.env, "WALTRAIL_TABLES={note: {insert_only: true}}")
	s.run("stream", "--once")
	s.sql("INSERT INTO note VALUES ('c')")
	s.expect(1, args("handover"), "from this server already")
	s.db = s.dumpTo()
	s.expect(1, args("handover"), "1 missing from the archive", "hand over again")
	s.sql("DELETE FROM note WHERE line = 'a'")
	s.expect(0, args("handover"), "handed over")
	s.checkClean(0)
}

func TestAnOldPrimaryThatComesBackIsPassedOver(t *testing.T) {
	s := newSite(t)
	s.openShop()
	old := s.db
	promoted := s.db.Standby(t)
	promoted.Promote(t)
	s.db = promoted
	s.trade(2)
	s.run("stream", "--once", "--source", fmt.Sprintf(
		"postgres://postgres@127.0.0.1:%d,127.0.0.1:%d/%s?sslmode=disable",
		old.Port,
		promoted.Port,
		old.Name,
	))
	s.expect(0, args("diff"), "EQUAL")
}

//go:build integration

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/waltrail/waltrail/internal/store"
)

// streamOnce catches up without compacting, and returns the keys of the batches that this wrote.
func (s *site) streamOnce() []string {
	s.t.Helper()
	before := len(s.objects("batches/"))
	s.run("stream", "--once")
	return s.objects("batches/")[before:]
}

// checkHealed accepts the loss, and demands an archive that equals the source again, and proofs that hold.
func (s *site) checkHealed() {
	s.t.Helper()
	s.expect(0, args("accept-loss"), "accepted the loss of")
	s.expect(1, args("accept-loss"), "there is no loss to accept")
	s.run("run", "--once")
	s.expect(0, args("diff"), "EQUAL")
	s.expect(0, args("verify", "--report", "-"), "accepted loss: batch", "LOST BATCHES")
}

func TestALostBatchLeavesThePastReadableAndCanBeAccepted(t *testing.T) {
	s := newSite(t)
	s.sql(shop + "CREATE TABLE doomed (id int PRIMARY KEY)")
	s.run("run", "--once")
	s.trade(1)
	at := time.Now().UTC().Format(time.RFC3339Nano)
	s.trade(2)
	s.run("run", "--once")

	s.sql(`CREATE TABLE born (id int PRIMARY KEY); INSERT INTO born VALUES (1); DROP TABLE doomed;
		ALTER TABLE orders RENAME note TO remark; DELETE FROM orders WHERE id = 50`)
	lost := s.streamOnce()
	s.sql("INSERT INTO born VALUES (2)")
	s.trade(3)
	s.streamOnce()
	s.remove(lost...)

	checkPast := func() {
		t.Helper()
		target := s.db.NewDatabase(t)
		s.run("restore", "--to", target.URL(), "--at", at, "--table", "orders")
		const total = "SELECT sum(total) FROM orders"
		equal(t, "the restored total", target.SQL(t, total), "7573.0")
		s.expect(0, args("query", "--at", at, total), "7573")
	}
	checkPast()
	s.expect(0, args("transactions", "--until", at), "orders")
	s.expect(1, args("status"), "lost batch", lost[0])
	s.run("load")
	for _, needsNow := range [][]string{
		args("restore", "--to", s.db.NewDatabase(t).URL(), "--force"),
		args("query", "FROM orders"),
		args("history", "orders", "2"),
		args("transactions"),
		args("compact"),
	} {
		s.expect(1, needsNow, lost[0], "waltrail accept-loss")
	}

	s.checkHealed()
	checkPast()
	equal(t, "the table that a lost batch made", s.query("SELECT count(*) AS n FROM born"), "n\n2")
	equal(t, "changes behind the loss", s.query("SELECT id FROM born_history WHERE _op = 'c'"), "id\n2")
	s.expect(1, args("query", "FROM doomed"), "doomed")
	s.checkForward()
}

func TestTheStreamerGoesOnWhateverItHasLost(t *testing.T) {
	losses := map[string]func(s *site, newest []string){
		"the newest batch is damaged": func(s *site, newest []string) {
			s.write(newest[len(newest)-1], []byte("noise"))
		},
		"every batch is gone": func(s *site, _ []string) {
			s.run("compact")
			s.remove(s.objects(store.Batches.Folder)...)
			s.expect(1, args("run", "--once"), "waltrail accept-loss")
		},
	}
	for name, lose := range losses {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.sql(shop + "CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'canary-1')")
			s.configure("tables:\n\tusers: {columns: {email: redact}}\n")
			s.run("run", "--once")
			// From here on, only the archive remembers the rule.
			s.configure("")
			s.sql("ALTER TABLE users RENAME email TO contact")
			s.trade(1)
			lose(s, s.streamOnce())

			s.sql("ALTER TABLE users RENAME contact TO address; INSERT INTO users VALUES (2, 'canary-2')")
			s.trade(2)
			s.checkHealed()
			rows := s.query("SELECT count(*) AS n FROM users") + s.query("FROM users_history") + s.query("FROM changes")
			contains(t, rows, "n\n2")
			equal(t, "a masked value is in the archive", strings.Contains(rows, "canary"), false)
			equal(t, "the history from before", s.query("SELECT count(*) >= 200 AS kept FROM orders_history"), "kept\ntrue")
		})
	}
}

func TestASinkGoesOnAfterALoss(t *testing.T) {
	s := newSite(t)
	s.openShop()
	forward := args("forward", "--sink", "out", "--to", "-")
	s.run(forward...)

	// A sink reads a sealed batch from history instead.
	s.sql("INSERT INTO orders VALUES (501, 'sealed')")
	sealed := s.streamOnce()
	s.trade(2)
	s.run("run", "--once")
	s.write(sealed[len(sealed)-1], []byte("noise"))
	s.expect(0, forward, `"sealed"`)

	// Only the sink's checkpoint shows that these batches were ever there.
	s.sql("INSERT INTO orders VALUES (502, 'sent')")
	newest := s.streamOnce()
	s.expect(0, forward, `"sent"`)
	s.remove(newest...)
	s.sql("INSERT INTO orders VALUES (503, 'later')")
	s.checkHealed()
	s.expect(0, forward, `"later"`)
}

func TestALossInsideATransactionIsAcceptedBesideARunningStreamer(t *testing.T) {
	s := newSite(t)
	s.openShop()
	s.sql("INSERT INTO orders SELECT g, repeat(md5(g::text), 8) FROM generate_series(1000, 2000) g")
	before := len(s.objects("batches/"))
	s.run("stream", "--once", "--batch-size", "32KiB")
	s.remove(s.objects("batches/")[before+3])

	streaming := s.startStreaming("stream")
	s.expect(0, args("accept-loss"), "history has a gap there")
	s.trade(2)
	s.awaitLog(streaming, "a loss of batches was accepted")
	s.stop(streaming)
	s.run("run", "--once")
	s.expect(0, args("diff"), "EQUAL")
	s.run("verify")
}

func TestTopicsGoOnAfterALoss(t *testing.T) {
	k := newTopicSite(t, 1)
	k.send(sqlServerEvent("c", 1, 1, 1, "first"))
	k.run("run", "--once")
	k.remove(k.objects("batches/")...)
	k.run("accept-loss")

	k.send(sqlServerEvent("c", 2, 1, 2, "second"))
	k.run("run", "--once")
	k.expect(0, args("verify", "--report", "-"), "the archive lost the batch that said where to resume")
	equal(t, "the history", k.query("SELECT DISTINCT name FROM dbo.t_history ORDER BY name"), "name\nfirst\nsecond")
}

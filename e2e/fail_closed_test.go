//go:build integration

package e2e

import (
	"fmt"
	"testing"

	"github.com/waltrail/waltrail/internal/store"
)

// inEachMode runs a test with and without the event trigger, and with a streamer that is running or away while
// the test's statements run. The function during runs those, catches up, and returns the log.
func inEachMode(t *testing.T, test func(s *site, during func(script string) string)) {
	t.Helper()
	for _, mode := range []struct{ trigger, live bool }{{true, true}, {true, false}, {false, true}, {false, false}} {
		t.Run(fmt.Sprintf("%+v", mode), func(t *testing.T) {
			s := newSite(t)
			s.env = append(s.env, fmt.Sprint("WALTRAIL_EVENT_TRIGGER=", mode.trigger))
			test(s, func(script string) (logs string) {
				if mode.live {
					streamer := s.startStreaming("stream", "--flush-interval", "50ms")
					s.sql(script)
					s.stop(streamer)
					logs = streamer.Log()
				} else {
					s.sql(script)
				}
				return logs + s.run("stream", "--once").stderr
			})
		})
	}
}

func TestLaterTablesHideWhatIsHidden(t *testing.T) {
	inEachMode(t, func(s *site, during func(string) string) {
		s.sql(`CREATE EXTENSION hstore; CREATE TABLE users (id int PRIMARY KEY, ssn text, email text);
			CREATE TABLE orders (id int PRIMARY KEY, email text, details jsonb);
			INSERT INTO users VALUES (1, 'GONE-canary', 'GONE-canary'); INSERT INTO orders VALUES (1, 'KEPT-canary', '{}')`)
		s.configure("tables: {users: {columns: {ssn: drop, email: hash}}}")
		s.run("stream", "--once")
		s.configure("")
		logs := during(`CREATE TABLE backup AS TABLE users;
			CREATE TABLE alike (LIKE users INCLUDING ALL); INSERT INTO alike TABLE users;
			CREATE TABLE heir () INHERITS (users); INSERT INTO heir VALUES (2, 'GONE-canary', 'GONE-canary');
			CREATE TABLE brief AS TABLE users; DROP TABLE brief;
			CREATE TABLE audit (id int PRIMARY KEY, doc jsonb, docs json[], whole users, pairs hstore);
			INSERT INTO audit SELECT id, to_jsonb(u), ARRAY[to_json(u)], u, hstore(u) FROM ONLY users u;
			CREATE TABLE orders_new (LIKE orders INCLUDING ALL); INSERT INTO orders_new TABLE orders;
			BEGIN; DROP TABLE orders; ALTER TABLE orders_new RENAME TO orders; COMMIT`)
		s.run("compact")
		checkCanaries(s.t, s.archive, logs)
		contains(s.t, logs, `table=public.audit columns="doc, docs, whole, pairs"`)
		contains(s.t, s.run("status").stdout, "or keep: ssn, email")
		equal(s.t, "a rebuilt table, and a join", s.query(`SELECT o.email, details FROM orders o, backup b, alike a
			WHERE a.email = b.email`), lines("email,details", "KEPT-canary,{}"))

		s.run("stream", "--once", "--tables", "{backup: {columns: {ssn: keep}}}")
		equal(s.t, "after keep", s.query("SELECT ssn FROM backup"), lines("ssn", "GONE-canary"))
	})
}

func TestExclusionsAreRemembered(t *testing.T) {
	inEachMode(t, func(s *site, during func(string) string) {
		s.sql(`CREATE TABLE orders AS SELECT 'KEPT-canary' AS v; CREATE TABLE cards AS SELECT 'GONE-canary' AS v;
			CREATE TABLE tokens (v text) PARTITION BY LIST (v); CREATE TABLE token_part PARTITION OF tokens DEFAULT`)
		s.refused(1, args("stream", "--once", "--exclude", "card"), "--exclude card matches no table")
		equal(s.t, "slots", s.sql("SELECT count(*) FROM pg_replication_slots"), "0")
		// This set-up publishes whole schemas, so the server goes on sending what is excluded later.
		s.sql("DELETE FROM cards")
		s.run("stream", "--once")
		s.refused(1, args("stream", "--once", "--exclude", "card"), "--exclude card matches no table")
		s.run("stream", "--once", "--exclude", "cards,tokens,tmp_*")

		logs := during(`INSERT INTO cards VALUES ('GONE-canary'); ALTER TABLE cards RENAME TO cards_old;
			CREATE SCHEMA attic; ALTER TABLE cards_old SET SCHEMA attic; INSERT INTO attic.cards_old VALUES ('GONE-canary');
			ALTER TABLE tokens RENAME TO keys; CREATE TABLE key_part PARTITION OF keys FOR VALUES IN ('GONE-canary');
			INSERT INTO keys VALUES ('GONE-canary'), ('GONE-canary 2'); ALTER TABLE keys DETACH PARTITION token_part;
			CREATE TABLE tmp_a AS SELECT 'GONE-canary' AS v`)
		logs += s.run("stream", "--once", "--include", "*").stderr
		checkCanaries(s.t, s.archive, logs)
		contains(s.t, logs, "stays excluded")
		streamer := s.startStreaming("stream")
		s.run("diff")
		s.stop(streamer)

		s.run("stream", "--once", "--include", "*,cards_old")
		s.run("stream", "--once")
		equal(s.t, "after --include", s.query("SELECT count(*) AS n FROM attic.cards_old"), "n\n2")
	})
}

func TestRulesOutliveTheOnlyBatchesThatKnewThem(t *testing.T) {
	for _, accepted := range []bool{true, false} {
		t.Run(fmt.Sprint("accepted=", accepted), func(t *testing.T) {
			s := newSite(t)
			s.sql(`CREATE TABLE users (id int PRIMARY KEY, email text, name text); CREATE TABLE cards (pan text);
				INSERT INTO users VALUES (1, NULL, 'KEPT-canary')`)
			s.run("run", "--once")
			before := len(s.objects(store.Batches.Folder))
			s.run("stream", "--once", "--tables", "{users: {columns: {email: drop}}}", "--exclude", "cards")
			s.sql("ALTER TABLE users RENAME email TO mail; UPDATE users SET mail = 'GONE-canary'; INSERT INTO cards VALUES ('GONE-canary')")

			lost := s.objects(store.Batches.Folder)[before:]
			if accepted {
				for _, key := range lost {
					s.write(key, []byte("noise"))
				}
				s.run("accept-loss")
			}
			s.remove(lost...)
			checkCanaries(t, s.archive, s.run("run", "--once").stderr)
			equal(t, "rows", s.query("FROM users"), lines("id,name", "1,KEPT-canary"))
		})
	}
}

func TestEncryptedValuesCannotBeCounted(t *testing.T) {
	inEachMode(t, func(s *site, during func(string) string) {
		s.sql(`CREATE TABLE keyed (id int PRIMARY KEY, dx text, n int, spare int);
			INSERT INTO keyed SELECT n, (ARRAY['flu', 'a broken leg'])[n % 2 + 1], 0 FROM generate_series(1, 6) n;
			CREATE TABLE keyless AS TABLE keyed; ALTER TABLE keyless REPLICA IDENTITY FULL; CREATE TABLE log AS TABLE keyed;
			ALTER TABLE keyed ALTER dx SET STORAGE EXTERNAL; ALTER TABLE keyless ALTER dx SET STORAGE EXTERNAL;
			INSERT INTO keyed VALUES (7, repeat('x', 9000)); INSERT INTO keyless VALUES (7, repeat('x', 9000))`)
		s.configure(`tables: {"*": {columns: {dx: encrypt}}}` + "\nencryption_key: " + s.newKeyFile("key"))
		s.run("stream", "--once")
		during(`UPDATE keyed SET id = 8 WHERE id = 7; UPDATE keyed SET n = 1 WHERE id = 1; ALTER TABLE keyless ADD later int;
			UPDATE keyless SET n = 1 WHERE id IN (1, 7); UPDATE keyless SET n = 2 WHERE id = 7; DELETE FROM keyless WHERE id = 2`)
		equal(s.t, "ciphertexts", s.query(`SELECT count(*) AS n, count(DISTINCT dx) AS texts, count(DISTINCT length(dx)) AS lengths
			FROM (SELECT dx FROM keyed UNION ALL SELECT dx FROM keyless UNION ALL SELECT dx FROM log)`),
			lines("n,texts,lengths", "19,19,2"))
		equal(s.t, "an unchanged value", s.query("SELECT count(DISTINCT dx) AS n FROM keyed_history WHERE id = 1"), "n\n1")

		during(`ALTER TABLE keyless DROP spare; DELETE FROM keyless WHERE id = 3;
			ALTER TABLE log REPLICA IDENTITY FULL; DELETE FROM log WHERE id = 3`)
		streamer := s.startStreaming("stream")
		s.expect(0, args("diff"), "EQUAL")
		s.stop(streamer)
		target := s.db.NewDatabase(s.t)
		s.run("restore", "--to", target.URL(), "--where", "dx=flu")
		equal(s.t, "restored", target.SQL(s.t, "SELECT count(*), max(dx) FROM (SELECT dx FROM keyed UNION ALL SELECT dx FROM keyless) t"),
			"5|flu")
		s.expect(0, args("erase", "--table", "keyed", "--where", "dx=flu", "--dry-run"), "3 rows")
		s.expect(1, args("erase", "--table", "keyless", "--where", "id=2"), "cannot be followed across that")
	})
}

//go:build integration

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

const maskedUsers = `
tables:
	public.users:
		columns: {Email: hash, ssn: drop, name: redact, phone: ENCRYPT}
		new_columns: withhold
	visits: {columns: {email: hash}}
`

func TestMaskedValuesAppearNowhere(t *testing.T) {
	t.Parallel()
	for _, trigger := range []bool{true, false} {
		t.Run(fmt.Sprint("trigger=", trigger), func(t *testing.T) {
			s := newSite(t)
			s.configure(maskedUsers + fmt.Sprintf("event_trigger: %t\nlog_level: debug\nencryption_key: %s", trigger,
				s.newKeyFile("key")))
			s.sql(`CREATE TABLE users (email text PRIMARY KEY, ssn text, name text, phone text, plan text, loud text GENERATED ALWAYS AS (ssn || '!') STORED);
				ALTER TABLE users REPLICA IDENTITY FULL;
				CREATE TABLE visits (n int, email text, PRIMARY KEY (n, email)) PARTITION BY LIST (n); CREATE TABLE visits_1 PARTITION OF visits FOR VALUES IN (1);
				INSERT INTO users VALUES ('GONE-canary-1', 'GONE-canary-2', 'GONE-canary-3', 'GONE-canary-4', 'KEPT-canary'); INSERT INTO visits VALUES (1, 'GONE-canary-1')`)
			logs := s.run("run", "--once").stderr
			archiver := s.startStreaming("run", "--flush-interval", "50ms")
			s.sql(`UPDATE users SET email = 'GONE-canary-5', phone = 'GONE-canary-6'; INSERT INTO users (email) VALUES ('GONE-canary-1');
				ALTER TABLE users RENAME ssn TO tax; ALTER TABLE users RENAME email TO login; ALTER TABLE users RENAME TO members;
				ALTER TABLE members ALTER name SET DEFAULT 'GONE-canary-7', ADD note text DEFAULT 'GONE-canary-8', ADD CHECK (tax <> 'GONE-canary-9');
				INSERT INTO members (login, tax) VALUES ('GONE-canary-10', 'GONE-canary-11');
				CREATE TABLE visits_2 (email text NOT NULL, n int NOT NULL); ALTER TABLE visits ATTACH PARTITION visits_2 FOR VALUES IN (2); INSERT INTO visits VALUES (2, 'GONE-canary-5');
				ALTER TABLE visits DETACH PARTITION visits_1; INSERT INTO visits_1 VALUES (1, 'GONE-canary-12')`)
			s.stop(archiver)
			s.sql("ALTER TABLE members ALTER phone TYPE text USING phone || $x$GONE-canary-13$x$; DELETE FROM members WHERE login = 'GONE-canary-10'")
			logs += archiver.Log() + s.run("run", "--once").stderr
			equal(t, "a join on hashes", s.query("SELECT plan, name FROM members JOIN visits ON login = email"),
				lines("plan,name", "KEPT-canary,[redacted]"))
			contains(t, s.query("SELECT what FROM schema_changes"), "rule for column ssn: drop",
				"rule for column note: withhold")

			s.secretly("UPDATE members SET phone = 'GONE-canary-14' WHERE plan IS NULL")
			streamer := s.startStreaming("stream")
			differing := s.expect(1, args("diff", "--repair"), "public.members: ", "NOT EQUAL: 1 of 3")
			testenv.Eventually(t, "the row is repaired", func() bool { return s.try("diff").status == 0 })
			s.stop(streamer)
			checkCanaries(t, s.archive, logs, streamer.Log(), differing.stdout, differing.stderr,
				s.run("run", "--once").stderr, s.run("status").stdout)

			contains(t, s.timeline("members", "GONE-canary-5"), "phone: GONE-canary-4 → GONE-canary-6", " (hash)",
				"name: [redacted] (redact)")
			target := s.db.NewDatabase(t)
			s.refused(1, args("restore", "--masked", "--to", target.URL(), "--encryption-key", s.newKeyFile("wrong")),
				"not the one that the archive was written with")
			s.refused(1, args("restore", "--to", target.URL()), "members.login (hash)", "members.name (redact)", "--masked")
			s.run("restore", "--masked", "--to", target.URL())
			equal(t, "restored", target.SQL(t, "SELECT length(login), name, phone FROM members WHERE plan IS NOT NULL"),
				"64|[redacted]|GONE-canary-6GONE-canary-13")
			s.refused(1, args("stream", "--once", "--mask-key", "another key of some length"),
				"not the one that the archive was written with")
		})
	}
}

func TestRulesFailClosed(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE users (id int PRIMARY KEY, email text, tenant int, bio text); INSERT INTO users VALUES (1, 'GONE-canary', 1, 'KEPT-canary')")
	with := func(tables string) []string { return args("run", "--once", "--tables", tables) }
	s.refused(1, with("{users: {columns: {emial: drop}}}"), "emial", "matches nothing")
	s.refused(1, with("{usres: {columns: {email: drop}}}"), "usres", "matches nothing")
	s.refused(1, with("{users: {columns: {id: redact}}}"), "key", "hash, encrypt or keep")
	s.refused(1, with("{users: {columns: {email: hash}}}"), "WALTRAIL_MASK_KEY")
	s.refused(1, with("{users: {rows: {tenant: 1}}}"), "REPLICA IDENTITY FULL")
	s.refused(2, with("{users: {columns: {email: hide}}}"), "none of the rules")
	equal(t, "slots", s.sql("SELECT count(*) FROM pg_replication_slots"), "0")

	s.expect(0, args("doctor"), "look personal: email")
	s.expect(1, args("doctor", "--tables", "{users: {columns: {bio: keep}}}"), "look personal: email")
	equal(t, "doctor flags a classified column",
		strings.Contains(s.run("doctor", "--tables", "{users: {columns: {email: drop}}}").stdout, "look personal"),
		false)

	s.run(with("{users: {columns: {email: drop}}}")...)
	s.sql("UPDATE users SET tenant = 2")
	// The settings are forgotten, and the archive remembers.
	s.run("run", "--once")
	checkCanaries(t, s.archive)
	s.run(with("{users: {columns: {email: keep}}}")...)
	contains(t, s.query("SELECT what FROM schema_changes"), "rule for column email: keep")
	s.checkRestore()
}

func TestRowFilter(t *testing.T) {
	s := newSite(t)
	s.configure("tables: {orders: {rows: {tenant: [7, 08]}}}")
	s.sql(`CREATE TABLE orders (id int PRIMARY KEY, tenant int NOT NULL, body text); ALTER TABLE orders ALTER body SET STORAGE EXTERNAL;
		CREATE UNIQUE INDEX identity ON orders (id, tenant); ALTER TABLE orders REPLICA IDENTITY USING INDEX identity;
		INSERT INTO orders VALUES (1, 7, 'KEPT-canary'), (2, 9, 'GONE-canary'), (3, 8, ''), (4, 9, repeat('x', 9000))`)
	s.run("run", "--once")
	s.sql(`INSERT INTO orders VALUES (5, 9, 'GONE-canary'), (6, 8, ''); UPDATE orders SET tenant = 9, body = 'GONE-canary' WHERE id = 3;
		UPDATE orders SET tenant = 7 WHERE id = 4; DELETE FROM orders WHERE id = 2`)
	s.run("run", "--once")
	checkCanaries(t, s.archive)
	equal(t, "rows", s.query("SELECT id, length(body) AS n FROM orders ORDER BY id"),
		lines("id,n", "1,11", "4,9000", "6,0"))
	streamer := s.startStreaming("stream")
	s.expect(0, args("diff"), "EQUAL: 1 tables, 3 rows")
	s.stop(streamer)
}

func TestRulesHoldWhileTheStreamerIsAway(t *testing.T) {
	s := newSite(t)
	s.env = append(s.env, "WALTRAIL_EVENT_TRIGGER=false")
	s.sql(`CREATE TABLE users (id int PRIMARY KEY, plan text); INSERT INTO users VALUES (1, 'KEPT-canary');
		CREATE TABLE visits (n int PRIMARY KEY, email text) PARTITION BY LIST (n); CREATE TABLE visits_1 PARTITION OF visits FOR VALUES IN (1); INSERT INTO visits VALUES (1);
		CREATE TABLE loose (n int PRIMARY KEY, email text)`)
	s.refused(1, args("run", "--once", "--tables", "{visits_1: {rows: {n: 1}}}"), "is a partition")
	s.run("run", "--once",
		"--tables", "{users: {new_columns: withhold}, visits: {columns: {email: drop}}, loose: {rows: {n: 3}}}")
	s.sql(
		`ALTER TABLE users RENAME TO members; ALTER TABLE members ADD ssn text; UPDATE members SET ssn = 'GONE-canary';
		CREATE TABLE visits_2 PARTITION OF visits FOR VALUES IN (2); INSERT INTO visits VALUES (2, 'GONE-canary'); DROP TABLE visits_2;
		ALTER TABLE visits ATTACH PARTITION loose FOR VALUES IN (3, 4); INSERT INTO visits VALUES (3), (4)`,
	)
	s.run("run", "--once", "--tables", "{members: {new_columns: withhold}}")
	checkCanaries(t, s.archive)
	equal(t, "visits", s.query("SELECT n FROM visits ORDER BY n"), lines("n", "1", "3"))
}

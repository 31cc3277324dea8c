//go:build services

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestMySQLCascades(t *testing.T) {
	t.Parallel()
	for flavor, mariaDB := range map[string]bool{"mysql": false, "mariadb": true} {
		t.Run(flavor, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartMySQL(t, mariaDB)
			part := func(name string, test func(*testing.T, mysqlSite)) {
				t.Run(name, func(t *testing.T) {
					server.SQL(t, "CREATE DATABASE "+name)
					test(t, mysqlSite{siteAt(t, server.URL(name)), server, name})
				})
			}
			part("readers", cascadesReachEveryReader)
			part("shapes", cascadesOfEveryShape)
			part("collations", cascadesUnderCollations)
			part("backlog", cascadesFollowTheKeysOfTheirTime)
			part("masked", cascadesThroughMasks)
			part("unknown", cascadesThatCannotBeKnown)
			part("copying", cascadesDuringACopy)
			part("killed", cascadesResume)
		})
	}
}

const cascading = " ON DELETE CASCADE ON UPDATE CASCADE"

// checkNoCopyNeeded is checkEqual for an archive in which no table has turned stale.
func (s mysqlSite) checkNoCopyNeeded() {
	s.t.Helper()
	s.checkEqual()
	equal(s.t, "why tables were stale", s.duck(`SELECT DISTINCT table_name, after['stale'] FROM raw
WHERE op = 's' AND after['stale'] <> 'it has not been copied yet'`), "")
}

// mysqlNumbers returns a query for the column i, from 1 to n, which is at most 10,000.
func mysqlNumbers(n int) string {
	return fmt.Sprintf(`(WITH RECURSIVE d (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i < 99)
SELECT a.i * 100 + b.i + 1 AS i FROM d a, d b WHERE a.i * 100 + b.i < %d) numbers`, n)
}

func cascadesReachEveryReader(t *testing.T, s mysqlSite) {
	s.sql(`CREATE TABLE orders (id int PRIMARY KEY);
CREATE TABLE items (id int PRIMARY KEY, o int, FOREIGN KEY (o) REFERENCES orders (id)` + cascading + `);
CREATE TABLE notes (id int PRIMARY KEY, item int, FOREIGN KEY (item) REFERENCES items (id) ON DELETE SET NULL);
INSERT INTO orders VALUES (1), (2); INSERT INTO items VALUES (10, 1), (20, 2); INSERT INTO notes VALUES (100, 10)`)
	s.run("run", "--once")
	s.sql("DELETE FROM orders WHERE id = 1; UPDATE orders SET id = 3")
	s.checkNoCopyNeeded()
	equal(t, "the changes",
		s.duck(`SELECT dense_rank() OVER (ORDER BY tx_id), table_name, op, before['id'] FROM raw
WHERE op IN ('u', 'd') ORDER BY seq`),
		lines("1|notes|u|100", "1|items|d|10", "1|orders|d|1", "2|items|u|20", "2|orders|u|2"))

	s.run("run", "--once")
	s.run("verify")
	equal(t, "the items", s.query("SELECT id, o FROM readers.items"), "id,o\n20,3")
	equal(t, "their versions", s.query("SELECT id, o FROM readers.items_versions ORDER BY id, o"), "id,o\n10,1\n20,2\n20,3")
	s.expect(0, args("history", "items", "10"), "delete")
	contains(t, s.run("forward", "--to", "-", "--table", "items").stdout, `"before":{"id":10,"o":1},"after":null`)
	s.expect(0, args("init", "--suggest-config"), "o: readers.orders.id")
}

func cascadesOfEveryShape(t *testing.T, s mysqlSite) {
	s.sql(`CREATE TABLE p (id int PRIMARY KEY, a int, b binary(2), n int, UNIQUE (a, b));
CREATE TABLE pair (id int PRIMARY KEY, y binary(2), x int, FOREIGN KEY (x, y) REFERENCES p (a, b)` + cascading + `);
CREATE TABLE owned (p int, n int, PRIMARY KEY (p, n), FOREIGN KEY (p) REFERENCES p (id)` + cascading + `);
CREATE TABLE loose (p int, n int, FOREIGN KEY (p, n) REFERENCES owned (p, n)` + cascading + `);
CREATE TABLE twice (id int PRIMARY KEY, one int, two int, FOREIGN KEY (one) REFERENCES p (id) ON DELETE CASCADE
	ON UPDATE SET NULL, FOREIGN KEY (two) REFERENCES p (id) ON DELETE SET NULL ON UPDATE CASCADE);
CREATE TABLE tree (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE);
CREATE TABLE boss (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES boss (id) ON DELETE SET NULL);
CREATE TABLE hen (id int PRIMARY KEY, egg int);
CREATE TABLE egg (id int PRIMARY KEY, hen int, FOREIGN KEY (hen) REFERENCES hen (id) ON DELETE CASCADE);
ALTER TABLE hen ADD FOREIGN KEY (egg) REFERENCES egg (id) ON DELETE CASCADE;
INSERT INTO p SELECT i, i DIV 2, i % 2, 0 FROM ` + mysqlNumbers(12) + `;
INSERT INTO pair SELECT id, b, a FROM p; INSERT INTO pair VALUES (99, NULL, 1);
INSERT INTO owned SELECT id, 1 FROM p; INSERT INTO loose SELECT * FROM owned; INSERT INTO loose SELECT * FROM owned;
INSERT INTO twice SELECT a.id * 100 + b.id, a.id, b.id FROM p a, p b;
INSERT INTO tree VALUES (1, 1), (2, 1), (3, 2), (4, NULL), (5, 4), (6, 5), (7, NULL); INSERT INTO boss SELECT * FROM tree;
INSERT INTO hen VALUES (1, NULL), (2, NULL), (3, NULL); INSERT INTO egg VALUES (1, 1), (2, 2), (3, 3);
UPDATE hen SET egg = 3 - id WHERE id < 3`)
	s.run("stream", "--once")
	s.sql(`DELETE FROM p WHERE id = 1; UPDATE p SET id = 102 WHERE id = 2; UPDATE p SET a = 50 WHERE id = 3;
UPDATE p SET n = 1; UPDATE p SET a = NULL WHERE id = 4; REPLACE INTO p VALUES (5, 60, '0', 2);
INSERT INTO p VALUES (6, 0, '0', 0) ON DUPLICATE KEY UPDATE id = 106; DELETE FROM p WHERE id = 102;
DELETE p, owned FROM p JOIN owned ON owned.p = p.id WHERE id = 9;
BEGIN; DELETE FROM p WHERE id = 10; INSERT INTO p VALUES (10, 70, '0', 0); INSERT INTO owned VALUES (10, 2); COMMIT;
DELETE FROM tree WHERE id IN (1, 5, 6); DELETE FROM boss WHERE id IN (1, 4, 5); DELETE FROM hen WHERE id = 1;
SET foreign_key_checks = 0; DELETE FROM p WHERE id = 7; UPDATE p SET id = 108 WHERE id = 8`)
	s.checkNoCopyNeeded()
}

func cascadesUnderCollations(t *testing.T, s mysqlSite) {
	collations := []string{"utf8mb4_general_ci", "utf8mb4_unicode_ci", "latin1_swedish_ci", "utf8mb4_bin"}
	if s.server.MariaDB {
		collations = append(collations, "utf8mb4_uca1400_ai_ci", "utf8mb4_general_nopad_ci")
	} else {
		collations = append(collations, "utf8mb4_0900_ai_ci", "utf8mb4_0900_bin")
	}
	var create, write strings.Builder
	for _, collation := range collations {
		fmt.Fprintf(&create, `CREATE TABLE p_%[1]s (id varchar(9) COLLATE %[1]s PRIMARY KEY);
CREATE TABLE c_%[1]s (n int AUTO_INCREMENT PRIMARY KEY, p varchar(9) COLLATE %[1]s,
	FOREIGN KEY (p) REFERENCES p_%[1]s (id) %[2]s);
INSERT IGNORE INTO p_%[1]s VALUES %[3]s; INSERT INTO c_%[1]s (p) VALUES %[3]s;`, collation, cascading,
			"('ann'), ('ANN'), ('ann '), ('änn'), ('a nn'), ('bob'), ('Bob'), ('bób'), ('ss'), ('ß'), ('s'), ('eve'), ('EVE'), ('')")
		fmt.Fprintf(&write, `DELETE FROM p_%[1]s WHERE id IN ('ann', 'ss'); UPDATE p_%[1]s SET id = 'rob' WHERE id = 'bob';
UPDATE p_%[1]s SET id = 'Eve' WHERE id = 'eve';`, collation)
	}
	s.sql(create.String())
	s.run("stream", "--once")
	s.sql(write.String())
	s.checkNoCopyNeeded()
}

func cascadesFollowTheKeysOfTheirTime(t *testing.T, s mysqlSite) {
	s.sql("CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p SELECT i FROM " + mysqlNumbers(9))
	s.run("stream", "--once")
	s.sql(`CREATE TABLE c (id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
INSERT INTO c SELECT id, id FROM p; DELETE FROM p WHERE id = 1;
ALTER TABLE c DROP FOREIGN KEY c_ibfk_1; DELETE FROM p WHERE id = 2;
SET foreign_key_checks = 0; ALTER TABLE c ADD CONSTRAINT f FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL;
SET foreign_key_checks = 1; DELETE FROM p WHERE id = 3;
ALTER TABLE p RENAME COLUMN id TO n; RENAME TABLE p TO q; ALTER TABLE c RENAME COLUMN p TO q; DELETE FROM q WHERE n = 4;
ALTER TABLE c ADD note text; INSERT INTO c VALUES (55, 5, 'x'); DELETE FROM q WHERE n = 5;
TRUNCATE c; INSERT INTO c VALUES (77, 7, 'x'); DELETE FROM q WHERE n IN (6, 7)`)
	s.checkNoCopyNeeded()
}

func cascadesThroughMasks(t *testing.T, s mysqlSite) {
	s.env = append(s.env, "WALTRAIL_ENCRYPTION_KEY="+s.newKeyFile("encryption"))
	s.sql(`CREATE TABLE users (id int PRIMARY KEY, email varchar(50) UNIQUE);
CREATE TABLE mails (id int PRIMARY KEY, email varchar(50), body text, FOREIGN KEY (email) REFERENCES users (email)` + cascading + `);
CREATE TABLE cards (id int PRIMARY KEY, user int, pin text, FOREIGN KEY (user) REFERENCES users (id)` + cascading + `);
CREATE TABLE uses (id int PRIMARY KEY, card int, FOREIGN KEY (card) REFERENCES cards (id)` + cascading + `);
INSERT INTO users VALUES (1, 'GONE-canary 1'), (2, 'GONE-canary 2');
INSERT INTO mails VALUES (1, 'GONE-CANARY 1', 'KEPT-canary'), (2, 'GONE-canary 2', 'KEPT-canary');
INSERT INTO cards VALUES (1, 1, 'GONE-canary'), (2, 2, 'GONE-canary'); INSERT INTO uses VALUES (1, 1), (2, 2)`)
	s.configure(`tables:
	users: {columns: {id: hash, email: encrypt}}
	mails: {columns: {email: encrypt}}
	cards: {columns: {id: hash, user: hash, pin: redact}}
	uses: {columns: {card: hash}}
`)
	logs := s.run("stream", "--once").stderr
	s.sql("DELETE FROM users WHERE id = 1; UPDATE users SET id = 3, email = 'GONE-canary 3'")
	logs += s.run("run", "--once").stderr
	s.run("diff")
	equal(t, "stale tables", s.staleTables(), "")
	checkCanaries(t, s.archive, logs)
}

func cascadesThatCannotBeKnown(t *testing.T, s mysqlSite) {
	s.env = append(s.env, "WALTRAIL_EXCLUDE=outside")
	child := func(name, parent, more string) string {
		return fmt.Sprintf(`CREATE TABLE %s (id int PRIMARY KEY, p int, %s FOREIGN KEY (p) REFERENCES %s (id) %s);
INSERT INTO %[1]s (id, p) VALUES (1, 1), (2, 2), (3, 3);`, name, more, parent, cascading)
	}
	s.sql("CREATE TABLE top (id int PRIMARY KEY); INSERT INTO top VALUES (1), (2), (3);" +
		child("outside", "top", "") + child("below_outside", "outside", "") +
		child("filtered", "top", "kind int DEFAULT 1,") + child("below_filtered", "filtered", "") +
		child("hidden", "top", "") + child("computed", "top", "g int AS (p + 1) VIRTUAL,") + child("fine", "top", "") +
		"UPDATE filtered SET kind = 0 WHERE id = 1")
	s.configure("tables:\n\tfiltered: {rows: {kind: [1]}}\n\thidden: {columns: {p: redact}}\n")
	s.expect(0, args("doctor"), "cascade to unknown.below_outside")
	s.run("stream", "--once")
	s.sql("DELETE FROM top WHERE id = 1; UPDATE top SET id = 9 WHERE id = 2")
	s.run("stream", "--once")
	s.run("diff")
	equal(t, "stale tables", s.staleTables(), "below_filtered below_outside computed hidden")
}

// cascadeSchema has parents, two levels of children, and rows that lose their parent.
func cascadeSchema(parents int) string {
	return `CREATE TABLE carts (id int PRIMARY KEY);
CREATE TABLE items (id int PRIMARY KEY, cart int, note text, FOREIGN KEY (cart) REFERENCES carts (id)` + cascading + `);
CREATE TABLE options (id int PRIMARY KEY, item int, FOREIGN KEY (item) REFERENCES items (id)` + cascading + `);
CREATE TABLE visits (id int PRIMARY KEY, cart int, FOREIGN KEY (cart) REFERENCES carts (id) ON DELETE SET NULL ON UPDATE CASCADE);
INSERT INTO carts SELECT i FROM ` + mysqlNumbers(parents) + `;
INSERT INTO items SELECT i, 1 + i % ` + fmt.Sprint(parents) + `, repeat('x', 20) FROM ` + mysqlNumbers(3000) + `;
INSERT INTO options SELECT id, id FROM items; INSERT INTO visits SELECT id, cart FROM items;`
}

// cascadeStatement returns the n-th random write to cascadeSchema with 1,000 parents.
func cascadeStatement(random *rand.Rand, n int) string {
	cart := 1 + random.IntN(1000)
	return []string{
		fmt.Sprintf("DELETE FROM carts WHERE id = %d", cart),
		fmt.Sprintf("REPLACE INTO carts VALUES (%d)", cart),
		fmt.Sprintf("UPDATE carts SET id = %d WHERE id = %d", 10000+n, cart),
		fmt.Sprintf("UPDATE items SET id = %d WHERE id = %d", 10000+n, cart),
		fmt.Sprintf("INSERT INTO items SELECT %d, id, NULL FROM carts WHERE id = %d", 10000+n, cart),
		fmt.Sprintf("UPDATE items SET note = 'n%d' WHERE cart = %d", n, cart),
	}[random.IntN(6)]
}

// withCascades adds a write to cascadeSchema to each of a workload's.
func withCascades(conn *client.Conn, write func(*rand.Rand, int) error) func(*rand.Rand, int) error {
	return func(random *rand.Rand, n int) error {
		if _, err := conn.Execute(cascadeStatement(random, n)); err != nil {
			return err
		}
		return write(random, n)
	}
}

func (s *site) staleByCascade() string {
	return s.duck("SELECT DISTINCT after['stale'] FROM raw WHERE op = 's' AND after['stale'] LIKE '%cascad%'")
}

func cascadesDuringACopy(t *testing.T, s mysqlSite) {
	s.sql(cascadeSchema(1000))
	conn := s.server.Connect(t, s.name)
	process := s.startStreaming("stream", "--flush-interval", "100ms", "--copy-rate", "100KB")
	random := rand.New(rand.NewPCG(5, 6))
	n := 0
	testenv.Eventually(t, "every table is copied", func() bool {
		for range 5 {
			n++
			_, err := conn.Execute(cascadeStatement(random, n))
			require.NoError(t, err)
		}
		return strings.Count(process.Log(), "table copied") >= 4
	})
	s.stop(process)
	s.checkNoCopyNeeded()
	equal(t, "rows were corrected", s.duck("SELECT count(*) > 0 FROM raw WHERE op = 'd' AND copy_id IS NOT NULL"), "true")
	s.run("run", "--once")
	for _, table := range []string{"items", "options", "visits"} {
		equal(t, "the current versions of "+table,
			s.query("SELECT count(*) AS n FROM copying."+table+"_versions WHERE valid_to IS NULL"),
			"n\n"+s.sql("SELECT count(*) FROM "+table))
	}
}

// One delete cascades to many batches, and the archive loses its last ones, as if the streamer had been killed there.
func cascadesResume(t *testing.T, s mysqlSite) {
	s.sql(cascadeSchema(2))
	s.run("stream", "--once")
	s.sql("DELETE FROM carts")
	s.run("stream", "--once", "--batch-size", "16KiB")
	later := s.duck(`SELECT DISTINCT filename FROM read_parquet('` + s.archive + `/batches/*/*.parquet', filename = true)
WHERE op = 'd' ORDER BY filename OFFSET 2 LIMIT 1`)
	batches, err := filepath.Glob(s.archive + "/batches/*/*.parquet")
	require.NoError(t, err)
	require.Contains(t, batches, later)
	for _, batch := range batches[slices.Index(batches, later):] {
		require.NoError(t, os.Remove(batch))
	}
	s.checkNoCopyNeeded()
	equal(t, "the changes", s.duck("SELECT count(*), count(DISTINCT (table_name, before['id'])) FROM raw WHERE op IN ('d', 'u')"),
		"9002|9002")
}

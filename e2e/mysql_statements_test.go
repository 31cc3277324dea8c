//go:build services

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestMySQLCopiesOnlyWhatItMust(t *testing.T) {
	t.Parallel()
	for flavor, mariaDB := range map[string]bool{"mysql": false, "mariadb": true} {
		t.Run(flavor, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartMySQL(t, mariaDB, "--log-bin-trust-function-creators=ON")
			part := func(name string, test func(*testing.T, mysqlSite)) {
				t.Run(name, func(t *testing.T) {
					server.SQL(t, "CREATE DATABASE "+name)
					test(t, mysqlSite{siteAt(t, server.URL(name)), server, name})
				})
			}
			part("xa", mysqlXA)
			part("writes", mysqlLoggedWrites)
			part("alters", mysqlHarmlessAlters)
			part("conversions", mysqlConvertingAlters)
			part("engines", mysqlUncaptured)
		})
	}
}

// withXA makes two in three transactions XA ones, and puts one that is rolled back before some of them.
func withXA(execute func(string) error) func(string) error {
	transactions := 0
	return func(statement string) error {
		if statement == "BEGIN" {
			transactions++
		}
		script := map[string][]string{
			"BEGIN1": {
				"XA START 'w'", "INSERT INTO ledger VALUES (-9)", "DELETE FROM accounts LIMIT 3", "XA END 'w'",
				"XA PREPARE 'w'", "XA ROLLBACK 'w'", "XA START 'w'",
			},
			"COMMIT1": {"XA END 'w'", "XA PREPARE 'w'", "DO SLEEP(0.02)", "XA COMMIT 'w'"},
			"BEGIN2":  {"XA START 'w'"},
			"COMMIT2": {"XA END 'w'", "XA COMMIT 'w' ONE PHASE"},
		}[fmt.Sprint(statement, transactions%3)]
		if script == nil {
			return execute(statement)
		}
		for _, step := range script {
			if err := execute(step); err != nil {
				return err
			}
		}
		return nil
	}
}

// staleSince catches up, and returns the tables that have turned stale in doing so.
func (s mysqlSite) staleSince(flags ...string) string {
	s.t.Helper()
	last := s.duck("SELECT max(seq) FROM raw")
	s.run(append([]string{"stream", "--once"}, flags...)...)
	return s.duck("SELECT coalesce(string_agg(DISTINCT table_name, ' ' ORDER BY table_name), '') FROM raw " +
		"WHERE op = 's' AND after['stale'] <> '' AND seq > " + last)
}

func mysqlXA(t *testing.T, s mysqlSite) {
	prepare := func(id, statement string) {
		s.sql(fmt.Sprintf("XA START '%s'; %s; XA END '%[1]s'; XA PREPARE '%[1]s'", id, statement))
	}
	s.configure("tables:\n\tt: {columns: {secret: drop}}\n")
	s.sql("CREATE TABLE t (id int PRIMARY KEY, secret longtext, note text); CREATE TABLE other (id int PRIMARY KEY)")
	prepare("early", "INSERT INTO t VALUES (0, NULL, 'KEPT-canary')")
	s.run("stream", "--once")
	s.sql("XA COMMIT 'early'")
	equal(t, "stale after a transaction from before the archive", s.staleSince(), "other t")

	prepare("a", "INSERT INTO t VALUES (1, 'GONE-canary', NULL)")
	prepare("b", "INSERT INTO t VALUES (2, NULL, 'GONE-canary')")
	prepare("c", "INSERT INTO t VALUES (3, NULL, NULL)")
	s.sql("INSERT INTO t VALUES (4, NULL, NULL); XA COMMIT 'c'")
	s.run("copy", "t")
	equal(t, "stale while some are prepared", s.staleSince(), "")
	s.run("diff")

	s.sql("XA ROLLBACK 'b'; FLUSH BINARY LOGS; XA COMMIT 'a'")
	// These have more rows than the streamer holds back.
	const large = "INSERT INTO t VALUES (%d, REPEAT('x', 9000000), NULL)"
	prepare("a", fmt.Sprintf(large, 5))
	s.sql("XA START 'one'; " + fmt.Sprintf(large, 6) + "; XA END 'one'; XA COMMIT 'one' ONE PHASE; XA COMMIT 'a'")
	equal(t, "stale after the commits", s.staleSince(), "")
	equal(t, "inserts", s.duck("SELECT string_agg(after['id'], ' ' ORDER BY seq) FROM raw WHERE op = 'c'"), "4 3 1 6 5")

	prepare("purged", "DELETE FROM t WHERE id > 4")
	s.sql("FLUSH BINARY LOGS; INSERT INTO other VALUES (1)")
	s.run("stream", "--once")
	testenv.Eventually(t, "one binlog is left", func() bool {
		logs := strings.Split(s.sql("SHOW BINARY LOGS"), "\n")
		s.sql("PURGE BINARY LOGS TO '" + strings.Fields(logs[len(logs)-1])[0] + "'")
		return len(logs) == 1
	})
	s.sql("XA COMMIT 'purged'")
	equal(t, "stale after its rows were purged", s.staleSince(), "t")
	s.run("diff")
	checkCanaries(t, s.archive, s.run("run", "--once").stderr)
}

func mysqlLoggedWrites(t *testing.T, s mysqlSite) {
	s.sql(`CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b LIKE a; CREATE TABLE log LIKE a;
CREATE TABLE child (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES a (id) ON DELETE CASCADE);
INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO b VALUES (1, 1); INSERT INTO child VALUES (2);
CREATE VIEW v AS SELECT * FROM b; CREATE DATABASE percona; CREATE TABLE percona.checksums (n bigint);
CREATE TABLE percona.fires (n int);
CREATE TRIGGER percona.g AFTER INSERT ON percona.fires FOR EACH ROW INSERT INTO writes.log VALUES (NEW.n, LENGTH('it''s'));
CREATE USER reader@'127.0.0.1'; GRANT SELECT, LOCK TABLES ON writes.* TO reader@'127.0.0.1';
GRANT REPLICATION SLAVE, REPLICATION CLIENT, PROCESS ON *.* TO reader@'127.0.0.1';
DELIMITER //
CREATE FUNCTION bump() RETURNS int BEGIN UPDATE log SET n = n + 1; RETURN 1; END//`)
	s.run("stream", "--once")

	const checksum = "REPLACE INTO percona.checksums (n) SELECT BIT_XOR(CRC32(CONCAT_WS('#', id, n))) FROM a"
	for _, c := range [][2]string{
		{checksum, ""},
		{"UPDATE a x JOIN b ON b.id = x.id SET x.n = b.n + 1", "a"},
		{"USE percona; INSERT INTO fires VALUES (1)", "log"},
		{"UPDATE v SET n = bump()", "b log"},
		{"DELETE FROM a WHERE id = 2", "a child"},
		{"INSERT INTO percona.fires VALUES (2); DROP TRIGGER percona.g", "a b child log"},
	} {
		s.sql("SET binlog_format = STATEMENT; " + c[0])
		equal(t, c[0], s.staleSince(), c[1])
	}

	reader := "--source=mysql://reader@" + s.server.Address() + "/writes"
	s.sql("SET binlog_format = STATEMENT; " + checksum)
	equal(t, "a checksum, for a user who cannot see its table", s.staleSince(reader), "")
	s.sql("SET binlog_format = STATEMENT; DELETE FROM b")
	equal(t, "a write, for a user who cannot see triggers", s.staleSince(reader), "a b child log")
	s.checkEqual()
}

func mysqlHarmlessAlters(t *testing.T, s mysqlSite) {
	s.sql(`CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, name varchar(9), state enum('a', 'b'), price decimal(5,2),
seen datetime); INSERT INTO t VALUES (1, 'x', 'b', 1.5, '2026-01-02 03:04:05'), (2, NULL, NULL, NULL, NULL);
CREATE TABLE loose (n int); INSERT INTO loose VALUES (1), (2)`)
	s.run("run", "--once")
	s.sql(`ALTER TABLE t MODIFY state enum('a', 'b', 'c') COMMENT 'now three', CHANGE name label varchar(300);
ALTER TABLE t ADD flag tinyint NOT NULL DEFAULT 0, ADD rate decimal(6,3) DEFAULT -1.5, ADD word varchar(9) DEFAULT 'it''s é',
ADD kind enum('p', 'q') NOT NULL, ADD yes bool DEFAULT TRUE, ADD day date DEFAULT '2026-03-04', ADD f float DEFAULT 0.1,
ADD body text NOT NULL, ADD bits bit(3) DEFAULT b'101', ADD gone int DEFAULT 1;
ALTER TABLE t CHANGE flag marked int NOT NULL DEFAULT 5, DROP gone; ALTER TABLE t ADD gone int DEFAULT 2;
INSERT INTO t (id, label, state, body) VALUES (3, REPEAT('y', 300), 'c', 'z');
ALTER TABLE t MODIFY id bigint NOT NULL AUTO_INCREMENT, MODIFY price decimal(12,2), MODIFY seen datetime(3);
INSERT INTO t (id, price, body) VALUES (5000000000, 1234567.89, '');
ALTER TABLE loose ADD m int NOT NULL DEFAULT 7; DELETE FROM loose WHERE n = 1`)
	equal(t, "stale tables", s.staleSince(), "")
	s.checkEqual()
	s.run("run", "--once")
	equal(t, "the rows, by a bare name", s.query("SELECT id, price, marked, gone, word FROM t ORDER BY id"),
		lines("id,price,marked,gone,word", `1,1.50,0,2,"it's é"`, `2,NULL,0,2,"it's é"`, `3,NULL,5,2,"it's é"`,
			`5000000000,1234567.89,5,2,"it's é"`))
	s.run("verify")
}

func mysqlConvertingAlters(t *testing.T, s mysqlSite) {
	s.sql(`CREATE TABLE shrunk (v varchar(9)); INSERT INTO shrunk VALUES ('a');
CREATE TABLE recoded (v varchar(9) CHARACTER SET utf8mb4) CHARSET latin1; INSERT INTO recoded VALUES ('Жук');
CREATE TABLE nulls (v int); INSERT INTO nulls VALUES (NULL); CREATE TABLE timed LIKE nulls; INSERT INTO timed VALUES (1);
CREATE TABLE labels (v enum('a', 'b')); INSERT INTO labels VALUES ('b');
CREATE TABLE numbered (v int PRIMARY KEY); INSERT INTO numbered VALUES (0)`)
	s.run("stream", "--once")
	s.sql(`SET sql_mode = ''; ALTER TABLE shrunk MODIFY v varchar(50); INSERT INTO shrunk VALUES (REPEAT('x', 50));
ALTER TABLE shrunk MODIFY v varchar(20); ALTER TABLE recoded MODIFY v varchar(20); ALTER TABLE nulls MODIFY v int NOT NULL;
ALTER TABLE timed ADD at datetime DEFAULT CURRENT_TIMESTAMP; ALTER TABLE labels MODIFY v enum('a', 'c');
ALTER TABLE numbered MODIFY v int AUTO_INCREMENT;
CREATE TABLE young (v varchar(50)); INSERT INTO young VALUES ('abcdef'); ALTER TABLE young MODIFY v varchar(2)`)
	equal(t, "stale tables", s.staleSince(), "labels nulls numbered recoded shrunk timed young")
	s.checkEqual()
}

func mysqlUncaptured(t *testing.T, s mysqlSite) {
	const cause = "has the engine MyISAM"
	s.sql(`CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE legacy (id int) ENGINE = MyISAM; INSERT INTO legacy VALUES (1);
DROP DATABASE IF EXISTS restored; CREATE DATABASE restored`)
	restored := s.server.URL("restored")
	s.expect(0, args("run", "--once"), "engines.legacy", cause)
	s.expect(0, args("restore", "--to", restored), "not in the archive: engines.legacy "+cause)
	s.expect(1, args("restore", "--to", restored, "--table", "legacy"), cause)
	s.expect(0, args("verify", "--report", "-"), "engines.legacy", cause)

	s.sql("ALTER TABLE legacy ENGINE = InnoDB")
	s.run("run", "--once")
	require.NotContains(t, s.run("restore", "--to", restored, "--table", "legacy").stdout, cause)
	s.expect(0, args("verify", "--report", "-"), cause)

	s.expect(2, args("stream", "--once", "--tables", "{t: {insert_only: true}}"), "insert_only is for PostgreSQL")
	s.sql(`CREATE TABLE mysql.rds_configuration (name varchar(99), value varchar(99));
INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL)`)
	s.expect(1, args("doctor"), "rds_set_configuration")
	s.sql("UPDATE mysql.rds_configuration SET value = '72'")
	s.run("doctor")
}

//go:build services

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

type mysqlSite struct {
	*site
	server *testenv.MySQL
	name   string
}

// Each part has a database of its own, on one server of each kind. The last ones spoil that.
func TestMySQL(t *testing.T) {
	t.Parallel()
	for flavor, mariaDB := range map[string]bool{"mysql": false, "mariadb": true} {
		t.Run(flavor, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartMySQL(t, mariaDB, "--default-time-zone=+05:30")
			part := func(name string, test func(*testing.T, mysqlSite)) {
				t.Run(name, func(t *testing.T) {
					server.SQL(t, "CREATE DATABASE "+name)
					test(t, mysqlSite{siteAt(t, server.URL(name)), server, name})
				})
			}
			part("types", mysqlValues)
			part("ranges", mysqlKeys)
			part("statements", mysqlStatements)
			part("doubts", mysqlDoubts)
			if mariaDB {
				part("dialect", mariaDBStatements)
			}
			part("masks", mysqlMasks)
			part("unlogged", mysqlUnloggedRows)
			part("renames", mysqlMasksInABacklog)
			part("locks", mysqlGiveWay)
			part("doctor", mysqlDoctor)
			part("gaps", mysqlGaps)
			part("failover", mysqlFailover)
		})
	}
}

func (s mysqlSite) sql(script string) string {
	s.t.Helper()
	return s.server.SQL(s.t, "USE "+s.name+";\n"+script)
}

// checkEqual catches up, and compares by diff and by a restore.
func (s mysqlSite) checkEqual() {
	s.t.Helper()
	s.run("stream", "--once")
	s.run("diff")
	s.sql("DROP DATABASE IF EXISTS restored; CREATE DATABASE restored")
	s.run("restore", "--to", s.server.URL("restored"))
	sameLines(s.t, s.server.Rows(s.t, "restored"), s.server.Rows(s.t, s.name))
}

func (s mysqlSite) staleTables() string {
	return s.duck("SELECT coalesce(string_agg(DISTINCT table_name, ' ' ORDER BY table_name), '') FROM raw WHERE op = 's' AND after['stale'] <> 'it has not been copied yet'")
}

func mysqlValues(t *testing.T, s mysqlSite) {
	// Each has a type, and then values with their texts.
	cases := [][]string{
		{
			"year",
			"2155",
			"2155",
			"'0000'",
			"0",
		},
		{"tinyint unsigned", "255", "255"},
		{"tinyint", "-128", "-128"},
		{"mediumint unsigned", "16777215", "16777215"},
		{"mediumint", "-8388608", "-8388608"},
		{
			"int(8) unsigned zerofill",
			"4294967295",
			"4294967295",
			"7",
			"7",
		},
		{"bigint unsigned", "18446744073709551615", "18446744073709551615"},
		{"bigint", "-9223372036854775808", "-9223372036854775808"},
		{
			"decimal(65,30)",
			"-1.5",
			"-1.500000000000000000000000000000",
		},
		{"decimal(6,2) zerofill", "12.5", "12.50", "0", "0.00"},
		{"decimal(4,4)", "-0.0001", "-0.0001"},
		{
			"float",
			"1.2345678",
			"1.2345678",
			"3.4e38",
			"3.4e+38",
		},
		{"float(7,2)", "1.1", "1.1"},
		{"double", "0.1e0 + 0.2e0", "0.30000000000000004", "5e-324", "5e-324"},
		{"date", "'0000-00-00'", "0000-00-00", "'2026-02-31'", "2026-02-31", "'2026-00-01'", "2026-00-01"},
		{
			"datetime(3)",
			"'9999-12-31 23:59:59.120'",
			"9999-12-31 23:59:59.12",
			"0",
			"0000-00-00 00:00:00",
			"'1000-01-01 00:00:10'",
			"1000-01-01 00:00:10",
		},
		{
			"timestamp(6) NULL",
			"'2026-03-04 05:30:00.000001'",
			"2026-03-04 00:00:00.000001+00",
			"0",
			"0000-00-00 00:00:00+00",
		},
		{"time(2)", "'-838:59:58.99'", "-838:59:58.99", "'-00:00:00.01'", "-00:00:00.01", "'10:00:00'", "10:00:00"},
		{
			"enum('a', 'it''s', 'é') CHARACTER SET latin1",
			"'é'",
			"é",
			"2",
			"it's",
			"'none'",
			"",
		},
		{"set('a', 'b', 'ü')", "'ü,a'", "a,ü", "''", ""},
		{"bit(1)", "1", "1"},
		{"bit(64)", "x'ffffffffffffffff'", "18446744073709551615"},
		{
			"binary(4)",
			"x'0100'",
			`\x01000000`,
		},
		{"varbinary(9)", "x'00ff00'", `\x00ff00`, "''", `\x`},
		{"longblob", "x'5c27'", `\x5c27`},
		{
			"char(200)",
			"'🙂 '",
			"🙂",
		},
		{"varchar(300)", `'a''\\ '`, `a'\ `},
		{"text CHARACTER SET latin1", "x'80e981'", "€é\u0081"},
		{"char(3) CHARACTER SET cp1251", "'Жук'", "Жук", "x'98'", "\uFFFDhex:98"},
		{
			"varchar(9) CHARACTER SET sjis",
			"'表aｱ'",
			"表aｱ",
		},
		{"varchar(9) CHARACTER SET ujis", "'丂日'", "丂日"},
		{"char(4) CHARACTER SET utf16", "'a🙂'", "a🙂"},
		{"tinytext CHARACTER SET utf32", "'é'", "é"},
		{"point", "POINT(1, 2)", `\x000000000101000000000000000000f03f0000000000000040`},
	}
	if s.server.MariaDB {
		cases = append(cases, []string{"json", `'{"b":1.0,  "a":[]}'`, `{"b":1.0,  "a":[]}`},
			[]string{"inet6", "'::1'", `\x00000000000000000000000000000001`},
			[]string{"uuid", "'123e4567-e89b-12d3-a456-426655440000'", `\x123e4567e89b12d3a456426655440000`})
	} else {
		cases = append(cases, []string{"varchar(9) CHARACTER SET gb18030", "'中🙂'", "中🙂"}, []string{
			"json",
			`'{"bb":1.0,"a":["<&>\\u2028\\\\u003c, \\"",1e100,18446744073709551615,null]}'`,
			"{\"a\": [\"<&>\u2028\\\\u003c, \\\"\", 1e100, 18446744073709551615, null], \"bb\": 1.0}",
			"JSON_ARRAY(DATE '2026-01-02', 1.5)",
			`["2026-01-02", 1.5]`,
			`'"s"'`,
			`"s"`,
		})
	}
	var columns, inserts, want []string
	for i, c := range cases {
		columns = append(columns, fmt.Sprintf("c%02d %s", i, c[0]))
		for pair := range slices.Chunk(c[1:], 2) {
			inserts = append(inserts, fmt.Sprintf("INSERT INTO `o'dd``t` (c%02d) VALUES (%s);", i, pair[0]))
			want = append(want, fmt.Sprintf("c%02d=%s", i, pair[1]))
		}
	}
	insert := "SET sql_mode = 'ALLOW_INVALID_DATES';" + strings.Join(inserts, "\n")
	s.sql("CREATE TABLE `o'dd``t` (id int AUTO_INCREMENT PRIMARY KEY, " + strings.Join(columns, ", ") + ");" + insert)
	s.run("stream", "--once")
	s.sql(insert)
	s.run("stream", "--once")
	for _, op := range []string{"r", "c"} {
		sameLines(
			t,
			strings.Split(s.duck(`SELECT e.key || '=' || e.value FROM (SELECT seq, unnest(map_entries(after)) AS e FROM raw WHERE op = '`+op+`') WHERE e.key <> 'id' AND e.value IS NOT NULL ORDER BY seq`),
				"\n"),
			want,
		)
	}
	s.sql(map[bool]string{false: "SET binlog_transaction_compression = ON; SET gtid_next = 'AUTOMATIC:tagged';", true: "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10; SET gtid_domain_id = 7; SET gtid_seq_no = 50;"}[s.server.MariaDB] + insert)
	s.checkEqual()
	equal(t, "stale tables", s.staleTables(), "")
	s.run("run", "--once")
	s.run("verify")
	equal(t, "typed values",
		s.query("SELECT max(c06) AS u, max(c15)::text AS latest, count(c14) AS dates FROM types.o_dd_t"),
		"u,latest,dates\n18446744073709551615,9999-12-31 23:59:59.12,0")
	s.sql("SET sql_mode = 'ALLOW_INVALID_DATES'; DELETE FROM `o'dd``t` WHERE id % 5 = 0; UPDATE `o'dd``t` SET id = -id")
	s.checkEqual()

	s.expect(1, args("restore", "--to", s.server.URL("restored")), "not empty")
	s.sql("USE restored; TRUNCATE `o'dd``t`; ALTER TABLE `o'dd``t` MODIFY c13 float")
	s.expect(1, args("restore", "--to", s.server.URL("restored")), "rounded, cut or changed")
	equal(t, "rows after the failure", s.sql("SELECT count(*) FROM restored.`o'dd``t`"), "0")
	s.sql("SET sql_log_bin = 0; DELETE FROM `o'dd``t` LIMIT 1")
	s.expect(1, args("diff", "--repair"), "extra")
	s.checkEqual()
}

// Each table has more rows than a copy's first range.
func mysqlKeys(t *testing.T, s mysqlSite) {
	script := "CREATE TABLE n (i int NOT NULL UNIQUE); INSERT INTO n WITH RECURSIVE d (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i < 49) SELECT a.i * 50 + b.i FROM d a, d b;"
	tables := [][2]string{
		{
			"a varchar(9) CHARACTER SET latin1, b int, PRIMARY KEY (a, b)",
			"ELT(1 + i % 4, 'é', 'E', 'z', ''''), i",
		},
		{"a enum('z', 'a'), b bigint unsigned, PRIMARY KEY (b, a)", "1 + i % 2, 18446744073709551615 - i DIV 2"},
		{
			"a text, PRIMARY KEY (a(9))",
			"i",
		},
		{"a timestamp(3), b binary(3), PRIMARY KEY (a, b)", "FROM_UNIXTIME(1 + i DIV 3 / 10), i % 3"},
		{"a int, b int, PRIMARY KEY (a, b DESC)", "i % 3, i"},
		{"a decimal(30,2) PRIMARY KEY, g int AS (a + 1) VIRTUAL, h int AS (a + 2) STORED", ""},
	}
	if s.server.MariaDB {
		tables = append(tables, [2]string{"a uuid PRIMARY KEY, b text, UNIQUE (b)", "UUID(), i"})
	} else {
		tables = append(tables, [2]string{"a int PRIMARY KEY, b int, INDEX ((a + b))", "i, i"})
	}
	var deletes string
	for i, table := range tables {
		script += fmt.Sprintf("CREATE TABLE t%d (%s); INSERT INTO t%[1]d %[3]s FROM n;", i, table[0],
			map[bool]string{true: "(a) SELECT i / 4", false: "SELECT " + table[1]}[table[1] == ""])
		deletes += fmt.Sprintf("DELETE FROM t%d LIMIT 3;", i)
	}
	s.sql(script)
	s.run("stream", "--once")
	equal(t, "copied rows",
		s.duck("SELECT DISTINCT count(*), count(DISTINCT after) FROM raw WHERE op = 'r' GROUP BY table_name"),
		"2500|2500")
	s.sql(deletes + "UPDATE t5 SET a = -a; UPDATE n SET i = -i")
	s.checkEqual()
	equal(t, "stale tables", s.staleTables(), "")
}

func mysqlStatements(t *testing.T, s mysqlSite) {
	s.sql(`CREATE TABLE a (id int PRIMARY KEY, x int, y int); INSERT INTO a VALUES (1, 8, 1); CREATE TABLE gone (id int); CREATE TABLE swap LIKE a; INSERT INTO swap VALUES (5, 5, 5);
CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (5), PARTITION p1 VALUES LESS THAN MAXVALUE); INSERT INTO parts VALUES (1), (9);
CREATE TABLE filled LIKE a; INSERT INTO filled VALUES (1, 1, 1); CREATE TABLE narrowed (v varchar(9)); INSERT INTO narrowed VALUES ('abcdef');`)
	s.run("stream", "--once")
	s.sql("/* why */ alter table `a` add z text, RENAME COLUMN x TO y, RENAME COLUMN y TO x, ADD INDEX (id); INSERT INTO a VALUES (2, 3, 4, 'z'); ALTER TABLE a DROP y;" + `
RENAME TABLE a TO tmp, swap TO a, tmp TO swap; UPDATE swap SET x = 7 WHERE id = 2; DROP TABLE gone;
CREATE TABLE made AS SELECT 1 AS n; CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1); TRUNCATE b; INSERT INTO b VALUES (2);
SET sql_mode = 'ANSI_QUOTES'; ALTER TABLE "b" RENAME "é b"; BEGIN; INSERT INTO a VALUES (6, 6, 6); SAVEPOINT s; DELETE FROM a; ROLLBACK TO s; COMMIT;
CREATE TEMPORARY TABLE a (id int); DROP TEMPORARY TABLE a;`)
	s.checkEqual()
	equal(t, "stale tables, and copies", s.staleTables()+s.duck("SELECT count(*) FROM raw WHERE op = 'r'"), "6")
	contains(t, s.duck("SELECT after['what'], after['ddl'] FROM raw WHERE op = 's'"), "x to y",
		"alter table `a` add z text", "drop table")
	s.sql("SET sql_mode = ''; ALTER TABLE parts DROP PARTITION p0; ALTER TABLE filled ADD f int AS (id + 6) STORED; ALTER TABLE narrowed MODIFY v varchar(2)")
	s.checkEqual()
	equal(t, "stale tables", s.staleTables(), "filled narrowed parts")
	s.run("run", "--once")
	equal(t, "the warehouse", s.query("SELECT id, x, z FROM statements.swap ORDER BY id"), "id,x,z\n1,1,NULL\n2,7,z")
}

func mariaDBStatements(t *testing.T, s mysqlSite) {
	s.sql("CREATE SEQUENCE ids NOCACHE; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (NEXTVAL(ids))")
	s.run("stream", "--once")
	s.sql(
		`RENAME TABLE IF EXISTS missing TO t; ALTER TABLE IF EXISTS missing RENAME TO t; RENAME TABLE IF EXISTS t TO u;
SET sql_mode = 'MSSQL'; TRUNCATE [u]; INSERT INTO u VALUES (NEXTVAL(ids)); ALTER TABLE u RENAME [a]]b]`,
	)
	s.run("stream", "--once")
	s.run("diff")
	equal(t, "changes", s.duck("SELECT table_name, op FROM raw WHERE op IN ('s', 'r', 'c', 't') ORDER BY seq"),
		lines("t|s", "t|r", "u|s", "u|t", "u|c", "a]b|s"))
}

func mysqlDoubts(t *testing.T, s mysqlSite) {
	s.sql(`CREATE TABLE parent (id int PRIMARY KEY, x int); CREATE TABLE child (id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
CREATE TABLE part LIKE parent; CREATE TABLE xa LIKE parent; CREATE TABLE spared LIKE parent;
INSERT INTO parent VALUES (1, 1), (2, 2); INSERT INTO child VALUES (1, 1), (2, 2); INSERT INTO part VALUES (1, 1);`)
	s.run("stream", "--once")
	s.sql("UPDATE parent SET x = 5; XA START 'one'; INSERT INTO xa VALUES (1, 1); XA END 'one'; XA COMMIT 'one' ONE PHASE")
	s.checkEqual()
	equal(t, "stale tables", s.staleTables(), "")
	s.sql(`DELETE FROM parent WHERE id = 1; XA START 'x'; INSERT INTO xa VALUES (2, 2); XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x';
SET binlog_row_image = MINIMAL; UPDATE part SET x = 9`)
	s.checkEqual()
	equal(t, "stale tables", s.staleTables(), "part")
	s.sql("XA START 'y'; INSERT INTO xa VALUES (3, 3); XA END 'y'; XA PREPARE 'y'")
	s.run("stream", "--once")
	s.sql("XA COMMIT 'y'; UPDATE parent SET id = 3")
	s.checkEqual()
	s.sql("SET binlog_format = STATEMENT; INSERT INTO spared VALUES (1, 1)")
	s.checkEqual()
	s.run("run", "--once")
	s.run("verify")
}

func mysqlMasks(t *testing.T, s mysqlSite) {
	s.sql(`CREATE TABLE users (id int PRIMARY KEY, email varchar(50), ssn text, name text, loud text AS (concat(ssn, '!')) STORED);
INSERT INTO users (id, email, ssn, name) VALUES (1, 'GONE-canary', 'GONE-canary', 'KEPT-canary')`)
	s.configure("tables:\n\tusers:\n\t\tcolumns: {email: hash, ssn: drop}\n")
	logs := s.run("run", "--once").stderr
	// The second part is how tools change a table online.
	s.sql(`ALTER TABLE users ALTER email SET DEFAULT 'GONE-canary'; UPDATE users SET ssn = 'GONE-canary 2';
CREATE TABLE _new LIKE users; INSERT INTO _new (id, email, ssn, name) SELECT id, email, ssn, name FROM users; RENAME TABLE users TO _old, _new TO users; DROP TABLE _old; INSERT INTO users (id) VALUES (2)`)
	logs += s.run("run", "--once", "--exclude", "_*").stderr
	s.sql("ALTER TABLE users RENAME COLUMN email TO mail; RENAME TABLE users TO people; INSERT INTO people (id) VALUES (3)")
	logs += s.run("run", "--once").stderr
	s.run("diff")
	checkCanaries(t, s.archive, logs)
	s.expect(2, args("init"), "for PostgreSQL")
}

func mysqlUnloggedRows(t *testing.T, s mysqlSite) {
	s.env = append(s.env, "WALTRAIL_EXCLUDE=middle")
	s.sql("DROP DATABASE IF EXISTS restored; CREATE DATABASE restored")
	s.sql(`CREATE TABLE top (id int PRIMARY KEY); CREATE TABLE middle (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES top (id) ON DELETE CASCADE);
CREATE TABLE leaf (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES middle (id) ON DELETE CASCADE); INSERT INTO top VALUES (1), (2); INSERT INTO middle VALUES (1); INSERT INTO leaf VALUES (1);
CREATE TABLE listed (id int PRIMARY KEY) PARTITION BY LIST (id) (PARTITION p VALUES IN (1, 2)); INSERT INTO listed VALUES (1), (2);
CREATE TABLE swapped (a int, b int, e enum('a', '👎'), j json); INSERT INTO swapped VALUES (1, 2, 2, JSON_ARRAY(1.50)); CREATE TABLE shadowed (id int); INSERT INTO shadowed VALUES (1)`)
	s.run("stream", "--once")
	s.sql(`CREATE TABLE converted (id int PRIMARY KEY) ENGINE = MyISAM; INSERT INTO converted VALUES (1); DELETE FROM top WHERE id = 1;
ALTER TABLE listed REORGANIZE PARTITION p INTO (PARTITION p VALUES IN (1)); INSERT INTO swapped (j) VALUES (JSON_ARRAY(CAST(REPEAT('a', 114) AS BINARY), CAST(REPEAT('a', 100) AS BINARY)))`)
	s.run("stream", "--once")
	s.sql(`ALTER TABLE converted ENGINE = InnoDB; CREATE TABLE brief (id int PRIMARY KEY, CONSTRAINT f FOREIGN KEY (id) REFERENCES top (id) ON DELETE CASCADE);
INSERT INTO brief VALUES (2); DELETE FROM top; ALTER TABLE brief DROP FOREIGN KEY f; /*M! SET binlog_alter_two_phase = 1 */;
ALTER TABLE swapped RENAME COLUMN a TO b, RENAME COLUMN b TO a, FORCE; SET binlog_format = MIXED; CREATE TEMPORARY TABLE shadowed (id int); TRUNCATE shadowed`)
	s.run("stream", "--once")
	s.run("diff")
	s.run("restore", "--to", s.server.URL("restored"))
	equal(t, "a restored row", s.sql("SELECT a, b, e, JSON_EXTRACT(j, '$[0]') = 1.5 FROM restored.swapped WHERE a = 2"),
		"2\t1\t"+s.sql("SELECT e FROM swapped WHERE a = 2")+"\t1")
}

func mysqlMasksInABacklog(t *testing.T, s mysqlSite) {
	s.env = append(s.env, "WALTRAIL_EXCLUDE=_*")
	s.sql("CREATE TABLE u (id int PRIMARY KEY, ssn text, note text); INSERT INTO u VALUES (1, NULL, 'KEPT-canary')")
	s.run("stream", "--once")
	s.configure("tables:\n\tu: {columns: {tax: drop}}\n")
	var logs string
	for i, script := range []string{
		"%s; ALTER TABLE u RENAME COLUMN ssn TO tax",
		"ALTER TABLE u ADD g text AS (concat(tax, '!')) STORED; %s; ALTER TABLE u DROP g; ALTER TABLE u ADD g text",
		"ALTER TABLE u RENAME COLUMN tax TO fiscal; %s",
		"CREATE TABLE _n LIKE u; INSERT INTO _n SELECT * FROM u; RENAME TABLE u TO _o, _n TO u; DROP TABLE _o; %s",
		"CREATE DATABASE away; RENAME TABLE u TO away.u; ALTER TABLE away.u RENAME COLUMN fiscal TO other; RENAME TABLE away.u TO u; %s",
	} {
		s.sql(fmt.Sprintf(script, fmt.Sprintf("INSERT INTO u (id, %s) VALUES (%d, 'GONE-canary')",
			[]string{"ssn", "tax", "fiscal", "fiscal", "other"}[i], i+2)))
		logs += s.run("stream", "--once").stderr
		checkCanaries(t, s.archive, logs)
	}
}

func mysqlGiveWay(t *testing.T, s mysqlSite) {
	s.sql("CREATE TABLE big (v longtext); INSERT INTO big WITH RECURSIVE d (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i < 299) SELECT REPEAT('x', 100000) FROM d")
	for _, statement := range []string{"FLUSH TABLES WITH READ LOCK", "ALTER TABLE big ADD n int"} {
		process := s.start("stream", "--copy-rate", "1KB")
		reading := func() string {
			return s.sql("SELECT count(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE 'SELECT `v`%'")
		}
		testenv.Eventually(t, "the copy holds its lock", func() bool { return reading() == "1" })
		s.sql("SET lock_wait_timeout = 60;" + statement)
		s.stop(process)
		testenv.Eventually(t, "the copy has ended", func() bool { return reading() == "0" })
	}
	s.sql("DELETE FROM big LIMIT 299")
	s.checkEqual()
}

func mysqlDoctor(t *testing.T, s mysqlSite) {
	s.sql(`CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE old (id int) ENGINE = MyISAM; CREATE USER ann@'127.0.0.1' IDENTIFIED BY 'GONE/canary';
GRANT SELECT, LOCK TABLES ON doctor.* TO ann@'127.0.0.1'; SET GLOBAL binlog_row_metadata = MINIMAL, GLOBAL binlog_row_image = NOBLOB`)
	s.expect(1, args("doctor"), "binlog_row_metadata is MINIMAL", "binlog_row_image is NOBLOB",
		"old has the engine MyISAM")
	s.expect(1, args("stream", "--once"), "set binlog_row_image = 'FULL'")
	s.sql("SET GLOBAL binlog_row_metadata = FULL, GLOBAL binlog_row_image = FULL; DROP TABLE old")
	ann := "MySQL://ann:GONE%2Fcanary@" + s.server.Address() + "/doctor"
	s.expect(1, args("stream", "--once", "--source", ann), "GRANT REPLICATION SLAVE")
	s.sql("GRANT REPLICATION SLAVE, REPLICATION CLIENT, PROCESS ON *.* TO ann@'127.0.0.1'")
	s.run("doctor", "--source", ann)
	s.run("stream", "--once", "--source", ann)
	s.run("diff", "--source", ann)
	wrong := s.expect(1, args("stream", "--once", "--source", strings.Replace(ann, "canary", "other", 1)),
		"Access denied")
	equal(t, "the password is shown", strings.Contains(wrong.stderr, "GONE"), false)
	s.expect(1, args("stream", "--once", "--source", ann+"?tls=true"),
		map[bool]string{true: "does not support TLS", false: "certificate"}[s.server.MariaDB])
	s.expect(2, args("stream", "--source", "mysql://ann@"+s.server.Address()), "names no database")
}

func (s mysqlSite) resetBinlog() {
	s.server.SQL(s.t, map[bool]string{true: "RESET MASTER", false: "RESET BINARY LOGS AND GTIDS"}[s.server.MariaDB])
}

func mysqlGaps(t *testing.T, s mysqlSite) {
	gaps := func() string { return s.duck("SELECT count(*) FROM raw WHERE op = 'g'") }
	purge := func() {
		testenv.Eventually(t, "one binlog is left", func() bool {
			logs := strings.Split(s.sql("SHOW BINARY LOGS"), "\n")
			s.sql("PURGE BINARY LOGS TO '" + strings.Fields(logs[len(logs)-1])[0] + "'")
			return len(logs) == 1
		})
	}
	s.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	s.run("stream", "--once")
	s.sql("INSERT INTO t VALUES (2)")
	s.run("stream", "--once")
	s.sql("FLUSH LOCAL BINARY LOGS; INSERT INTO t VALUES (3)")
	purge()
	s.run("stream", "--once")
	equal(t, "gaps after a harmless purge", gaps(), "0")
	s.sql("INSERT INTO t VALUES (4); FLUSH LOCAL BINARY LOGS")
	purge()
	s.expect(1, args("stream", "--once", "--on-gap", "stop"), "purged binlogs")
	s.checkEqual()
	equal(t, "gaps after a purge", gaps(), "1")
	s.resetBinlog()
	s.run("stream", "--once")
	s.sql("INSERT INTO t VALUES (5)")
	s.run("stream", "--once")
	equal(t, "gaps after a reset", gaps(), "2")
	// The same ids come again, at least a second later.
	s.resetBinlog()
	s.sql("DO SLEEP(1); INSERT INTO t VALUES (6); INSERT INTO t VALUES (7)")
	s.checkEqual()
	equal(t, "gaps after ids were used anew", gaps(), "3")
}

// A server numbers its connections anew when it starts.
func TestLosingMySQLsBinlogEndsNoOtherConnection(t *testing.T) {
	t.Parallel()
	server := testenv.StartMySQL(t, true)
	server.SQL(t, "CREATE DATABASE shop; CREATE TABLE shop.t (id int PRIMARY KEY); INSERT INTO shop.t VALUES (1)")
	s := siteAt(t, server.URL("shop"))
	process := s.startStreaming("stream")
	s.awaitLog(process, "table copied")
	var reader string
	testenv.Eventually(t, "the binlog is being read", func() bool {
		reader = server.SQL(t, "SELECT ID FROM information_schema.PROCESSLIST WHERE COMMAND = 'Binlog Dump'")
		return reader != ""
	})
	require.NoError(t, process.Process.Signal(syscall.SIGSTOP))
	server.Stop(os.Kill)
	server.Start(t)
	application := server.Connect(t, "shop")
	for fmt.Sprint(application.GetConnectionID()) != reader {
		application = server.Connect(t, "shop")
	}
	require.NoError(t, process.Process.Signal(syscall.SIGCONT))
	s.awaitLog(process, "streaming was interrupted")
	require.NoError(t, application.Ping())
}

func mysqlFailover(t *testing.T, s mysqlSite) {
	s.sql("DROP DATABASE failover")
	s.resetBinlog()
	s.server.SQL(t, "CREATE DATABASE failover")
	primary := s.server
	replica := testenv.StartMySQL(t, s.server.MariaDB)
	replica.Follow(t, primary)
	s.sql("CREATE TABLE t (id int PRIMARY KEY)")
	s.env = append(s.env, "WALTRAIL_SOURCE=mysql://root@"+replica.Address()+","+primary.Address()+"/failover")
	process := s.startStreaming("stream", "--flush-interval", "20ms")
	s.awaitLog(process, "table copied")
	s.sql("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)")
	s.run("diff")
	testenv.Eventually(t, "the replica has caught up", func() bool {
		return replica.SQL(t, "SELECT count(*) FROM information_schema.TABLES WHERE TABLE_NAME = 't'") == "1" &&
			replica.SQL(t, "SELECT count(*) FROM failover.t") == "2"
	})
	primary.Stop(os.Kill)
	s.server = replica
	s.sql("STOP REPLICA; SET GLOBAL read_only = OFF; INSERT INTO t VALUES (3)")
	testenv.Eventually(t, "the new primary's change is archived",
		func() bool { return s.duck("SELECT count(*) FROM raw WHERE op = 'c'") == "3" })
	s.stop(process)
	s.checkEqual()
	s.checkSeq()
}

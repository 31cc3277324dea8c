//go:build integration

package e2e

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

// pastTables has a table with a key and one without, which have the same rows and go through the same migrations.
const pastTables = `CREATE TABLE item (id int PRIMARY KEY, n int, price numeric(12,3), body text, tags text[], raw bytea, at timestamptz);
	ALTER TABLE item ALTER body SET STORAGE EXTERNAL;
	INSERT INTO item SELECT g, g, g + 0.125, repeat('x', 3000 + g), ARRAY['a "b"', NULL, 'c\' || g], '\x00ff', to_timestamp(1e9 + g + 0.5)
		FROM generate_series(1, 5) g;
	CREATE TABLE bag AS TABLE item UNION ALL TABLE item; ALTER TABLE bag REPLICA IDENTITY FULL`

// pastSteps are run on both tables. Each copy finds the row with id 5 unchanged.
var pastSteps = []string{
	"UPDATE %s SET n = n + 10 WHERE id IN (1, 5)",
	"UPDATE %s SET id = 20 WHERE id = 2; DELETE FROM %[1]s WHERE id = 3",
	"ALTER TABLE %s ALTER n TYPE bigint, ALTER id TYPE bigint; UPDATE %[1]s SET n = 5000000000 WHERE id = 1",
	"UPDATE %s SET price = 7 WHERE id = 5; ALTER TABLE %[1]s ALTER price TYPE numeric(10,2)",
	"ALTER TABLE %s ADD flags bool[] DEFAULT '{t,f}'; ALTER TABLE item DROP CONSTRAINT IF EXISTS item_pkey, ADD PRIMARY KEY (n)",
	"UPDATE %s SET id = 1 WHERE id = 4; DELETE FROM %[1]s WHERE id = 20",
}

// pastSums adds up a table's rows in SQL that PostgreSQL, DuckDB and Trino all understand.
const pastSums = "SELECT count(*) AS a, sum(id * n) AS b, CAST(sum(price) * 1000 AS bigint) AS c, sum(length(body) * id) AS d FROM "

// livePast runs pastSteps, and then loses some changes in a gap. It returns the sums of each table at each moment between.
func livePast(s *site) (sums map[string]map[string]string) {
	sums = map[string]map[string]string{"item": {}, "bag": {}}
	record := func() {
		s.run("run", "--once")
		moment := s.sql("SET TimeZone = UTC; SELECT now()")
		for table := range sums {
			sums[table][moment] = s.sql(pastSums + table)
		}
	}
	s.sql(pastTables)
	record()
	for _, step := range pastSteps {
		s.sql(fmt.Sprintf(step, "item"))
		s.sql(fmt.Sprintf(step, "bag"))
		record()
	}
	s.sql("DELETE FROM item WHERE id = 1; UPDATE bag SET n = 0 WHERE id = 1")
	s.sql("SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots WHERE database = current_database()")
	record()
	return sums
}

// asOf returns a query for a view's sums at many moments, and the rows that it must give.
func asOf(view string, sums map[string]string, separator string) (sql, want string) {
	var moments, rows []string
	for _, moment := range slices.Sorted(maps.Keys(sums)) {
		moments = append(moments, fmt.Sprintf("(CAST('%s' AS timestamp(6) with time zone))", moment))
		rows = append(rows, strings.ReplaceAll(sums[moment], "|", separator))
	}
	const recipe = "%s%s, (VALUES %s) m(t) WHERE valid_from <= t AND (valid_to IS NULL OR valid_to > t) GROUP BY t ORDER BY t"
	return fmt.Sprintf(recipe, pastSums, view, strings.Join(moments, ", ")), lines(rows...)
}

func TestVersionsCoverTheWholePast(t *testing.T) {
	s := newSite(t)
	for table, sums := range livePast(s) {
		sql, want := asOf(table+"_versions", sums, ",")
		equal(t, "the past of "+table, s.query(strings.ReplaceAll(sql, "timestamp(6)", "timestamp")), lines("a,b,c,d", want))
	}
	equal(t, "no version for what a copy found unchanged",
		s.query("SELECT string_agg(_op, '' ORDER BY _seq) AS ops, count(_tx_id) AS txs, count(valid_to) AS ended FROM item_versions WHERE id = 5"),
		lines("ops,txs,ended", "ruu,2,2"))

	s.sql("DROP TABLE item")
	s.run("stream", "--once")
	equal(t, "a dropped table", s.query("SELECT count(*) > 5 AS kept, count(*) - count(valid_to) AS open FROM item_versions"),
		lines("kept,open", "true,0"))
}

func TestHistoryHasWholeRows(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE doc (id int PRIMARY KEY, n int, body text); ALTER TABLE doc ALTER body SET STORAGE EXTERNAL;
		INSERT INTO doc VALUES (1, 1, repeat('x', 3000)), (9, 9, NULL)`)
	s.run("run", "--once")
	s.sql("UPDATE doc SET n = 2; UPDATE doc SET id = 2 WHERE id = 1; UPDATE doc SET id = 3 WHERE id = 2; DELETE FROM doc WHERE id = 3")
	s.sql(`BEGIN; SELECT pg_logical_emit_message(true, 'waltrail.context', '{"actor": "ann"}'); UPDATE doc SET n = 3; COMMIT`)
	s.run("stream", "--once")
	equal(t, "history", s.query("SELECT _op, id, n, len(body) AS len FROM doc_history"),
		lines("_op,id,n,len", "r,1,1,3000", "r,9,9,NULL", "u,1,2,3000", "u,9,2,NULL", "u,2,2,3000", "u,3,2,3000", "d,3,2,3000", "u,9,3,NULL"))
	equal(t, "the actor", s.query("SELECT _actor FROM doc_versions WHERE valid_to IS NULL"), lines("_actor", "ann"))
}

func TestQueryAtShowsTheNamesAndTypesOfThen(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE old (id int PRIMARY KEY, total numeric(10,2), note text); INSERT INTO old VALUES (1, 5, 'a')")
	s.run("run", "--once")
	s.sql("UPDATE old SET note = 'b'")
	s.run("run", "--once")
	printed := regexp.MustCompile(`\d{4}-[\d-]+ [\d:.]+ UTC`).FindString(s.run("transactions").stdout)
	s.sql(`ALTER TABLE old ALTER total TYPE numeric(12,3), ALTER id TYPE bigint, DROP note; ALTER TABLE old RENAME total TO note;
		ALTER TABLE old RENAME TO new; INSERT INTO new VALUES (5000000000, 1); CREATE TABLE old (other int PRIMARY KEY)`)
	s.run("run", "--once")

	s.expect(1, args("query", "--duckdb", testenv.OfflineDuckDB(t), "--at", "7 days ago", "FROM old"), "it begins at")
	s.env = append(s.env, "WALTRAIL_AT="+printed)
	for _, view := range []string{"old", "old_history WHERE _op = 'u'", "old_versions WHERE valid_to IS NULL"} {
		equal(t, view, s.query("SELECT typeof(id) AS type, total, note FROM "+view), lines("type,total,note", "INTEGER,5.00,b"))
	}
}

func TestACommitFromTheFutureHidesNothing(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE tick (id int PRIMARY KEY, n int); INSERT INTO tick VALUES (1, 0)")
	s.run("run", "--once")
	s.sql(fmt.Sprintf(`SELECT pg_replication_origin_create('%[1]s'); SELECT pg_replication_origin_session_setup('%[1]s');
		BEGIN; SELECT pg_replication_origin_xact_setup('0/1', now() + interval '1 day');
		UPDATE tick SET n = 1; INSERT INTO tick VALUES (2, 10); COMMIT`, t.Name()))
	s.sql("UPDATE tick SET n = 2 WHERE id = 1")
	then := s.sql("SELECT now()")
	s.sql("DELETE FROM tick")
	s.run("run", "--once")

	const recipe = "SELECT sum(n) AS n FROM tick_versions WHERE valid_from <= '%s' AND (valid_to IS NULL OR valid_to > '%[1]s')"
	equal(t, "versions", s.query(fmt.Sprintf(recipe, then)), lines("n", "12"))
	s.env = append(s.env, "WALTRAIL_AT="+then)
	equal(t, "rows", s.query("SELECT sum(n) AS n FROM tick"), lines("n", "12"))
}

// ownNames are tables under the names of our views. Each has one row, with its number.
const ownNames = `CREATE TABLE item_history AS SELECT 1 AS n; CREATE TABLE item_versions AS SELECT 2 AS n;
	CREATE TABLE changes AS SELECT 3 AS n; CREATE TABLE schema_changes AS SELECT 4 AS n`

// checkOwnNames demands that those tables have their names, and that our views have others.
func checkOwnNames(t *testing.T, schema string, query func(sql string) string) {
	t.Helper()
	const sql = `SELECT a.n * 1000 + b.n * 100 + c.n * 10 + d.n AS n FROM %[1]s.item_history a, %[1]s.item_versions b, %[1]s.changes c,
		%[1]s.schema_changes d WHERE (SELECT count(_seq) FROM %[1]s.item_history_) > 0 AND (SELECT count(valid_from) FROM %[1]s.item_versions_) > 0`
	contains(t, query(fmt.Sprintf(sql, schema)), "1234")
}

func TestOwnTablesKeepTheirNames(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (1)")
	s.run("run", "--once")
	s.sql(ownNames)
	s.run("run", "--once")
	checkOwnNames(t, "public", s.query)
	equal(t, "without a schema", s.query("SELECT n, (SELECT count(op) > 0 FROM changes_) AND (SELECT count(what) > 0 FROM schema_changes_) AS ours FROM changes"),
		lines("n,ours", "3,true"))
}

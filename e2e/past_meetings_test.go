//go:build integration

package e2e

import (
	"fmt"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

const validAt = " WHERE valid_from <= '%s' AND (valid_to IS NULL OR valid_to > '%[1]s')"

// archivedNow archives everything, and returns a moment after that.
func (s *site) archivedNow(flags ...string) string {
	s.t.Helper()
	s.run(append([]string{"run", "--once"}, flags...)...)
	return s.sql("SELECT now()")
}

func TestLongNumbersOutliveARebuildASwapAndARetype(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE rebuilt (id int PRIMARY KEY, n numeric(78,0), part numeric(6,2));
		INSERT INTO rebuilt VALUES (1, 1e40 + 1, 0.25);
		CREATE TABLE swapped AS SELECT id, n FROM rebuilt; CREATE TABLE retyped AS SELECT id, n FROM rebuilt`)
	then := s.archivedNow()
	s.sql(`CREATE TABLE rebuilt_new (id int PRIMARY KEY, n numeric(78,0), part int); INSERT INTO rebuilt_new VALUES (1, 2, 0);
		DROP TABLE rebuilt; ALTER TABLE rebuilt_new RENAME TO rebuilt`)
	s.sql("ALTER TABLE swapped ADD next numeric(78,0); UPDATE swapped SET next = 2")
	s.sql("ALTER TABLE swapped DROP n; ALTER TABLE swapped RENAME next TO n")
	s.sql("UPDATE retyped SET n = 2; ALTER TABLE retyped ALTER n TYPE numeric(10,2)")
	s.run("run", "--once")

	want := lines("n", s.sql("SELECT 1e40 + 1"))
	for _, table := range []string{"rebuilt", "swapped", "retyped"} {
		equal(t, table, s.query("SELECT n FROM "+table+"_versions"+fmt.Sprintf(validAt, then)), want)
		equal(t, table+" today", s.query("SELECT n = 2 AS same FROM "+table), lines("same", "true"))
	}
	equal(t, "history", s.query("SELECT n FROM rebuilt_history ORDER BY _seq LIMIT 1"), want)
	equal(t, "a fraction", s.query("SELECT part FROM rebuilt_versions"+fmt.Sprintf(validAt, then)), lines("part", "0.25"))
}

func TestVersionsOfEqualRowsThroughChangesOfKey(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE bag (n int); INSERT INTO bag VALUES (1), (1)")
	s.run("run", "--once")
	s.sql("ALTER TABLE bag ADD size int DEFAULT 7")
	then := s.archivedNow()
	s.sql("ALTER TABLE bag ADD id serial PRIMARY KEY")
	s.sql("DELETE FROM bag WHERE id = 1; ALTER TABLE bag DROP id")
	s.run("run", "--once")
	s.sql("ALTER TABLE bag DROP size; UPDATE bag SET n = 2")
	s.run("run", "--once")
	equal(t, "then", s.query("SELECT n, size FROM bag_versions"+fmt.Sprintf(validAt, then)), lines("n,size", "1,7", "1,7"))
}

func TestAnInsertOnlyPastThatMissedWritesIsRefused(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE edited AS SELECT 1 AS n; CREATE TABLE log AS SELECT 1 AS n")
	insertOnly := []string{"--tables", "{'*': {insert_only: true}}"}
	s.archivedNow(insertOnly...)
	s.sql("UPDATE edited SET n = 2; INSERT INTO log VALUES (2)")
	s.awaitCounted("edited", "1")
	then := s.archivedNow(insertOnly...)
	s.run("run", "--once")

	s.env = append(s.env, "WALTRAIL_AT="+then)
	s.expect(1, args("query", "--duckdb", testenv.OfflineDuckDB(t), "FROM edited"), "only its inserts were archived")
	equal(t, "a table with only inserts", s.query("SELECT sum(n) AS n FROM log"), lines("n", "3"))
}

func TestAColumnThatWasNotSentIsNeverNull(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE line (n int, twice int GENERATED ALWAYS AS (n * 2) STORED); INSERT INTO line VALUES (5)")
	s.run("run", "--once")
	s.sql("DELETE FROM line; INSERT INTO line VALUES (1)")
	s.sql("ALTER TABLE line ALTER twice DROP EXPRESSION")
	s.run("run", "--once")
	s.sql("UPDATE line SET twice = 9")
	s.run("run", "--once")

	equal(t, "other columns", s.query("SELECT n FROM line_history WHERE _op = 'c'"), lines("n", "1"))
	equal(t, "later changes", s.query("SELECT twice FROM line_history WHERE _op = 'u'"), lines("twice", "9"))
	equal(t, "open versions", s.query("SELECT twice FROM line_versions WHERE valid_to IS NULL"), lines("twice", "9"))
	for _, view := range []string{"line_history", "line_versions"} {
		sql := "SELECT twice FROM " + view + " WHERE _op = 'c'"
		if s.sql("SELECT current_setting('server_version_num')::int >= 180000") == "t" {
			equal(t, view, s.query(sql), lines("twice", "2"))
		} else {
			s.expect(1, args("query", "--duckdb", testenv.OfflineDuckDB(t), sql), "did not send column twice")
		}
	}
}

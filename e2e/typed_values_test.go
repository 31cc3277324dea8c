//go:build integration

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// sameAnswers demands that each query gives the source's answer, with a table's name for its %s. It tries the table's
// rows, its open versions and, through the last change of each id, its history.
func (s *site) sameAnswers(table string, queries ...string) {
	s.t.Helper()
	views := []string{
		table,
		fmt.Sprintf("(FROM %s_versions WHERE valid_to IS NULL)", table),
		fmt.Sprintf("(FROM %s_history QUALIFY _seq = max(_seq) OVER (PARTITION BY id))", table),
	}
	var asked, want []string
	for _, query := range queries {
		answer := s.sql(fmt.Sprintf(query, table))
		for _, view := range views {
			asked = append(asked, fmt.Sprintf("SELECT * FROM (%s) answer(%q)", fmt.Sprintf(query, view), "=="))
			want = append(want, "==", answer)
		}
	}
	equal(s.t, "answers", s.query(strings.Join(asked, ";\n")), lines(want...))
}

// idsBy is a query for the ids of a table in the order of a column.
func idsBy(column string) string {
	return "SELECT string_agg(id::text, ' ' ORDER BY " + column + " NULLS LAST, id) FROM %s t"
}

func countOf(condition string) string { return "SELECT count(*) FROM %s t WHERE " + condition }

func TestNumbersThatDoNotFitTheirDecimal(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE wallet (id int PRIMARY KEY, coins numeric, price numeric(65,30), units numeric(78,0),
			lots numeric(78,0)[], spread numeric, far numeric, odd numeric(6,2), grid int[]);
		INSERT INTO wallet VALUES (1, 1.5, 19.99, 5, '{1,NULL}', 2, 1, 1.25, '{1}'), (2, 10, 0.01, 10, '{}', 3, 2, 3, NULL);
		CREATE TABLE keyed (id numeric PRIMARY KEY, n int);
		CREATE TABLE parent (id int PRIMARY KEY, n numeric); CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent);
		INSERT INTO keyed VALUES (1, 1)`)
	s.run("run", "--once")
	contains(t, s.query("SELECT typeof(price), sum(price) FROM wallet GROUP BY 1"), "DECIMAL(38,12)", "20.000000000000")

	s.sql(`INSERT INTO wallet VALUES (3, 4e-13, 1e-30, 1e40 + 1, ARRAY[1e40 + 1, 7], 4e-13, 1e-400, 'NaN', '{{1},{2}}'),
			(4, -1e15, 7, 1e40, NULL, 1e27, 1e400, NULL, NULL);
		ALTER TABLE wallet RENAME units TO tokens;
		ALTER TABLE wallet ADD dust numeric DEFAULT 1e-20;
		UPDATE wallet SET coins = 2.5 WHERE id = 1;
		INSERT INTO keyed VALUES (1e40, 2), (1e40 + 1, 3), (1e40 + 2, 4);
		INSERT INTO parent VALUES (1, 5); INSERT INTO child VALUES (2, 1e40), (3, 7);
		UPDATE keyed SET n = 5 WHERE id = 1e40 + 1`)
	check := func() {
		s.sameAnswers("wallet",
			idsBy("coins"), idsBy("price"), idsBy("tokens"), idsBy("lots[1]"), idsBy("spread"), idsBy("odd"),
			"SELECT sum(price)::text FROM %s t",
			"SELECT sum(tokens)::text FROM %s t",
			"SELECT sum(coins)::decimal(38,13) FROM %s t",
			"SELECT lots[1]::text FROM %s t WHERE id = 3",
			"SELECT far::text FROM %s t WHERE id = 3",
			countOf("spread > 0 AND far IS NOT NULL"), countOf("odd = 'NaN'"), countOf("grid IS NULL"))
		equal(t, "defaults", s.query("SELECT count(*) AS n FROM wallet WHERE dust > 0"), lines("n", "4"))
		s.sameAnswers("parent", "SELECT sum(n)::text FROM %s t")
		s.sameAnswers("keyed", idsBy("id"), "SELECT sum(n) FROM %s t")
	}
	// First from batches alone, and then from the warehouse.
	s.run("stream", "--once")
	check()
	s.run("run", "--once")
	check()
	s.sql("UPDATE wallet SET price = 8 WHERE id = 4; UPDATE keyed SET n = 6 WHERE id = 1e40")
	s.run("run", "--once")
	check()
}

func TestColumnsCompareAsInTheSource(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TYPE level AS ENUM ('low', 'mid', 'high');
		CREATE DOMAIN term AS interval day to second(3);
		CREATE TABLE item (id int PRIMARY KEY, warranty interval, terms term[], level level, levels level[],
			tag uuid, opens time(3), closes timetz, doc json, code text);
		INSERT INTO item VALUES
			(1, '1 year', '{"100 days"}', 'high', '{high}', gen_random_uuid(), '24:00', '12:00+02', '{"a": 1}', 'x'),
			(2, '5 days', '{"2 days",NULL}', 'low', '{low,NULL}', gen_random_uuid(), '09:00', '11:00+00', '"\ud800"', NULL),
			(3, '-1 year 2 days -100:00:00.5', '{}', 'mid', '{mid}', NULL, NULL, NULL, 'null', NULL),
			(4, '2000000000 hours', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
			(5, '1 day -1 hour', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
			(6, '23:30', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)`)
	s.run("run", "--once")
	s.sql("ALTER TYPE level ADD VALUE 'tiny' BEFORE 'low'")
	s.sql(`INSERT INTO item (id, level) VALUES (7, 'tiny');
		ALTER TYPE level RENAME VALUE 'mid' TO 'it''s';
		ALTER TABLE item ALTER code TYPE uuid USING NULL`)
	s.run("run", "--once")

	s.sameAnswers("item",
		idsBy("warranty"), idsBy("terms[1]"), idsBy("level"), idsBy("levels[1]"), idsBy("tag"), idsBy("opens"),
		idsBy("closes"), countOf("warranty > '40 days'"), countOf("level > 'low'"), countOf("level > 'low'::level"),
		countOf("t.level BETWEEN 'tiny' AND 'it''s'"), countOf("doc IS NULL"), countOf("id = 1 AND (doc ->> 'a') = '1'"),
		"SELECT extract(epoch FROM warranty)::decimal(20,1) FROM %s t WHERE id = 5")
	equal(t, "types", s.query("SELECT DISTINCT typeof(tag) || typeof(opens) || typeof(doc) || typeof(code) AS t FROM item"),
		lines("t", "UUIDTIMEJSONUUID"))
	equal(t, "old values", s.query("SELECT max(code) AS c, count(*) FILTER (level = 'mid') AS n FROM item_history"),
		lines("c,n", "x,1"))
}

func TestQueryAlwaysPrintsJSON(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE item (id int PRIMARY KEY, f float8); INSERT INTO item VALUES (1, 'NaN')")
	s.run("run", "--once")
	equal(t, "no rows", strings.TrimSpace(s.run("query", "--json", "FROM item WHERE id = 2").stdout), "[]")
	require.JSONEq(t, `[{"id": 1, "f": "NaN"}, {"n": 2}]`, s.run("query", "--json", "FROM item; SELECT 2 AS n").stdout)
	require.True(t, json.Valid([]byte(s.run("query", "--json", "EXPLAIN FROM item; DESCRIBE item").stdout)))
	require.JSONEq(t, `[{"n": 1}]`, s.expect(1, args("query", "--json", "SELECT 1 AS n; SELECT error('x')")).stdout)
}

func TestNoCommandPrintsANameRaw(t *testing.T) {
	const name = "a\x1b[2J\u009b\x7f\nforged"
	s := newSite(t)
	s.sql(fmt.Sprintf(`CREATE TABLE "%s" (id int PRIMARY KEY, "%[1]s" text); INSERT INTO "%[1]s" VALUES (1)`, name))
	target := s.db.Postgres.NewDatabase(t)
	for _, command := range [][]string{
		{"run", "--once", "--log-level", "debug"},
		{"status"},
		{"status", "--json"},
		{"restore", "--to", target.URL()},
		{"restore", "--to", target.URL()},
		{"history", `"` + name + `"`, "1"},
		{"erase", "--table", `"` + name + `"`, "--where", "id=1", "--dry-run"},
		{"query", "--print-views"},
	} {
		result := s.try(command...)
		printed := result.stdout + result.stderr
		require.NotEmpty(t, printed)
		require.False(t, strings.ContainsAny(printed, "\x1b\u009b\x7f"), "%s: %q", command[0], printed)
		require.NotContains(t, printed, "\nforged", command[0])
	}
}

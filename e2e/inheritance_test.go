//go:build integration

package e2e

import (
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestAParentShowsItsHeirsRows(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE animal (id int PRIMARY KEY, name text); CREATE TABLE pet (owner text);
		CREATE TABLE dog (breed text, PRIMARY KEY (id)) INHERITS (pet, animal);
		CREATE TABLE puppy (weeks int PRIMARY KEY) INHERITS (dog);
		CREATE TABLE fox (name text, den text, id int NOT NULL); ALTER TABLE fox REPLICA IDENTITY FULL;
		INSERT INTO animal VALUES (1, 'a'); INSERT INTO dog VALUES ('ann', 1, 'd', 'pug'), ('bob', 2, 'e', 'pug');
		INSERT INTO puppy VALUES ('cy', 3, 'p', 'pug', 8); INSERT INTO fox VALUES ('f', 'x', 4), ('f', 'y', 4)`)
	const rows = "SELECT id, name FROM animal ORDER BY 1, 2"
	type moment struct{ time, rows string }
	var moments []moment
	for _, statements := range []string{
		"",
		"UPDATE animal SET name = upper(name); DELETE FROM dog WHERE id = 2; ALTER TABLE fox INHERIT animal",
		"DELETE FROM fox WHERE den = 'x'; UPDATE puppy SET weeks = 9; ALTER TABLE dog NO INHERIT animal",
		"ALTER TABLE dog INHERIT animal; ALTER TABLE animal ADD legs int DEFAULT 4; DROP TABLE fox",
	} {
		s.sql(statements)
		s.run("run", "--once")
		moments = append(moments, moment{time: s.sql("SELECT now()"), rows: s.sql(rows)})
		s.sameRows("after "+statements, rows)
	}

	for _, past := range moments {
		asOf := "SELECT id, name FROM animal_versions WHERE valid_from <= '@' AND coalesce(valid_to > '@', true) ORDER BY 1, 2"
		versions := s.query(strings.ReplaceAll(asOf, "@", past.time))
		equal(t, "versions at "+past.time, strings.ReplaceAll(versions, ",", "|"), lines("id|name", past.rows))
	}
	past := moments[1]
	then := s.run("query", "--csv", "--duckdb", testenv.OfflineDuckDB(t), "--at", past.time, rows).stdout
	equal(t, "rows at an earlier moment", strings.NewReplacer(",", "|", "\r", "").Replace(then), lines("id|name", past.rows))
	equal(t, "other views",
		s.query(`SELECT (SELECT count(*) FROM "only animal") AS own, (SELECT count(*) FROM pet) AS pets,
			(SELECT sum(legs) FROM animal) AS legs, (SELECT weeks FROM puppy) AS weeks,
			(SELECT count(*) FROM animal_history WHERE _op = 'd') AS deletes`),
		lines("own,pets,legs,weeks,deletes", "1,2,12,9,2"))
	s.sql("ALTER TABLE animal RENAME name TO called")
	s.run("run", "--once")
	equal(t, "a dropped heir's values after a rename", s.query("SELECT DISTINCT called FROM animal_versions WHERE id = 4"), lines("called", "f"))
	s.sql("ALTER TABLE animal RENAME called TO name")
	s.run("run", "--once")
	s.expect(0, args("history", "animal", "3"), "public.puppy, row 1 of 1", "weeks: 8 → 9")

	target := s.db.NewDatabase(t)
	s.run("restore", "--table", "animal", "--to", target.URL())
	equal(t, "restored rows", target.SQL(t, rows), s.sql(rows))
	streamer := s.startStreaming("run")
	s.expect(0, args("diff", "--table", "animal"), "EQUAL: 3 tables, 3 rows")
	s.stop(streamer)
}

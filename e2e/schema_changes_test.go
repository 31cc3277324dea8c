//go:build integration

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/sqltext"
)

func TestSchemaChangesAreEvents(t *testing.T) {
	t.Parallel()
	// Copied is all that may be copied again.
	steps := []struct{ ddl, what, copied string }{
		{"ALTER TABLE item ADD note text", "add column note text", ""},
		{"ALTER TABLE item ADD tier text DEFAULT 'basic'", "add column tier text", ""},
		{"ALTER TABLE item RENAME note TO remark", "rename column note to remark", ""},
		{"VACUUM FULL item", "", ""},
		{"ALTER TABLE item ADD rank text DEFAULT 'low'", "add column rank text", ""},
		{"ALTER TABLE item ALTER rank TYPE text USING upper(rank)", "rewrote its rows", "item"},
		{"ALTER TABLE item DROP remark", "drop column remark", ""},
		{
			"ALTER TABLE item ALTER code TYPE varchar(20)",
			"retype column code from character varying(5) to character varying(20)",
			"",
		},
		{"ALTER TABLE item ALTER id TYPE bigint", "retype column id from integer to bigint", "item"},
		{"ALTER TABLE item ADD ticket serial", "add column ticket integer", "item"},
		{"ALTER TABLE item REPLICA IDENTITY FULL", "change replica identity", ""},
		{"ALTER TABLE item DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (code)", "change primary key", ""},
		{"ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "enum label renamed", "item"},
		{"ALTER TABLE item RENAME TO thing", "rename table item to thing", ""},
		{"ALTER TABLE thing SET SCHEMA attic", "move table from schema public to attic", ""},
		{"CREATE TABLE sale_2 PARTITION OF sale FOR VALUES IN (2)", " table", ""},
		{
			"ALTER TABLE sale ATTACH PARTITION loose FOR VALUES IN (3)",
			"attach partition public.loose to public.sale",
			"loose",
		},
		{"ALTER TABLE sale DETACH PARTITION sale_1", "detach partition public.sale_1 from public.sale", "sale_1"},
		{"DROP TABLE loose", "drop partition public.loose", ""},
		{"ALTER TABLE warm SET LOGGED", "start capturing table", "warm"},
		{"ALTER TABLE warm SET UNLOGGED", "stop capturing table", ""},
		{"DROP TABLE attic.thing", "drop table", ""},
	}
	for _, trigger := range []bool{true, false} {
		t.Run(fmt.Sprint("trigger=", trigger), func(t *testing.T) {
			s := newSite(t)
			s.env = append(s.env, fmt.Sprint("WALTRAIL_EVENT_TRIGGER=", trigger))
			if !trigger {
				// Nothing could take a table with updates out of its publication as it is set unlogged.
				s.env = append(s.env, "WALTRAIL_TABLES={'warm*': {insert_only: true}}")
			}
			s.sql(`CREATE SCHEMA attic; CREATE TYPE mood AS ENUM ('sad');
				CREATE TABLE item (id int PRIMARY KEY, code varchar(5) NOT NULL, m mood); INSERT INTO item VALUES (1, 'a', 'sad');
				CREATE TABLE sale (zone int PRIMARY KEY) PARTITION BY LIST (zone); CREATE TABLE sale_0 PARTITION OF sale FOR VALUES IN (0);
				CREATE TABLE sale_1 PARTITION OF sale FOR VALUES IN (1); INSERT INTO sale VALUES (0), (1);
				CREATE TABLE loose (zone int PRIMARY KEY); INSERT INTO loose VALUES (3); CREATE UNLOGGED TABLE warm AS SELECT 1 n`)
			s.run("run", "--once")
			for _, step := range steps {
				start := s.duck("SELECT max(seq) FROM raw")
				began := s.sql("SELECT now()")
				// Version 14 cannot publish a schema, and refuses this statement for a table that is listed.
				if s.db.Version < 15 && strings.Contains(step.ddl, "SET UNLOGGED") {
					s.sql("ALTER PUBLICATION waltrail_" + s.db.Name + "_inserts DROP TABLE warm")
				}
				s.sql(step.ddl)
				s.run("run", "--once")
				copied := step.copied
				if !trigger && s.db.Version >= 15 && strings.Contains(step.ddl, "SET SCHEMA") {
					copied = "thing"
				}
				equal(t, "copies after "+step.ddl, s.copiesAfter(start), copied)
				events := s.query(fmt.Sprintf(
					"SELECT what, ddl, commit_time BETWEEN '%s' AND now() AS timely FROM schema_changes WHERE seq > %s",
					began,
					start,
				))
				switch {
				case step.what == "":
					equal(t, "events of "+step.ddl, events, "what,ddl,timely")
				case trigger:
					contains(t, events, step.what, sqltext.Blank(step.ddl, change.Postgres), ",true")
				default:
					contains(t, events, step.what, ",NULL,true")
				}
				s.checkRestore()
			}
		})
	}
}

func TestARowCannotOvertakeItsSchemaChange(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE item (id int PRIMARY KEY, a text); INSERT INTO item VALUES (1)")
	s.run("run", "--once")
	s.sql(`BEGIN; ALTER TABLE item RENAME a TO b; UPDATE item SET id = 2; COMMIT;
		BEGIN; SAVEPOINT s; ALTER TABLE item RENAME b TO c; RELEASE s; UPDATE item SET id = 3; COMMIT; DROP TABLE item`)
	s.run("run", "--once")
	equal(t, "events", s.query("SELECT ddl, stale FROM schema_changes WHERE what LIKE 'rename%' ORDER BY seq"),
		lines("ddl,stale", "ALTER TABLE item RENAME a TO b,NULL", "ALTER TABLE item RENAME b TO c,NULL"))
}

func TestATableLeavesAndComesBack(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE a (n int PRIMARY KEY); CREATE TABLE b (n int PRIMARY KEY); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)")
	s.run("run", "--once")
	s.run("run", "--once", "--exclude", "b")
	s.sql("UPDATE b SET n = 2")
	s.run("run", "--once", "--exclude", "b")
	start := s.duck("SELECT max(seq) FROM raw")
	s.run("run", "--once", "--include", "*,b")
	equal(t, "copies", s.copiesAfter(start), "b")
	s.checkRestore()

	start = s.duck("SELECT max(seq) FROM raw")
	s.sql("ALTER PUBLICATION waltrail_db1_updates DROP TABLE a; UPDATE a SET n = 3")
	s.run("run", "--once")
	equal(t, "copies after someone took it out of the publication", s.copiesAfter(start), "a")
	s.checkRestore()
}

func TestHistoryFollowsTheSchema(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE fee (id int PRIMARY KEY, old text, gone text, amount text); INSERT INTO fee VALUES (1, 'o', 'g', '7')")
	s.run("run", "--once")
	s.sql(`ALTER TABLE fee RENAME old TO new; ALTER TABLE fee DROP gone; ALTER TABLE fee ALTER id TYPE bigint, ALTER amount TYPE int USING amount::int;
		ALTER TABLE fee ADD "Gone" bool, ADD _op text; INSERT INTO fee VALUES (5000000000, 'n', 8, true, 'mine')`)
	s.run("stream", "--once")
	const sql = "SELECT id, new, gone__104, amount__106, amount, gone, _op_2, _op FROM public.fee_history WHERE _seq IN (SELECT min(_seq) FROM fee_history GROUP BY id) ORDER BY _seq"
	want := lines("id,new,gone__104,amount__106,amount,gone,_op_2,_op", "1,o,g,7,NULL,NULL,NULL,r",
		"5000000000,n,NULL,NULL,8,true,mine,c")
	equal(t, "before compaction", s.query(sql), want)
	s.run("compact")
	equal(t, "after compaction", s.query(sql), want)
	equal(t, "a key in files of both widths", s.query("SELECT count(*) AS n FROM fee_history WHERE id = 1"),
		lines("n", "2"))

	s.sql("DROP TABLE fee; CREATE TABLE fee (id int PRIMARY KEY); INSERT INTO fee VALUES (9)")
	s.run("run", "--once")
	equal(t, "the new table and the dropped one",
		s.query("SELECT (SELECT max(id) FROM fee_history) AS new, (SELECT max(id) FROM fee__1_history) AS old"),
		lines("new,old", "9,5000000000"))
}

func TestOneQueryOfManyStatements(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE sale (n int PRIMARY KEY) PARTITION BY LIST (n); CREATE TABLE loose (n int PRIMARY KEY); INSERT INTO loose VALUES (0);
		SELECT format('CREATE TABLE sale_%s PARTITION OF sale FOR VALUES IN (%1$s)', g) FROM generate_series(1, 100) g \gexec`)
	s.run("run", "--once")
	wal := func(sql string) string {
		start := s.sql("SELECT pg_current_wal_insert_lsn()")
		_, err := s.db.Connect(t).Exec(t.Context(), sql)
		require.NoError(t, err)
		return s.sql("SELECT pg_current_wal_insert_lsn() - '" + start + "' < 100000")
	}
	equal(t, "little WAL for one partition among many",
		wal("ALTER TABLE sale ATTACH PARTITION loose FOR VALUES IN (0); ALTER TABLE sale DETACH PARTITION sale_7"), "t")
	equal(t, "the query is sent once", wal("CREATE TABLE a (n int); CREATE TABLE b (n int); CREATE TABLE c (n int) /*"+strings.Repeat(" ", 40000)+"*/"),
		"t")
	s.run("run", "--once")
	equal(t, "events",
		s.query("SELECT ddl FROM schema_changes WHERE ddl IS NOT NULL AND table_name <> 'c' ORDER BY seq"), lines("ddl",
			"ALTER TABLE sale ATTACH PARTITION loose FOR VALUES IN (?)", "ALTER TABLE sale DETACH PARTITION sale_7",
			"CREATE TABLE a (n int)", "CREATE TABLE b (n int)"))
	s.checkRestore()
}

func TestAColumnSeenOnlyInADroppedPartition(t *testing.T) {
	s := newSite(t)
	s.env = append(s.env, "WALTRAIL_EVENT_TRIGGER=false")
	s.sql("CREATE TABLE sale (n int PRIMARY KEY) PARTITION BY LIST (n); CREATE TABLE a PARTITION OF sale FOR VALUES IN (1); CREATE TABLE b PARTITION OF sale DEFAULT")
	s.run("run", "--once")
	s.sql("ALTER TABLE sale ADD amount int; INSERT INTO sale VALUES (1, 10), (2, 5); DROP TABLE a")
	s.run("run", "--once")
	equal(t, "the sum", s.query("SELECT sum(amount) AS total FROM sale_history WHERE _op = 'c'"), lines("total", "15"))
}

func TestRowsInsertedDuringAnUnwatchedDetourAreCopied(t *testing.T) {
	s := newSite(t)
	s.env = append(s.env, "WALTRAIL_EVENT_TRIGGER=false")
	s.sql("CREATE TABLE item (id int PRIMARY KEY)")
	s.run("run", "--once")
	s.sql(`CREATE SCHEMA detour; ALTER TABLE item SET SCHEMA detour; INSERT INTO detour.item VALUES (1);
		ALTER TABLE detour.item SET SCHEMA public; DROP SCHEMA detour`)
	s.run("run", "--once")
	s.checkRestore()
}

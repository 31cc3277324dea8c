package postgres

import (
	"strings"
	"testing"
)

func TestExtractDDLLeavesOtherStatementsOut(t *testing.T) {
	for query, want := range map[string]string{
		"ALTER TABLE t2 DROP c; ALTER TABLE s.T DROP d":                                    "ALTER TABLE s.T DROP d",
		"alter table t add c int;":                                                         "alter table t add c int",
		"INSERT INTO t VALUES ('; ALTER TABLE secret'); -- why; not\nALTER TABLE t DROP c": "ALTER TABLE t DROP c",
		`SELECT E'\'; ALTER TABLE secret'; /* a /* ; */ b */ ALTER TABLE ";" RENAME TO u`:  `ALTER TABLE ";" RENAME TO u`,
		"DO $x$ BEGIN PERFORM 'secret'; ALTER TABLE t DROP c; END $x$":                     "ALTER TABLE",
		"ALTER ROLE r PASSWORD 'secret'; SELECT migrate()":                                 "ALTER TABLE",
	} {
		if got := newClientQuery(query).ddl("ALTER TABLE", "t"); got != want {
			t.Errorf("%s:\n got %s\nwant %s", query, got, want)
		}
	}
}

func TestEachStatementOfAMigrationGoesWithItsTable(t *testing.T) {
	query := newClientQuery(`CREATE TABLE t1 (); CREATE TABLE T10 (); CREATE TABLE "t 1" (); CREATE TABLE "1 t" ()`)
	for table, want := range map[string]string{
		"t1":  "CREATE TABLE t1 ()",
		"t10": "CREATE TABLE T10 ()",
		"t 1": `CREATE TABLE "t 1" ()`,
	} {
		if got := query.ddl("CREATE TABLE", table); got != want {
			t.Errorf("%s:\n got %s\nwant %s", table, got, want)
		}
	}

	long := newClientQuery(strings.Repeat("ALTER TABLE t ADD c int;", 2000)).ddl("ALTER TABLE", "t")
	if len(long) != maxDDL+len("…") {
		t.Errorf("the DDL has %d bytes", len(long))
	}
}

package postgres

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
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

func FuzzSplitStatements(f *testing.F) {
	f.Add("SELECT 'a;b'; /* c */ SELECT $q$;$q$; -- d")
	f.Add(`E'\`)
	f.Fuzz(func(t *testing.T, query string) {
		rest := query
		for _, statement := range splitStatements(query) {
			var found bool
			if _, rest, found = strings.Cut(rest, statement); !found {
				t.Fatalf("%q is not the next part of %q", statement, query)
			}
		}
		quoted := "SELECT '" + strings.ReplaceAll(query, "'", "''") + "'"
		if got := splitStatements(quoted + ";" + quoted); !slices.Equal(got, []string{quoted, quoted}) {
			t.Fatalf("a literal was split: %q", got)
		}
	})
}

func FuzzBlankValues(f *testing.F) {
	f.Add("it's; -- $$ /*")
	f.Add(`a\`)
	f.Fuzz(func(t *testing.T, value string) {
		blankValues(value) // must not panic
		secret := "secret" + value + "secret"
		literals := []string{
			"'" + strings.ReplaceAll(secret, "'", "''") + "'",
			pgconnect.Literal(secret),
			pgconnect.DollarQuote(secret),
		}
		for _, literal := range literals {
			got := blankValues("ALTER TABLE t ADD c text DEFAULT " + literal + " /* secret */, ADD d int DEFAULT 4711")
			if strings.Contains(got, "secret") || strings.Contains(got, "4711") {
				t.Fatalf("%s became %s", literal, got)
			}
		}
	})
}

func TestBlankValuesKeepsTheRest(t *testing.T) {
	got := blankValues(`ALTER TABLE "t'1" ADD c2 text DEFAULT E'x' CHECK (n > 10)`)
	require.Equal(t, `ALTER TABLE "t'1" ADD c2 text DEFAULT ? CHECK (n > ?)`, got)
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

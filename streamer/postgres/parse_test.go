package postgres

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
)

// FuzzTuple holds our reader of rows to pglogrepl's.
func FuzzTuple(f *testing.F) {
	f.Add(appendTuple(nil, [][]byte{[]byte("a"), nil, {}}))
	f.Add([]byte("\x00\x03utn"))
	f.Add([]byte("\x00\x03nut\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		w := wire{rest: data}
		row := make(change.Row, 3)
		w.tuple(row, []int{0, 1, 2})
		if w.bad {
			return
		}
		var want pglogrepl.TupleData
		if _, err := want.Decode(data); err != nil {
			t.Fatal(err)
		}
		for i, column := range want.Columns {
			if "unt"[row[i].Presence] != column.DataType || !bytes.Equal(row[i].Text, column.Data) {
				t.Fatalf("column %d: got %v, want %v", i, row[i], column)
			}
		}
	})
}

func TestExtractDDLLeavesOtherStatementsOut(t *testing.T) {
	for query, want := range map[string]string{
		"ALTER TABLE t2 DROP c; ALTER TABLE s.T DROP d":                                    "ALTER TABLE s.T DROP d",
		"alter table t add c int;":                                                         "alter table t add c int",
		"INSERT INTO t VALUES ('; ALTER TABLE secret'); -- why; not\nALTER TABLE t DROP c": "ALTER TABLE t DROP c",
		`SELECT E'\'; ALTER TABLE secret'; /* a /* ; */ b */ ALTER TABLE ";" RENAME TO u`:  `ALTER TABLE ";" RENAME TO u`,
		"DO $x$ BEGIN PERFORM 'secret'; ALTER TABLE t DROP c; END $x$":                     "ALTER TABLE",
		"ALTER ROLE r PASSWORD 'secret'; SELECT migrate()":                                 "ALTER TABLE",
	} {
		if got := extractDDL(splitStatements(query), "ALTER TABLE", "t"); got != want {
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

func TestOverlapTellsARestoredServer(t *testing.T) {
	last := transaction{LSN: 100, XID: 7, Time: 1}
	for name, test := range map[string]struct {
		stream []transaction
		want   verdict
	}{
		"the same history":         {[]transaction{{LSN: 90}, last, {LSN: 110}}, fresh},
		"another xid at that LSN":  {[]transaction{{LSN: 100, XID: 8, Time: 1}}, diverged},
		"another time at that LSN": {[]transaction{{LSN: 100, XID: 7, Time: 2}}, diverged},
		"the last one never comes": {[]transaction{{LSN: 90}, {LSN: 120}}, diverged},
		"one that was never seen":  {[]transaction{last, {LSN: 105}}, diverged},
	} {
		o := newOverlap(resumePoint{Last: last}, 110, 80)
		got := archived
		for _, tx := range test.stream {
			if got != archived {
				t.Errorf("%s: verdict %d before the end", name, got)
			}
			got = o.judge(tx)
		}
		if got != test.want {
			t.Errorf("%s: verdict %d, want %d", name, got, test.want)
		}
	}
}

func FuzzBlankValues(f *testing.F) {
	f.Add("it's; -- $$ /*")
	f.Add(`a\`)
	f.Fuzz(func(t *testing.T, value string) {
		blankValues(value)
		for _, literal := range []string{"'secret" + strings.ReplaceAll(value, "'", "''") + "secret'", pgconnect.Literal("secret" + value + "secret"), pgconnect.DollarQuote("secret" + value + "secret")} {
			if got := blankValues(
				"ALTER TABLE t ADD c text DEFAULT " + literal + " /* secret */, ADD d int DEFAULT 4711",
			); strings.Contains(got, "secret") ||
				strings.Contains(got, "4711") {
				t.Fatalf("%s became %s", literal, got)
			}
		}
	})
}

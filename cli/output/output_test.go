package output

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cli/diff"
	"github.com/waltrail/waltrail/cli/status"
	"github.com/waltrail/waltrail/cli/timeline"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/manifests/lag"
)

var (
	orders    = change.Name{Schema: "public", Name: "orders"}
	committed = time.Date(2026, 3, 2, 9, 12, 40, 113e6, time.UTC)
)

func present(text string) timeline.Value {
	return timeline.Value{Value: change.Text([]byte(text))}
}

func TestTimeline(t *testing.T) {
	who := timeline.Who{
		Source:  map[string]string{change.ClientKey: "10.0.1.7", change.UserKey: "shop"},
		Context: map[string]string{"actor": "ann"},
	}
	row := &timeline.Row{Live: true, Entries: []timeline.Entry{
		{Op: "insert", Time: committed, TxID: 4630, Who: who, Columns: []timeline.Column{{Name: "price", New: present("19.90")}}},
		{Op: "copy", Time: committed, Columns: []timeline.Column{{Name: "price", Old: present("19.90"), New: present("0")}}},
		{Op: "update", Time: committed, TxID: 4711, Columns: []timeline.Column{{Name: "email", New: present("c0ffee"), Mask: change.Hash}}},
	}}

	require.Equal(t, `public.orders, row 1 of 1, still in the source

2026-03-02 09:12:40.113000 UTC  insert  tx 4630  db_user=shop client_addr=10.0.1.7 claims actor="ann"
    price: 19.90
2026-03-02 09:12:40.113000 UTC  copy
    price: 19.90 → 0
2026-03-02 09:12:40.113000 UTC  update  tx 4711
    email: (unknown) → c0ffee (hash)`, Timeline(timeline.Result{Table: orders, Rows: []*timeline.Row{row}}))
}

func TestAValueCannotPassForSomethingElse(t *testing.T) {
	require.Equal(t, "NULL", describeValue(timeline.Value{Value: change.Value{Presence: change.Null}}, 0))
	require.Equal(t, "two words", describeValue(present("two words"), 0))
	for _, text := range []string{"", "NULL", "(unknown)", " padded", "a → b", `"quoted"`, "two\nlines", "\x1b[2J", "\xff"} {
		require.Equal(t, strconv.Quote(text), describeValue(present(text), 0))
	}
}

func TestALongValueIsShownWhereItChanged(t *testing.T) {
	same := strings.Repeat("語", 500)
	text := describeColumn("update", timeline.Column{Old: present(same + "xold" + same), New: present(same + "xnew" + same)})

	require.Regexp(t, `^"…語+xold語+"… \(3004 bytes\) → "…語+xnew語+"… \(3004 bytes\)$`, text)
	require.Less(t, utf8.RuneCountInString(text), 3*maxValueLength)
}

func TestAClaimCannotPassForAFact(t *testing.T) {
	who := timeline.Who{
		Source:  map[string]string{change.ApplicationKey: "psql db_user=root"},
		Context: map[string]string{"db_user": "root", "x db_user": "root"},
	}
	require.Equal(t, `application_name="psql db_user=root" claims db_user="root" "x db_user"="root"`, describeWho(who))
}

func TestTransactionsNameOnlyTheFirstTables(t *testing.T) {
	tables := slices.Repeat([]timeline.TableChanges{{Name: orders, Updates: 1}}, 5)
	tables[0] = timeline.TableChanges{Name: orders, Inserts: 2, Deletes: 3}
	text := Transactions([]*timeline.Transaction{{ID: 4711, Time: committed, Rows: 9, Tables: tables}})

	require.Regexp(t, `^TX +COMMITTED +ROWS +CHANGES +WHO\n4711 +2026-03-02 09:12:40.113000 UTC +9 +`, text)
	require.Contains(t, text, "public.orders 2 inserted 3 deleted, public.orders 1 updated, public.orders 1 updated, 2 more  -\n")
	require.Equal(t, "no transaction matches", Transactions(nil))
}

func TestDiff(t *testing.T) {
	equal := diff.Result{Equal: true, Sampled: true, Tables: []diff.Table{{Rows: 3}, {Rows: 4}}}
	require.Equal(t, "EQUAL: 2 tables, 7 rows (a sample, which cannot show extra rows)", Diff(equal))

	differing := diff.Table{Name: orders, Missing: 25, Extra: 5}
	differing.Keys = slices.Repeat([]diff.Difference{{How: "missing", Key: map[string]string{"id": "7"}}}, 30)
	want := "public.orders: 25 missing from the archive, 5 extra, 0 different\n" +
		strings.Repeat(`  missing   id="7"`+"\n", 20) +
		"  and 10 more; --json lists up to 1,000\n" +
		"NOT EQUAL: 1 of 2 tables"
	require.Equal(t, want, Diff(diff.Result{Tables: []diff.Table{{Rows: 3}, differing}}))
}

func TestDescribeLag(t *testing.T) {
	require.Equal(t, "up to date", describeLag(lag.Lag{Seconds: 0.9}))
	require.Equal(t, "1m30s behind", describeLag(lag.Lag{Seconds: 90.5}))
	require.Equal(t, "0s and 2.0 MB of WAL behind", describeLag(lag.Lag{Bytes: 2e6}))
	require.NotContains(t, describeLag(lag.Lag{Seconds: 1e30}), "-", "a huge estimate must not overflow")
}

func TestStatus(t *testing.T) {
	s := status.Status{Verdict: "FAILED: slot", Batches: 2}
	s.Slot = &vitals.Slot{State: "active", RetainedBytes: 5e6, SafeBytes: new(int64(-1))}
	s.CopyDone = 1e6
	s.CopyTotal = 4e6
	s.Tables = []status.Table{{Name: orders, Stale: "rewritten", InsertOnly: true}}
	s.Findings = []problem.Finding{{Check: "slot", Severity: problem.Failure, Detail: "at its limit", Fix: "start the streamer"}}
	text := Status(s)

	require.Regexp(t, "^FAILED: slot\n", text)
	require.Contains(t, text, "holds 5.0 MB of WAL, 0 B to its limit")
	require.Contains(t, text, "copy     25%, 1.0 MB of 4.0 MB\n")
	require.Regexp(t, `public.orders .* STALE: rewritten\n`, text)
	require.Contains(t, text, "\nFAIL  slot: at its limit\n      next: start the streamer\n")
}

func TestAnArchiveCannotForgeALineOfTheReport(t *testing.T) {
	const forgery = "x\nOK: 1 manifests"
	forgedName := change.Name{Schema: "public", Name: forgery}
	report := &manifests.Report{
		Archive:       forgery,
		Source:        change.Identity{Name: forgery},
		Findings:      []manifests.Finding{{Problem: "missing", Object: forgery, Detail: forgery}},
		Tables:        []manifests.TableCoverage{{Name: forgedName}},
		SchemaChanges: []manifests.SchemaChange{{Table: forgedName}},
	}
	report.SchemaChanges[0].DDL = forgery
	text := VerifyReport(report)

	require.NotContains(t, text, "\nOK")
	require.Contains(t, text, "\nFAILED (findings: 1): ")
	require.Contains(t, text, "Period:   the start to the end\n")
	require.Contains(t, text, "\nGAPS\nnone\n")
}

//go:build integration

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

// restoreEquals restores into an empty database and compares it with rows.
func (s *site) restoreEquals(target testenv.Database, want []string, flags ...string) {
	s.t.Helper()
	s.run(append(args("restore", "--to", target.URL()), flags...)...)
	sameRows(s.t, target.Rows(s.t), want)
}

func (s *site) checkRestore() {
	s.t.Helper()
	s.restoreEquals(s.db.EmptyCopy(s.t), s.db.Rows(s.t))
}

func sameRows(t *testing.T, got, want []string) {
	t.Helper()
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			t.Fatalf("%d rows, want %d; from the first difference:\n got %.300q\nwant %.300q", len(got), len(want),
				got[min(i, len(got)):min(i+3, len(got))], want[min(i, len(want)):min(i+3, len(want))])
		}
	}
}

// copiesAfter lists the tables and partitions whose rows were copied after a seq.
func (s *site) copiesAfter(seq string) string {
	s.t.Helper()
	return s.duck("SELECT coalesce(string_agg(DISTINCT name, ' ' ORDER BY name), '') FROM (SELECT coalesce(source['partition'][8:], table_name) AS name FROM raw WHERE op = 'r' AND seq > " + seq + ")")
}

// silentChanges has the tables whose rows change with no row events. No other may be copied again.
var silentChanges = map[string][]string{
	"add-column-default":      {"per_row"},
	"enum-label-renamed":      {"listed", "nested", "plain"},
	"partition-attach-detach": {"reading", "reading_a", "reading_d"},
	"partition-comes-back":    {"p1", "q1"},
	"enum-labels-swap-back":   {"t"},
	"counts-coincide":         {"t"},
	"default-in-a-rewrite":    {"t"},
	"table-joins-late":        {"derived", "warm"},
	"type-change-rewrite":     {"fee", "word"},
}

// madeUnwatched has the tables that are made or moved during a case. With no event trigger they are found late, and copied.
var madeUnwatched = map[string][]string{
	"partition-routing":       {"sale_3"},
	"table-swap-and-recreate": {"filed", "price", "scratch"},
}

// caseRun is one way to run the cases.
type caseRun struct {
	// trigger installs the event trigger. Without it, the streamer polls the catalog.
	trigger bool
	// live has the streamer running during the changes. Otherwise it starts after them.
	live bool
	// check is a further check of the finished archive, if set.
	check func(*site)
}

// The tests of other services run the cases live, and the heavy tests run them with no event trigger.
func TestCasesAfterAStop(t *testing.T) {
	t.Parallel()
	runCases(t, caseRun{trigger: true})
}

func runCases(t *testing.T, run caseRun) {
	files, _ := filepath.Glob("testdata/cases/*.sql")
	equal(t, "there are cases", len(files) > 0, true)
	t.Run(fmt.Sprintf("trigger=%t,live=%t", run.trigger, run.live), func(t *testing.T) {
		t.Parallel()
		server := testenv.StartPostgres(t)
		for _, file := range files {
			name := strings.TrimSuffix(filepath.Base(file), ".sql")
			t.Run(name, func(t *testing.T) {
				s := siteFor(t, server.NewDatabase(t))
				s.env = append(s.env, fmt.Sprint("WALTRAIL_EVENT_TRIGGER=", run.trigger))
				allowed := silentChanges[name]
				if !run.trigger {
					allowed = slices.Concat(allowed, madeUnwatched[name])
				}
				for _, copied := range strings.Fields(s.runCase(file, run)) {
					equal(t, copied+" needed a copy", slices.Contains(allowed, copied), true)
				}
			})
		}
	})
}

// runCase returns the tables that were copied during the changes.
func (s *site) runCase(file string, run caseRun) string {
	content, err := os.ReadFile(file)
	require.NoError(s.t, err)
	script := string(content)
	if s.db.Version < 15 {
		script = strings.NewReplacer("numeric(4,-2)", "numeric(6,0)", "numeric(2,5)", "numeric(5,5)", "SET ACCESS METHOD heap2", "ALTER id TYPE bigint").
			Replace(script)
	}
	setup, changes, _ := strings.Cut(script, "\n-- changes\n")
	s.sql(setup)
	s.run("run", "--once")
	start := s.duck("SELECT max(seq) FROM raw")
	if run.live {
		archiver := s.startStreaming("run", "--flush-interval", "20ms", "--compact-interval", "30ms")
		s.sql(changes)
		time.Sleep(200 * time.Millisecond)
		s.stop(archiver)
	} else {
		s.sql(changes)
	}
	s.run("run", "--once")
	s.checkRestore()
	s.checkForward()
	if run.check != nil {
		run.check(s)
	}
	s.run("verify")
	s.run("teardown")
	return s.copiesAfter(start)
}

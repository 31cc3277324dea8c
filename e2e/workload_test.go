//go:build integration

package e2e

import (
	"bytes"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

// psqlComplaint starts each error, warning and notice that psql prints, and has the script's line.
var psqlComplaint = regexp.MustCompile(`^psql:<stdin>:(\d+): `)

// complaints runs a script to its end, and returns the errors, warnings and notices by the index of their line.
func complaints(t *testing.T, db testenv.Database, script string) map[int]string {
	t.Helper()
	var stderr bytes.Buffer
	command := db.Client("psql", "-Xq", "-v", "SHOW_CONTEXT=never", "-f", "-")
	command.Stdin = strings.NewReader(script)
	command.Stderr = &stderr
	require.NoError(t, command.Run(), "%s", &stderr)

	byLine := map[int]string{}
	number := 1
	for text := range strings.Lines(strings.ReplaceAll(stderr.String(), db.Name, "DATABASE")) {
		if match := psqlComplaint.FindStringSubmatch(text); match != nil {
			number, _ = strconv.Atoi(match[1])
		}
		byLine[number-1] += text
	}
	return byLine
}

// twinDatabases are two databases that get the same statements. Only one of them is archived.
type twinDatabases struct {
	t               *testing.T
	archived, plain testenv.Database
	// excused are the comments of the lines on which the two may differ.
	excused []string
}

// compare runs a script on both databases, and demands the same complaints. It returns those of the plain one.
func (d twinDatabases) compare(script string) map[int]string {
	want := complaints(d.t, d.plain, script)
	got := complaints(d.t, d.archived, script)
	for i, line := range strings.Split(script, "\n") {
		excused := false
		for _, comment := range d.excused {
			excused = excused || strings.HasSuffix(line, comment)
		}
		if got[i] != want[i] && !excused {
			d.t.Errorf("%s\nwith waltrail: %s\nwithout it: %s", line, got[i], want[i])
		}
	}
	return want
}

// checkValid demands that the lines of a script fail only where their comments say so.
func (d twinDatabases) checkValid(script string, complaints map[int]string) {
	for i, line := range strings.Split(script, "\n") {
		mayFail := strings.Contains(line, "-- fails") || strings.Contains(line, "-- superuser") && d.plain.User != superuser
		for version := d.plain.Version + 1; version <= 18; version++ {
			mayFail = mayFail || strings.Contains(line, fmt.Sprint("-- from ", version))
		}
		if !mayFail {
			assert.NotContains(d.t, complaints[i], "ERROR", "without waltrail: %s", line)
		}
	}
}

func TestNoStatementGainsAnErrorOrAWarning(t *testing.T) {
	server := sharedServer(t, "max_prepared_transactions=2")
	workload := mustReadText(t, "testdata/workload.sql")
	cases, _ := filepath.Glob("testdata/cases/*.sql")
	require.NotEmpty(t, cases)

	for _, test := range []struct {
		name, archiver, application string
		sessionTrigger              bool
	}{
		{"superuser", superuser, superuser, false},
		{"owner, set up by a superuser", superuser, plainOwner, true},
		{"owner", plainOwner, plainOwner, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			twins := twinDatabases{
				t:        t,
				archived: ownedDatabase(t, server).As(test.application),
				plain:    ownedDatabase(t, server).As(test.application),
				excused:  args("-- exception"),
			}
			hasTrigger := test.archiver == superuser
			if !hasTrigger {
				twins.excused = append(twins.excused, "-- exception with no event trigger")
			}
			if !hasTrigger || server.Version < 15 {
				twins.excused = append(twins.excused, "-- exception where inserts are listed")
			}
			s := siteFor(t, twins.archived.As(test.archiver))
			s.env = append(s.env, fmt.Sprint("WALTRAIL_SESSION_TRIGGER=", test.sessionTrigger))

			for part := range strings.SplitSeq(workload, "\n-- catch up\n") {
				s.run("stream", "--once")
				twins.checkValid(part, twins.compare(part))
			}
			sameRows(t, twins.archived.Rows(t), twins.plain.Rows(t))
			s.checkEqualToSource()

			// With no event trigger, the tables of a case are gone before a publication lists them.
			if hasTrigger {
				var script string
				for i, file := range cases {
					script += fmt.Sprintf("RESET ALL; CREATE SCHEMA case%d; SET search_path = case%[1]d;\n%s\n", i,
						mustReadText(t, file))
				}
				twins.compare(script)
			}
		})
	}

	t.Run("the way round where inserts are listed", func(t *testing.T) {
		s := siteFor(t, ownedDatabase(t, server))
		s.sql("CREATE TABLE line (id int PRIMARY KEY); INSERT INTO line VALUES (1)")
		s.run("stream", "--once")
		silentSQL(t, s.db, fmt.Sprintf(`BEGIN;
			ALTER PUBLICATION %[1]s_inserts DROP TABLE line; ALTER PUBLICATION %[1]s_updates DROP TABLE line;
			ALTER TABLE line SET UNLOGGED;
			COMMIT;
			UPDATE line SET id = 2; ALTER TABLE line SET LOGGED`, s.slotName()))
		s.checkEqualToSource()
	})
}

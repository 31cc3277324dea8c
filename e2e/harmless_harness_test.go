//go:build integration

package e2e

import (
	"bytes"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/sqltext"
	"github.com/waltrail/waltrail/internal/testenv"
)

// These are the users of a server that has the usual roles.
const (
	superuser = "postgres"
	// plainOwner owns the databases and has REPLICATION, as on a managed host.
	plainOwner = "app:pw"
	// readsEverything is a member of pg_read_all_data, as a role for backups often is.
	readsEverything = "backup:pw"
)

const usualRoles = `CREATE ROLE app LOGIN REPLICATION PASSWORD 'pw';
	CREATE ROLE backup LOGIN PASSWORD 'pw' IN ROLE pg_read_all_data;
	CREATE ROLE colleague ROLE app`

func withUsualRoles(t *testing.T, server *testenv.Postgres) *testenv.Postgres {
	t.Helper()
	testenv.Database{Postgres: server, Name: "postgres", User: superuser}.SQL(t, usualRoles)
	return server
}

// sharedServer makes a test parallel, and gives it a server with the usual roles for all of its subtests.
func sharedServer(t *testing.T, settings ...string) *testenv.Postgres {
	t.Parallel()
	return withUsualRoles(t, testenv.StartPostgres(t, settings...))
}

// ownedDatabase returns a new database of plainOwner's, as that role sees it.
func ownedDatabase(t *testing.T, server *testenv.Postgres) testenv.Database {
	t.Helper()
	db := server.NewDatabase(t, "OWNER app")
	if db.Version < 15 {
		db.SQL(t, "ALTER SCHEMA public OWNER TO app")
	}
	return db.As(plainOwner)
}

// roleOf returns a user's name without the password.
func roleOf(user string) string {
	name, _, _ := strings.Cut(user, ":")
	return name
}

func (s *site) slotName() string { return "waltrail_" + s.db.Name }

func (s *site) lastSeq() string {
	s.t.Helper()
	return s.duck("SELECT max(seq) FROM raw")
}

// succeedsSilently runs a client that must succeed with no warning or notice, and returns its output.
func succeedsSilently(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout = &stdout
	command.Stderr = &stderr
	require.NoError(t, command.Run(), "%s\n%s", command, &stderr)
	require.Empty(t, stderr.String(), "%s", command)
	return stdout.String()
}

// silentSQL runs a script that must succeed with no warning or notice.
func silentSQL(t *testing.T, db testenv.Database, script string) {
	t.Helper()
	command := db.Client("psql", "-Xq", "--echo-errors", "-v", "ON_ERROR_STOP=1")
	command.Stdin = strings.NewReader(script)
	succeedsSilently(t, command)
}

// awaitStreamed waits until a running streamer has archived a change that meets a condition.
func (s *site) awaitStreamed(streamer *testenv.Process, condition string) {
	s.t.Helper()
	testenv.Eventually(s.t, "the archive has a change with "+condition, func() bool {
		require.True(s.t, streamer.Running(), "the streamer has ended:\n%s", streamer.Log())
		// Each look starts DuckDB.
		time.Sleep(200 * time.Millisecond)
		return s.duck("SELECT count(*) > 0 FROM raw WHERE "+condition) == "true"
	})
}

// checkEqualToSource catches up, and demands that diff finds no difference.
func (s *site) checkEqualToSource() {
	s.t.Helper()
	s.run("stream", "--once")
	s.expect(0, args("diff"), "EQUAL")
}

// checkArchivedDDL demands that each statement is in the view schema_changes, without its literals.
func (s *site) checkArchivedDDL(statements ...string) {
	s.t.Helper()
	archived := strings.Split(strings.NewReplacer(`"`, "", ";", "").Replace(s.query("SELECT ddl FROM schema_changes")), "\n")
	for _, statement := range statements {
		require.True(s.t, slices.Contains(archived, sqltext.Blank(statement, change.Postgres)), "%s is missing from:\n%s", statement, lines(archived...))
	}
}

const publicationsOfAllTables = "SELECT count(*) FROM pg_publication WHERE puballtables"

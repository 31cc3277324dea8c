//go:build integration

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestCommandLine(t *testing.T) {
	t.Parallel()
	s := siteFor(t, testenv.Database{})
	s.expect(0, args("version"), "archive format 2")
	s.expect(0, args("version", "--json"), `"format":2`)
	s.refused(2, args("stream", "--flush-intervall", "1s"), "unknown flag", "--help")
	s.refused(2, args("stream", "--flush-interval", "5"), "not a duration", "5s")
	s.refused(2, args("stream", "--batch-size", "1TB"), "out of range")
	s.refused(2, args("stream", "--on-gap", "halt"), "write copy or stop")
	s.refused(1, args("query", "SELECT 1"), "there is no archive", "waltrail run")
	for _, failing := range [][]string{{"status", "--json"}, {"history", "--json"}, {"status", "--json", "--nonsense"}} {
		var line struct{ Level, Error string }
		require.NoError(t, json.Unmarshal([]byte(s.try(failing...).stderr), &line))
		contains(t, line.Level+line.Error, "ERROR", "; ")
	}

	s.expect(0, args("completion", "zsh"), "#compdef waltrail")
	s.expect(0, args("__complete", "tran"), "transactions")
	s.expect(0, args("__complete", "run", "--on-gap", ""), "copy\nstop\n")
	s.env = append(s.env, "WALTRAIL_EXLUDE=secrets", "WALTRAIL_PORT=1")
	warnings := s.expect(0, args("version"), "variable=WALTRAIL_EXLUDE did_you_mean=WALTRAIL_EXCLUDE").stderr
	equal(t, "warnings", strings.Count(warnings, "\n"), 1)
	s.configure("table: users\nwhere: tenant=7")
	s.refused(2, args("erase"), `line 1: "table" would apply to every command`, "--table")
}

func TestWaysToNameTheDatabase(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE ROLE ann LOGIN SUPERUSER PASSWORD 'p@ss w:rd'; CREATE TABLE tick (n int PRIMARY KEY)`)
	port := fmt.Sprint(s.db.Port)
	name := s.db.Name
	passwords := filepath.Join(s.home, ".pgpass")
	ways := []struct {
		source, pgpass string
		env            []string
	}{
		{source: " POSTGRESQL://ann:p%40ss%20w%3Ard@127.0.0.1:" + port + "/" + name + "\r\n"},
		{source: "host=127.0.0.1 port=" + port + " dbname=" + name + " user=ann password='p@ss w:rd'"},
		{
			source: "postgres://",
			env:    args("PGHOST=127.0.0.1", "PGPORT="+port, "PGDATABASE="+name, "PGUSER=ann", "PGPASSWORD=p@ss w:rd"),
		},
		{
			source: "host=127.0.0.1 user=ann",
			env:    args("PGPORT="+port, "PGDATABASE="+name),
			pgpass: "# saved on Windows\r\n\r\n127.0.0.1:" + port + ":*:ann:p@ss w\\:rd\r\n",
		},
	}
	for n, way := range ways {
		require.NoError(t, os.WriteFile(passwords, []byte(way.pgpass), 0o600))
		s.env = way.env
		s.run("stream", "--once", "--source", way.source)
		s.sql(fmt.Sprintf("INSERT INTO tick VALUES (%d)", n))
	}
	equal(t, "inserts", s.duck("SELECT count(*) FROM raw WHERE op = 'c'"), fmt.Sprint(len(ways)-1))
}

// onTerminal returns all that a command shows there. The dialogue has pairs of what to wait for and what to type then.
func onTerminal(t *testing.T, command *exec.Cmd, dialogue ...string) string {
	command.Env = append(command.Env, "TERM=xterm")
	screen, err := pty.StartWithSize(command, &pty.Winsize{Rows: 40, Cols: 120})
	require.NoError(t, err)
	defer screen.Close()
	defer time.AfterFunc(time.Minute, func() { _ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }).Stop()
	var shown string
	// A terminal ends with an error.
	for chunk, count, answered := make([]byte, 4096), 0, 0; err == nil; {
		count, err = screen.Read(chunk)
		for shown += string(chunk[:count]); len(dialogue) > 0 && strings.Contains(shown[answered:], dialogue[0]); dialogue = dialogue[2:] {
			answered += strings.Index(shown[answered:], dialogue[0]) + 1
			_, _ = screen.WriteString(dialogue[1])
		}
	}
	if err := command.Wait(); err != nil {
		t.Fatalf("%v:\n%q", err, shown)
	}
	return strings.ReplaceAll(shown, "\r\n", "\n")
}

func TestProgressAndColours(t *testing.T) {
	var slow atomic.Bool
	s := newSite(t).onS3(testenv.StartS3(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if slow.Swap(false) {
			time.Sleep(2 * time.Second)
		}
		server.ServeHTTP(w, r)
	}))
	s.sql("CREATE TABLE tick AS SELECT generate_series(1, 20000) n")
	shown := onTerminal(t, s.command("stream", "--once"))
	contains(t, shown, "\rcopying")
	slow.Store(true)
	spun := onTerminal(t, s.command("compact"))
	contains(t, spun, "\r", " compact ")
	equal(t, "the result has a line of its own in "+spun,
		strings.HasPrefix(spun[strings.LastIndex(spun, "\r"):], "\rcompacted"), true)

	s.run("copy", "tick")
	piped := s.run("stream", "--once").stderr
	slow.Store(true)
	piped += s.run("compact").stderr
	contains(t, piped, "table copied")
	equal(t, "a bar in "+piped, strings.Contains(piped, "\r"), false)

	colour := regexp.MustCompile(`\x1b\[[\d;]*[1-9][\d;]*m`)
	equal(t, "a colour in "+shown+spun, colour.MatchString(shown+spun), false)
	for _, value := range args("", "1") {
		s.env = append(s.env, "NO_COLOR="+value)
		// DuckDB first asks for the background.
		table := onTerminal(t, s.command("query", "--duckdb", testenv.OfflineDuckDB(t)), "\x1b]11;?",
			"\x1b]11;rgb:0000/0000/0000\a", " D ", "SELECT max(n), NULL FROM tick;\r", "20000", "", " D ", ".quit\r")
		contains(t, table, "20000")
		equal(t, "a colour in "+table, colour.MatchString(table), value == "")
	}
}

//go:build integration

package e2e

import (
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

// refused checks for one line of error that has the phrases.
func (s *site) refused(status int, args []string, phrases ...string) {
	s.t.Helper()
	stderr := s.expect(status, args).stderr
	_, message, _ := strings.Cut("\n"+stderr, "\nwaltrail: ")
	equal(s.t, "lines in "+message, strings.Count(message, "\n"), 1)
	equal(s.t, "a password in "+stderr, strings.Contains(stderr, "hunter2"), false)
	contains(s.t, message, phrases...)
}

func TestWrongSource(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE ROLE plain LOGIN PASSWORD 'hunter2'; CREATE ROLE blind LOGIN REPLICATION PASSWORD 'hunter2';
		CREATE ROLE reader LOGIN REPLICATION PASSWORD 'hunter2' IN ROLE pg_read_all_data; CREATE TABLE tick (n int PRIMARY KEY)`)
	from := func(url string) []string { return args("run", "--once", "--source", url) }
	s.refused(2, from(" "), "--source is missing", "WALTRAIL_SOURCE")
	s.refused(2, from("postgres://u:hunter2@127.0.0.1:port/db"), "not a valid PostgreSQL connection string",
		"postgres://user:password@host")
	s.refused(1, from("postgres://u:hunter2@127.0.0.1:1/db"), "connection refused", "check the host, port")
	s.refused(1, from(s.db.As("plain:hunter2x").URL()), "password authentication failed",
		"correct the user or password")
	s.refused(1, from(strings.Replace(s.db.URL(), s.db.Name, "absent", 1)), `"absent" does not exist`,
		"correct the database name")
	s.refused(1, from(s.db.As("plain:hunter2").URL()), `ALTER ROLE "plain" REPLICATION`)
	s.refused(1, from(s.db.As("blind:hunter2").URL()), "lacks permission to read public.tick", "GRANT")
	s.refused(1, from(s.db.As("reader:hunter2").URL()), "create the publications", "init --print")
	equal(t, "slots left behind", s.sql("SELECT count(*) FROM pg_replication_slots"), "0")
}

func TestWrongWalLevel(t *testing.T) {
	newSite(t, "wal_level=replica").refused(1, args("run"), `wal_level is "replica"`, "ALTER SYSTEM SET wal_level = logical")
}

func TestSlotOrArchiveOfAnother(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE tick (n int PRIMARY KEY)")
	s.run("stream", "--once")
	streamer := s.startStreaming("stream")
	s.refused(1, args("stream"), "the slot is in use", "stop the other streamer")
	s.stop(streamer)
	s.sql("INSERT INTO tick VALUES (1)")
	other := s.db.NewDatabase(t)
	s.refused(1, args("stream", "--archive", t.TempDir()), "in use by another archive", "its own --slot")
	s.refused(1, args("stream", "--source", other.URL()), "belongs to another database", "an archive of its own")
	s.refused(1, args("stream", "--source", other.URL(), "--archive", t.TempDir(), "--slot", "waltrail_"+s.db.Name),
		"belongs to another database or program")
	s.run("stream", "--once")
	s.checkSeq()
	equal(t, "inserts", s.duck("SELECT count(*) FROM raw WHERE op = 'c'"), "1")
}

func TestFullDisk(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE tick (n text)")
	s.run("stream", "--once")
	s.sql("INSERT INTO tick SELECT md5(g::text) FROM generate_series(1, 20000) g")
	// A limit on file size makes writes fail halfway, as a full disk does, and needs no privileges.
	limited := s.command()
	limited.Path, limited.Args = testenv.Program(t, "sh"), args("sh", "-c", `ulimit -f 64 && exec "$0" stream --once`, binary)
	output, _ := limited.CombinedOutput()
	equal(t, "exit status", limited.ProcessState.ExitCode(), 1)
	contains(t, string(output), "the disk is full", "nothing is lost")
	s.run("stream", "--once")
	s.checkSeq()
	equal(t, "inserts", s.duck("SELECT count(DISTINCT after['n']), count(*) FROM raw WHERE op = 'c'"), "20000|20000")
}

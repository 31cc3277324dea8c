//go:build integration

package e2e

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cli/status"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv"
)

// site is one user's set-up: a database, an archive and a home folder.
type site struct {
	t       *testing.T
	db      testenv.Database
	archive string
	home    string
	// endpoint is empty for an archive in a directory.
	endpoint string
	env      []string
	// program replaces waltrail, if set.
	program string
}

// newSite makes a test parallel, and gives it a server of its own.
func newSite(t *testing.T, settings ...string) *site {
	t.Parallel()
	return siteFor(t, testenv.StartPostgres(t, settings...).NewDatabase(t))
}

func siteFor(t *testing.T, db testenv.Database) *site {
	home := t.TempDir()
	return &site{t: t, db: db, home: home, archive: filepath.Join(home, "archive")}
}

func (s *site) onS3(endpoint string) *site {
	s.endpoint = endpoint
	s.archive = "s3://" + testenv.Bucket + "/" + s.db.Name
	s.env = append(s.env, "AWS_ENDPOINT_URL="+endpoint)
	return s
}

// onEachStore runs a test on a directory and on S3.
func onEachStore(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	t.Run("directory", func(t *testing.T) { test(t, newSite(t)) })
	t.Run("s3", func(t *testing.T) { test(t, newSite(t).onS3(testenv.StartS3(t, nil))) })
}

func (s *site) sql(script string) string {
	s.t.Helper()
	return s.db.SQL(s.t, script)
}

func (s *site) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
	s.t.Cleanup(cancel)
	command := exec.CommandContext(ctx, cmp.Or(s.program, binary), args...)
	command.Dir = s.home
	command.Env = slices.Concat(os.Environ(), []string{
		"HOME=" + s.home,
		"XDG_CACHE_HOME=" + filepath.Join(s.home, "cache"),
		"XDG_CONFIG_HOME=" + filepath.Join(s.home, "config"),
		"WALTRAIL_ARCHIVE=" + s.archive,
		"AWS_ENDPOINT_URL_S3=" + s.endpoint,
	}, s.env)
	if s.db.Postgres != nil {
		command.Env = append(command.Env, "WALTRAIL_SOURCE="+s.db.URL())
	}
	return command
}

type outcome struct {
	status         int
	stdout, stderr string
}

func (s *site) try(args ...string) outcome {
	var stdout, stderr bytes.Buffer
	command := s.command(args...)
	command.Stdout = &stdout
	command.Stderr = &stderr
	_ = command.Run()
	return outcome{command.ProcessState.ExitCode(), strings.TrimSuffix(stdout.String(), "\n"), stderr.String()}
}

// expect runs waltrail, and checks its exit status and that it says each of the phrases.
func (s *site) expect(status int, args []string, phrases ...string) outcome {
	s.t.Helper()
	got := s.try(args...)
	if got.status != status || strings.Contains(got.stderr, "goroutine ") {
		s.t.Fatalf("waltrail %q: exit status %d, want %d\n%s\n%s", args, got.status, status, got.stdout, got.stderr)
	}
	contains(s.t, got.stdout+got.stderr, phrases...)
	return got
}

func (s *site) run(args ...string) outcome {
	s.t.Helper()
	return s.expect(0, args)
}

func args(words ...string) []string { return words }

func (s *site) start(args ...string) *testenv.Process {
	s.t.Helper()
	return testenv.Start(s.t, s.command(args...))
}

// startStreaming returns once the process has the slot.
func (s *site) startStreaming(args ...string) *testenv.Process {
	s.t.Helper()
	process := s.start(args...)
	s.awaitLog(process, "msg=streaming")
	return process
}

func (s *site) awaitLog(process *testenv.Process, phrase string) {
	s.t.Helper()
	testenv.Eventually(s.t, "waltrail logs "+phrase, func() bool {
		running := process.Running()
		found := strings.Contains(process.Log(), phrase)
		if !found && !running {
			s.t.Fatalf("waltrail ended before it logged %q:\n%s", phrase, process.Log())
		}
		return found
	})
}

func (s *site) stop(process *testenv.Process) {
	s.t.Helper()
	if status := process.Stop(syscall.SIGTERM); status != 0 {
		s.t.Fatalf("exit status %d after SIGTERM:\n%s", status, process.Log())
	}
}

// duck runs SQL in DuckDB, over a view named raw of the batch files themselves.
func (s *site) duck(sql string) string {
	s.t.Helper()
	var access string
	if s.endpoint != "" {
		access = testenv.DuckDBSecret(s.endpoint)
	}
	return testenv.DuckDB(s.t, access+fmt.Sprintf(
		"CREATE VIEW raw AS FROM read_parquet('%s/batches/*/*.parquet', filename = true);\n",
		s.archive,
	)+sql)
}

// query runs `waltrail query`, and returns the CSV with its header.
func (s *site) query(sql string) string {
	s.t.Helper()
	got := s.run("query", "--csv", "--duckdb", testenv.OfflineDuckDB(s.t), sql)
	equal(s.t, "standard error of query", got.stderr, "")
	return strings.ReplaceAll(got.stdout, "\r\n", "\n")
}

// checkSeq demands the numbers 1, 2, 3, … once each, and no recorded gap.
func (s *site) checkSeq() {
	s.t.Helper()
	equal(s.t, "lowest seq, missing, doubled, gaps",
		s.duck("SELECT min(seq), max(seq) - count(DISTINCT seq), count(*) - count(DISTINCT seq), count(*) FILTER (op = 'g') FROM raw"),
		"1|0|0|0")
}

func (s *site) batchCount() int {
	files, _ := filepath.Glob(filepath.Join(s.archive, "batches", "*", "*.parquet"))
	return len(files)
}

func (s *site) confirmedLSN() string {
	s.t.Helper()
	return s.sql("SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE NOT temporary AND database = current_database()")
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func contains(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("%q is missing from:\n%s", phrase, text)
		}
	}
}

func lines(each ...string) string { return strings.Join(each, "\n") }

var openingStore sync.Mutex

// store opens the site's archive in this process.
func (s *site) store() store.Store {
	s.t.Helper()
	openingStore.Lock()
	defer openingStore.Unlock()
	const variable = "AWS_ENDPOINT_URL_S3"
	// Children started meanwhile are given their own.
	require.NoError(s.t, os.Setenv(variable, s.endpoint))
	defer os.Unsetenv(variable)
	archive, err := store.Open(s.t.Context(), s.archive)
	require.NoError(s.t, err)
	return archive
}

func (s *site) objects(folder string) (keys []string) {
	s.t.Helper()
	for object, err := range store.Walk(s.t.Context(), s.store(), folder, "") {
		require.NoError(s.t, err)
		keys = append(keys, object.Key)
	}
	return keys
}

// clone returns a site with a copy of this one's directory archive, and the same signing key.
func (s *site) clone(t *testing.T) *site {
	clone := *s
	clone.t = t
	clone.archive = filepath.Join(t.TempDir(), "archive")
	require.NoError(t, os.CopyFS(clone.archive, os.DirFS(s.archive)))
	return &clone
}

func (s *site) path(key string) string { return filepath.Join(s.archive, key) }

func (s *site) read(key string) []byte {
	s.t.Helper()
	content, err := os.ReadFile(s.path(key))
	require.NoError(s.t, err)
	return content
}

func (s *site) write(key string, content []byte) {
	s.t.Helper()
	require.NoError(s.t, os.MkdirAll(filepath.Dir(s.path(key)), 0o700))
	require.NoError(s.t, os.WriteFile(s.path(key), content, 0o600))
}

func (s *site) remove(keys ...string) {
	s.t.Helper()
	for _, key := range keys {
		require.NoError(s.t, os.Remove(s.path(key)))
	}
}

func (s *site) publicKey() string { return filepath.Join(s.home, "waltrail.pub") }

// pinKey saves the public key where publicKey says.
func (s *site) pinKey(flags ...string) {
	s.t.Helper()
	require.NoError(s.t, os.WriteFile(s.publicKey(), []byte(s.run(append(args("public-key"), flags...)...).stdout), 0o600))
}

func (s *site) status() (seen status.Status) {
	s.t.Helper()
	got := s.try("status", "--json")
	require.NoError(s.t, json.Unmarshal([]byte(got.stdout), &seen), got.stderr)
	equal(s.t, "status exits 0", got.status == 0, seen.OK)
	return seen
}

func pick[T any](random *rand.Rand, from ...T) (chosen T) {
	if len(from) > 0 {
		chosen = from[random.IntN(len(from))]
	}
	return chosen
}

func siteAt(t *testing.T, url string) *site {
	s := siteFor(t, testenv.Database{})
	s.env = append(s.env, "WALTRAIL_SOURCE="+url)
	return s
}

func sameLines(t *testing.T, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("row %d:\n got %.3000s\nwant %.3000s", i, got[i], want[i])
		}
	}
	equal(t, "rows", len(got), len(want))
	equal(t, "there are rows", len(want) > 0 && len(want[0]) > 1, true)
}

//go:build integration

package e2e

import (
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/health/memory"
	"github.com/waltrail/waltrail/internal/testenv"
)

// capped returns the site with a waltrail that cannot get more than so many MiB of memory, whoever runs the tests.
// Go never unmaps memory, so this limit is harder to keep than a container's of the same size.
func (s *site) capped(mib int) *site {
	kib := (mib<<20 + memory.UntouchedData) >> 10
	script := fmt.Sprintf("#!/bin/sh\nunset GOGC GOMEMLIMIT\nulimit -d %d && exec '%s' \"$@\"\n", kib, binary)
	capped := *s
	capped.program = filepath.Join(s.home, fmt.Sprint("waltrail-", mib))
	require.NoError(s.t, os.WriteFile(capped.program, []byte(script), 0o700))
	return &capped
}

// runToPeak runs waltrail with no output, checks its exit status, and logs the most memory that it held.
func (s *site) runToPeak(status int, args ...string) (log string) {
	s.t.Helper()
	command := s.command(args...)
	command.Stdout = io.Discard
	process := testenv.Start(s.t, command)
	peak := process.WaitForPeakMiB()
	log = process.Log()
	require.Equal(s.t, status, process.ProcessState.ExitCode(), "waltrail %q:\n%.3000s", args, log)
	s.t.Logf("waltrail %s held at most %d MiB", args[0], peak)
	return log
}

// noise returns text that hardly compresses.
func noise(size int) string {
	random := make([]byte, size)
	_, _ = rand.Read(random)
	return base64.StdEncoding.EncodeToString(random[:size*3/4+3])[:size]
}

// streamLargestValues copies and streams the largest changes that a streamer with so much memory allows.
// It returns the MD5 of the value that they are made of.
func streamLargestValues(t *testing.T, s *site, streamerMiB, limitMiB, tables int) (sum string) {
	value := noise(limitMiB<<20 - 100)
	s.sql("CREATE SCHEMA aside; CREATE TABLE aside.seed (v text); ALTER TABLE aside.seed ALTER v SET STORAGE EXTERNAL")
	_, err := s.db.Connect(t).Exec(t.Context(), "INSERT INTO aside.seed VALUES ($1)", value)
	require.NoError(t, err)
	inEachTable := func(script string) {
		for i := range tables {
			s.sql(strings.ReplaceAll(script, "docs", fmt.Sprint("docs", i)))
		}
	}
	inEachTable(`CREATE TABLE docs (id int PRIMARY KEY, a text, b text, c text, n int);
		ALTER TABLE docs REPLICA IDENTITY FULL,
			ALTER a SET STORAGE EXTERNAL, ALTER b SET STORAGE EXTERNAL, ALTER c SET STORAGE EXTERNAL;
		INSERT INTO docs SELECT 1, v, v, v FROM aside.seed`)
	stream := args("stream", "--once", "--exclude", "aside.*")
	streamer := s.capped(streamerMiB)
	streamer.runToPeak(0, stream...)

	inEachTable(`INSERT INTO docs SELECT 2, v, v, v FROM aside.seed;
		INSERT INTO docs SELECT 3, v FROM aside.seed; UPDATE docs SET n = 1 WHERE id = 3`)
	s.sql("SELECT pg_logical_emit_message(true, 'large', v) FROM aside.seed; INSERT INTO docs0 SELECT 4, v, v, v FROM aside.seed")
	streamer.runToPeak(0, stream...)
	streamer.runToPeak(0, stream...)
	equal(t, "stale markers", s.duck("SELECT count(*) FROM raw WHERE op = 's' AND after['stale'] LIKE '%limit%'"), "0")
	return fmt.Sprintf("%x", md5.Sum([]byte(value)))
}

// checkFunctionsCope takes what streamLargestValues has archived through the later steps.
func checkFunctionsCope(t *testing.T, s *site, functionMiB int, sum string) {
	functions := s.capped(functionMiB)
	functions.runToPeak(0, "compact")
	functions.runToPeak(0, "audit")
	functions.runToPeak(0, "load")
	functions.runToPeak(0, "forward", "--to", "-")

	equal(t, "the rows", s.query("SELECT count(*) AS n, min(md5(a)) AS a, max(md5(c)) AS c, sum(n) AS u FROM docs0"),
		lines("n,a,c,u", fmt.Sprintf("4,%s,%s,1", sum, sum)))
}

// checkExcess sends messages and a value that are larger than the streamer's memory.
func checkExcess(t *testing.T, s *site, streamerMiB, limitMiB, giantMiB int) {
	s.sql(fmt.Sprintf(`CREATE TABLE old (id int PRIMARY KEY, body text); INSERT INTO old VALUES (1, repeat('x', %d));
		CREATE TABLE docs (id int PRIMARY KEY, body text); CREATE TABLE other (id int PRIMARY KEY);
		INSERT INTO other VALUES (1)`, giantMiB<<20))
	streamer := s.capped(streamerMiB)
	overLimit := fmt.Sprintf("has a value of %d MiB, over the limit of %d", giantMiB, limitMiB)
	contains(t, streamer.runToPeak(1, "stream", "--once"), "column body of public.old "+overLimit)

	s.sql(fmt.Sprintf(`BEGIN; INSERT INTO docs SELECT * FROM old; INSERT INTO other VALUES (2); COMMIT; DROP TABLE old;
		SELECT FROM pg_logical_emit_message(false, 'giant', repeat('x', %d)); INSERT INTO other VALUES (3)`, giantMiB<<20))
	contains(t, streamer.runToPeak(1, "stream", "--once"), "column body of public.docs "+overLimit)
	equal(t, "the other table", s.duck("SELECT count(*) FROM raw WHERE table_name = 'other' AND op IN ('c', 'r')"), "3")
	equal(t, "the message", s.duck("SELECT after['prefix'], after['content'] IS NULL, after['waltrail.error'] FROM raw WHERE op = 'm'"),
		fmt.Sprintf("giant|true|the message has %d bytes, over the limit of %d", giantMiB<<20, limitMiB<<20))
	s.checkSeq()
}

func TestTheLargestValuesPassEveryStepInLittleMemory(t *testing.T) {
	s := newSite(t)
	sum := streamLargestValues(t, s, 192, 8, 1)
	checkFunctionsCope(t, s, 800, sum)
}

func TestValuesAndMessagesLargerThanMemoryDoNotStopTheStream(t *testing.T) {
	checkExcess(t, newSite(t, "default_toast_compression=lz4"), 96, 4, 140)
}

func TestATableWithTooLargeAValueIsStaleUntilThatIsGone(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE docs (id int PRIMARY KEY, body text); CREATE TABLE other (id int PRIMARY KEY);
		CREATE TABLE ruled (id int PRIMARY KEY, body text, scan text); INSERT INTO ruled VALUES
			(1, 'kept', repeat('x', 3000000)), (2, repeat('x', 3000000), 'filtered')`)
	s.env = append(s.env, "WALTRAIL_MAX_VALUE_SIZE=1MiB",
		`WALTRAIL_TABLES={ruled: {columns: {scan: drop}, rows: {id: [1, 3]}}}`)
	s.run("run", "--once")

	s.sql(`INSERT INTO docs VALUES (1, 'small'), (2, repeat('secret', 500000)); INSERT INTO other VALUES (1);
		INSERT INTO ruled VALUES (3, 'kept', repeat('x', 3000000)), (4, repeat('x', 3000000), 'filtered')`)
	const reason = "column body of public.docs has a value of 2.9 MiB, over the limit of 1.0 MiB"
	refusal := s.expect(1, args("run", "--once"), reason, "--max-value-size")
	require.NotContains(t, refusal.stderr, "secretsecret")
	stale := map[string]string{}
	for _, table := range s.status().Tables {
		stale[table.Name.Name] = table.Stale
		equal(t, "the later steps have run for "+table.Name.Name, table.Inserts, 1)
	}
	require.Equal(t, map[string]string{"docs": reason, "other": "", "ruled": ""}, stale)

	process := s.startStreaming("stream", "--flush-interval", "50ms")
	s.awaitLog(process, "a table is stale because a value is too large")
	s.sql("INSERT INTO other VALUES (2); UPDATE docs SET body = 'short' WHERE id = 2")
	s.awaitLog(process, `msg="table copied" table=public.docs`)
	s.stop(process)
	s.run("run", "--once")
	require.NotContains(t, s.run("status").stdout, "stale")
	s.run("diff")
}

func TestStatusNamesTheValueThatKeepsATableFromItsFirstCopy(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE docs (id int PRIMARY KEY, body text); INSERT INTO docs VALUES (1, repeat('x', 3000000))")
	s.expect(1, args("stream", "--once", "--max-value-size", "1MiB"))
	s.expect(0, args("status"), "column body of public.docs has a value of 2.9 MiB")
	s.run("run", "--once", "--max-value-size", "3MiB")
	require.NotContains(t, s.run("status").stdout, "stale")
	s.checkRestore()
}

func TestAMessageOverTheLimitIsRecordedAsSuchAndNeverForwarded(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE t (id int PRIMARY KEY)")
	s.run("stream", "--once")
	s.sql(`BEGIN;
		SELECT FROM pg_logical_emit_message(true, 'outbox', repeat('x', 3000000));
		SELECT FROM pg_logical_emit_message(true, repeat('p', 3000000), 'content');
		SELECT FROM pg_logical_emit_message(true, 'waltrail.internal:guess', repeat('x', 20000000));
		SELECT FROM pg_logical_emit_message(true, 'waltrail.context', repeat('x', 3000000));
		INSERT INTO t VALUES (1);
		SELECT FROM pg_logical_emit_message(true, 'outbox',
			json_build_object('aggregatetype', 'Order', 'payload', repeat('y', 1500000))::text);
		COMMIT`)
	s.run("stream", "--once", "--max-value-size", "2MiB")
	equal(t, "the messages",
		s.duck("SELECT len(after['prefix']), after['content'] IS NULL, coalesce(after['waltrail.error'], '') FROM raw WHERE op = 'm' ORDER BY seq"),
		lines("6|true|the message has 3000000 bytes, over the limit of 2097152",
			"2048|true|the message's prefix is over the limit of 2048 bytes", "6|false|"))
	equal(t, "the context", s.duck("SELECT context['waltrail.error'] FROM raw WHERE op = 'c'"),
		"the context has 3000000 bytes, over the limit of 2048")

	sent := s.try("forward", "--to", "-", "--outbox-prefix", "outbox", "--operation", "message")
	equal(t, "events", strings.Count(sent.stdout, "aggregatetype"), 1)
	require.NotContains(t, sent.stdout, "ppp")
	letters := s.try("dead-letters").stdout
	equal(t, "dead letters", strings.Count(letters, "its content is not archived"), 2)
}

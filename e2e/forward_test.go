//go:build integration

package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/waltrail/waltrail/internal/testenv"
)

// brief runs a command that prints events, and returns each row's operation and some of its values.
func (s *site) brief(columns string, command ...string) string {
	s.t.Helper()
	var told []string
	for _, e := range envelopes(s.t, s.run(append(command, "--to", "-")...).stdout) {
		line := e.Op
		for _, column := range strings.Fields(columns) {
			line += ":" + strings.Trim(string(map[bool]fields{true: e.Before, false: e.After}[e.Op == "d"][column]),
				`"`)
		}
		if e.Op != "s" {
			told = append(told, strings.TrimRight(line, ":"))
		}
	}
	return strings.Join(told, " ")
}

func TestForwardFiltersKeysAndReplays(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE plan (id int PRIMARY KEY); CREATE TABLE doc (id int PRIMARY KEY, tenant int, ssn text); INSERT INTO doc VALUES (1, 7, 'GONE'), (2, 8, 'GONE'); INSERT INTO plan VALUES (9)")
	s.run("run", "--once")
	equal(t, "from now", s.brief("id", "forward", "--sink", "late", "--start", "now"), "")
	s.sql("UPDATE doc SET tenant = 15 - tenant; SELECT pg_logical_emit_message(true, 'note', 'GONE')")
	middle := s.sql("SELECT now()")
	s.sql("ALTER TABLE doc RENAME ssn TO code; ALTER TABLE doc RENAME tenant TO owner; INSERT INTO doc VALUES (3, 7, 'GONE'); DELETE FROM doc WHERE id < 3")
	s.run("stream", "--once")

	tenant := args("forward", "--sink", "tenant", "--where", "Tenant=7", "--exclude-column", "doc.SSN")
	s.expect(1, append(tenant, "--to", "-"), `public.plan has no column "Tenant"`, "whole")
	s.run("forward", "--sink", "tenant", "--remove")
	equal(t, "one tenant", s.brief("id ssn code", append(tenant, "--exclude-table", "plan")...), "r:1 d:1 c:2 c:3 d:2")
	equal(t, "from then", s.brief("id", "forward", "--sink", "late", "--start", "now"), "u:1 u:2 m c:3 d:1 d:2")
	equal(t, "old rows", s.brief("id owner", "replay", "--table", "doc", "--operation", "D", "--complete-rows"),
		"d:1:8 d:2:7")
	equal(t, "until a time", s.brief("id", "replay", "--table", "doc", "--until", middle), "r:1 r:2 u:1 u:2")
	equal(t, "from a time", s.brief("id", "replay", "--from", middle), "c:3 d:1 d:2")
	seq := s.duck("SELECT seq FROM raw WHERE op = 'c'")
	equal(t, "one seq", s.brief("id", "replay", "--from", seq, "--until", "seq:"+seq), "c:3")
	equal(t, "past rows", s.brief("id tenant", "replay", "--snapshot", "--until", middle, "--table", "doc"),
		"r:1:8 r:2:7")
	equal(t, "rows first", s.brief("id", "forward", "--sink", "index", "--start", "snapshot", "--table", "doc"), "r:3")

	_, kafka := testenv.StartKafka(t, nil, kfake.DefaultNumPartitions(1))
	s.run("forward", "--to", "kafka://"+kafka.URL+","+kafka.URL, "--key", "tenant", "--topic", "{Table}.v1",
		"--format", "flat")
	var keys []string
	for _, record := range records(t, kafka.URL, "v1$") {
		keys = append(keys, string(record.Key)+string(decode[fields](t, record.Value)["__op"]))
	}
	equal(t, "keyed by tenant", strings.ReplaceAll(strings.Join(keys, " "), `"`, ""),
		"{tenant:7}r {tenant:8}r {tenant:7}d {tenant:8}c {tenant:8}d {tenant:7}c {owner:7}c {owner:8}d {owner:7}d {id:9}r")

	// The batches expire before a sink has read them.
	s.sql("UPDATE doc SET owner = 1; TRUNCATE plan")
	s.env = append(s.env, "WALTRAIL_KEEP_BATCHES=1ms")
	s.run("run", "--once")
	s.sql("DELETE FROM doc")
	s.run("run", "--once")
	s.expect(1, args("erase", "--table", "doc", "--where", "id=3"), "has not had the last changes of these rows",
		"forward --remove")
	s.sql("INSERT INTO doc VALUES (4); DELETE FROM doc")
	s.run("run", "--once")
	s.run("erase", "--table", "doc", "--where", "id=4", "--force")
	equal(t, "batches left", s.batchCount(), 1)
	contains(t, s.run("status").stdout, "sink late at seq")
	s.sql("INSERT INTO doc VALUES (5)")
	s.run("stream", "--once")
	equal(t, "from history", s.brief("id", "forward", "--sink", "late"), "u:3 t d:3 c:5")
	s.run("verify")

	for _, bad := range [][]string{
		{"there is no sink"}, {"no sink has a postgres address", "--to", "postgres://ann:GONE@db/shop"}, {"not a URL", "--to", "kafka://ann:GO/NE@host"},
		{`no option "ssl"`, "--to", "kafka://127.0.0.1:1?SSL=1"}, {"Avro needs Kafka", "--to", "-", "--registry", "http://127.0.0.1:1"}, {"cannot have {tabel}", "--to", "-", "--topic", "{tabel}"},
		{`operation "upsert"`, "--to", "-", "--operation", "upsert"}, {`did you mean "table"`, "--sinks", "{a: {to: '-', tabel: doc}}"}, {"is for Redis", "--to", "-", "--invalidate", "k"},
	} {
		equal(t, "the password is shown",
			strings.Contains(s.expect(2, append(args("forward"), bad[1:]...), bad[0]).stderr, "NE"), false)
	}
	s.expect(1, args("replay", "--to", "-", "--exclude-column", "doc.snn"), `has a column "snn"`)
	s.expect(1, args("forward", "--to", "redis://127.0.0.1:1", "--time-limit", "8s"), "connection refused",
		"check that the server is up")
	s.expect(1, args("replay", "--to", "-", "--exclude-table", "plans"), `matches "plans"`)
	s.expect(1, args("replay", "--to", "redis://127.0.0.1:1", "--invalidate", "doc:{idd}"), `has a column "idd"`)
	s.expect(1, args("replay", "--to", "-", "--table", "docs"), `matches "docs"`)
	s.expect(1, args("replay", "--to", "-", "--from", "20260304"), "the archive ends at seq")
}

func TestForwardMendsWhatChangedUnseen(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE doc (id int PRIMARY KEY, tenant int, email text, pad text DEFAULT repeat('x', 900)) PARTITION BY RANGE (id); CREATE TABLE doc_a PARTITION OF doc FOR VALUES FROM (0) TO (10);
		CREATE TABLE doc_b PARTITION OF doc FOR VALUES FROM (10) TO (20); INSERT INTO doc VALUES (1, 7, 'ann'), (2, 7, 'bob'), (3, 8, 'cy'), (4, 7, 'di'), (5, 7, 'fy'), (11, 7, 'ed')`)
	s.run("stream", "--once")
	tenant := args("forward", "--sink", "tenant", "--where", "tenant=7", "--exclude-column", "doc.email")
	// The partitions are copied side by side.
	equal(t, "at first", fmt.Sprint(slices.Sorted(strings.FieldsSeq(s.brief("id", tenant...)))),
		"[r:1 r:11 r:2 r:4 r:5]")
	s.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots; UPDATE doc SET tenant = 8 WHERE id < 3 OR id = 5")
	// The changes come between the new copy's snapshot and its end.
	streamer := s.startStreaming("stream", "--copy-rate", "1KB")
	s.awaitLog(streamer, "msg=copying")
	s.sql("UPDATE doc SET email = 'new' WHERE id = 1; DELETE FROM doc WHERE id IN (2, 3)")
	s.stop(streamer)
	s.run("stream", "--once")
	equal(t, "after a gap", s.brief("id", tenant...), "d:1 d:2 d:5")

	s.sql("ALTER TABLE doc DETACH PARTITION doc_b")
	s.run("stream", "--once")
	equal(t, "after a detach", s.brief("id email", tenant...), "d:11 r:11")
	s.brief("", "forward")
	s.configure("tables: {doc: {columns: {email: redact}}}")
	s.run("stream", "--once")
	contains(t, s.run("forward", "--to", "-", "--exclude-column", "pad").stdout,
		`{"before":{"id":4,"tenant":7,"email":null},"after":{"id":4,"tenant":7,"email":"[redacted]"}`)
	s.sql("UPDATE doc SET pad = '' WHERE id = 4")
	s.run("stream", "--once", "--exclude", "doc")
	equal(t, "after the table has left", s.brief("id", tenant...), "u:4")
	late := args("forward", "--sink", "late", "--start", "snapshot", "--where", "tenant=7")
	equal(t, "a snapshot meanwhile", s.brief("id", late...), "r:11")
	s.run("stream", "--once", "--include", "*,doc")
	equal(t, "after it is back", s.brief("id", late...), "u:4 r:4")
	s.sql("ALTER TABLE doc DETACH PARTITION doc_a")
	s.run("stream", "--once")
	equal(t, "after another detach", s.brief("id", late...), "d:4 r:4")
	s.sql("ALTER TABLE doc ATTACH PARTITION doc_b FOR VALUES FROM (10) TO (20)")
	s.run("stream", "--once", "--include", "doc")
	s.brief("", late...)
	s.sql("ALTER TABLE doc DETACH PARTITION doc_b")
	s.run("stream", "--once", "--include", "doc")
	equal(t, "after a detach out of the capture", s.brief("id", late...), "d:11")
}

// A job of many events goes on where its checkpoint says, and gives the same ones.
func TestForwardResumesInsideACopyAndADifference(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT g, 0 FROM generate_series(1, 9000) g")
	s.run("stream", "--once")
	s.sql("ALTER TABLE t ALTER n TYPE bigint USING id")
	s.run("stream", "--once")
	for _, start := range args("beginning", "snapshot") {
		command := args("forward", "--to", "-", "--start", start, "--lease", "900ms")
		want := timeless(s.run(append(command, "--sink", "whole-"+start)...).stdout)
		got := []string{}
		for rounds := 0; len(got) < len(want); rounds++ {
			equal(t, "it gets on", rounds < 12, true)
			process := s.command(append(command, "--sink", start)...)
			printed, err := process.StdoutPipe()
			require.NoError(t, errors.Join(err, process.Start()))
			// The reader stalls behind one parcel, until a checkpoint has it.
			var read []string
			for scanner := bufio.NewScanner(printed); scanner.Scan() && json.Valid(scanner.Bytes()); {
				if read = append(read, timeless(scanner.Text())...); len(read) == 4500 {
					time.Sleep(500 * time.Millisecond)
					_ = process.Process.Kill()
				}
			}
			_ = process.Wait()
			from := slices.Index(want, read[0])
			equal(t, "nothing is skipped", from >= 0 && from <= len(got), true)
			got = append(got[:from], read...)
		}
		sameRows(t, got, want)
	}
}

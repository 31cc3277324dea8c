package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

func fetch(url string) string {
	response, err := http.Get(url)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

func TestMetricsStatusAndTheRulesThatUseThem(t *testing.T) {
	s := newSite(t, "max_slot_wal_keep_size=2GB")
	s.sql("CREATE TABLE keyless (n int)")
	s.openShop()
	address := fmt.Sprint("127.0.0.1:", testenv.FreePort())
	streamer := s.startStreaming(
		"run",
		"--listen",
		address,
		"--flush-interval",
		"100ms",
		"--compact-interval",
		"500ms",
		"--sinks",
		"{out: {to: '-', operation: truncate}}",
	)
	s.trade(2)
	s.sql("DELETE FROM orders WHERE id > 97")
	var metrics string
	testenv.Eventually(t, "the slot has been seen twice", func() bool {
		metrics = fetch("http://" + address + "/metrics")
		return strings.Contains(metrics, "waltrail_slot_safe_seconds") &&
			strings.Contains(metrics, `{op="delete",schema="public",table="orders"} 3`)
	})
	contains(
		t,
		metrics,
		"waltrail_streaming 1",
		"waltrail_insert_only_tables 1",
		"waltrail_stale_tables 0",
		`waltrail_step_lag_seconds{step="load"}`,
	)
	equal(t, "health", fetch("http://"+address+"/healthz"), "ok\n")
	promtool := testenv.Program(t, "promtool")
	check := exec.Command(promtool, "check", "metrics")
	check.Stdin = strings.NewReader(metrics)
	testenv.Output(t, check)
	testenv.Output(t, exec.Command(promtool, "test", "rules", "testdata/alerts_test.yaml"))

	rules := mustRead(t, "../monitoring/alerts.yaml")
	runbook := strings.ReplaceAll(strings.ToLower(mustRead(t, "../docs/operations.md")), " ", "-")
	for _, name := range regexp.MustCompile(`waltrail_\w+`).FindAllString(rules+mustRead(t, "../monitoring/grafana.json"), -1) {
		contains(t, metrics, "# HELP "+name+" ")
	}
	for _, link := range regexp.MustCompile(`operations\.md#([\w-]+)`).FindAllStringSubmatch(rules, -1) {
		contains(t, runbook, "#-"+link[1]+"\n")
	}

	s.trade(3)
	s.stop(streamer)
	s.run("run", "--once")
	s.trade(4)
	streamer = s.startStreaming("stream", "--flush-interval", "100ms")
	alone := *s
	alone.db = testenv.Database{}
	n := 4
	testenv.Eventually(t, "a batch has the slot's state", func() bool {
		n++
		s.sql(fmt.Sprint("SELECT pg_logical_emit_message(true, 'tick', '", n, "')"))
		return alone.status().Slot != nil
	})
	s.stop(streamer)
	seen := alone.status()
	equal(
		t,
		"compact is behind, and nothing else",
		fmt.Sprint(seen.Lag.Compact.Seconds > 0, seen.Lag.Compact.Bytes > 0, seen.Lag.Audit, seen.Lag.Load),
		"true true {0 0} {0 0}",
	)
	alone.expect(
		0,
		args("status"),
		"to its limit",
		"catalog_xmin age",
		"WARN  insert-only table: updates and deletes are not archived for public.keyless",
	)
	s.expect(0, args("status"), "FAIL  streamer silent", "next: read the streamer's log")
	s.run("compact")
	seen = alone.status()
	equal(t, "audit and load are behind", seen.Lag.Audit.Seconds > 0 && seen.Lag.Load.Seconds > 0, true)
	for _, table := range seen.Tables {
		if table.Name.Name == "orders" {
			equal(t, "rows by operation", fmt.Sprint(table.Counts), "{0 4 3 100}")
		}
	}
}

func TestDoctorNamesEachFaultWithItsFix(t *testing.T) {
	s := newSite(t, "max_replication_slots=1")
	s.sql(
		`CREATE ROLE weak LOGIN REPLICATION PASSWORD 'pw'; CREATE TABLE keyless AS SELECT g FROM generate_series(1, 1000) g; UPDATE keyless SET g = 0; ANALYZE;
		CREATE UNLOGGED TABLE scratch (n int); CREATE TABLE secret (id int PRIMARY KEY); ALTER TABLE secret ENABLE ROW LEVEL SECURITY; GRANT pg_read_all_data TO weak`,
	)
	schema := s.db.Schema(t)
	s.expect(
		1,
		args("doctor", "--source", s.db.As("weak:pw").URL()),
		"FAIL  capacity: 1 slots",
		"may not create the publications",
		`role "weak" may not publish public.keyless, public.secret`,
		"row-level security would hide rows",
		"BYPASSRLS",
		"there is no event trigger",
		"max_slot_wal_keep_size is unlimited",
		"ALTER SYSTEM SET max_slot_wal_keep_size",
		`ALTER TABLE "public"."keyless" REPLICA IDENTITY FULL`,
		"of WAL a day",
		`"public"."scratch" SET LOGGED`,
		"ok    store",
		"ok    bill: about $",
	)
	equal(t, "the schema", s.db.Schema(t), schema)

	s.onS3(testenv.StartS3(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		r.Header.Del("If-None-Match")
		server.ServeHTTP(w, r)
	}))
	s.expect(1, args("doctor"), "FAIL  store", "ignores If-None-Match")
	s.expect(
		1,
		args("doctor", "--source", "postgres://postgres@127.0.0.1:1/none"),
		"FAIL  settings: connect to database",
		"next: check the host",
	)
}

func TestLimitsAreRefusedByName(t *testing.T) {
	s := newSite(t)
	s.sql(
		`SELECT format('CREATE TABLE wide (id int PRIMARY KEY, %s)', string_agg('c' || g || ' int', ', ')) FROM generate_series(2, 1600) g \gexec
		INSERT INTO wide (id, c1600) VALUES (1, 1); CREATE TABLE blob (id int PRIMARY KEY, body text); INSERT INTO blob VALUES (1, repeat('secret', 1000))`,
	)
	s.expect(1, args("stream", "--max-tables", "1"), "2 tables and partitions", "limit of 1", "--max-tables")
	equal(t, "slots", s.sql("SELECT count(*) FROM pg_replication_slots"), "0")
	for _, change := range args("", "UPDATE blob SET body = body || '!'; UPDATE wide SET c2 = 2") {
		s.sql(change)
		refusal := s.expect(
			1,
			args("stream", "--once", "--max-value-size", "5KiB"),
			"column body of public.blob has a value of 5.9 KiB",
			"--max-value-size",
		)
		equal(t, "the value is shown", strings.Contains(refusal.stderr, "secretsecret"), false)
		s.run("stream", "--once")
	}
	s.checkClean(0)
	s.checkRestore()
}

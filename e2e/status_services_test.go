//go:build services

package e2e

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestMetricsStatusAndTheRulesThatUseThem(t *testing.T) {
	s := newSite(t, "max_slot_wal_keep_size=2GB")
	s.sql("CREATE TABLE keyless (n int)")
	s.env = append(s.env, "WALTRAIL_TABLES={keyless: {insert_only: true}}")
	s.openShop()
	address := fmt.Sprint("127.0.0.1:", testenv.FreePort())
	streamer := s.startStreaming("run", "--listen", address, "--flush-interval", "100ms", "--compact-interval", "500ms",
		"--sinks", "{out: {to: '-', operation: truncate}}")
	s.trade(2)
	s.sql("DELETE FROM orders WHERE id > 97")
	var metrics string
	testenv.Eventually(t, "the slot has been seen twice", func() bool {
		metrics = fetch("http://" + address + "/metrics")
		return strings.Contains(metrics, "waltrail_slot_safe_seconds") &&
			strings.Contains(metrics, `{op="delete",schema="public",table="orders"} 3`)
	})
	contains(t, metrics, "waltrail_streaming 1", "waltrail_insert_only_tables 1", "waltrail_stale_tables 0",
		`waltrail_step_lag_seconds{step="load"}`)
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
	equal(t, "compact is behind, and nothing else",
		fmt.Sprint(seen.Lag.Compact.Seconds > 0, seen.Lag.Compact.Bytes > 0, seen.Lag.Audit, seen.Lag.Load),
		"true true {0 0} {0 0}")
	alone.expect(0, args("status"), "to its limit", "catalog_xmin age",
		"WARN  insert-only table: updates and deletes are not archived for public.keyless")
	s.expect(1, args("status"), "FAIL  streamer silent", "next: read the streamer's log")
	s.run("compact")
	seen = alone.status()
	equal(t, "audit and load are behind", seen.Lag.Audit.Seconds > 0 && seen.Lag.Load.Seconds > 0, true)
	for _, table := range seen.Tables {
		if table.Name.Name == "orders" {
			equal(t, "rows by operation", fmt.Sprint(table.Counts), "{0 4 3 100}")
		}
	}
}

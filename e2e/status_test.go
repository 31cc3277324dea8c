//go:build integration

package e2e

import (
	"io"
	"net/http"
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

func TestDoctorNamesEachFaultWithItsFix(t *testing.T) {
	s := newSite(t, "max_replication_slots=1")
	s.sql(`CREATE ROLE weak LOGIN REPLICATION PASSWORD 'pw'; CREATE TABLE keyless AS SELECT g FROM generate_series(1, 1000) g; UPDATE keyless SET g = 0; ANALYZE;
		CREATE UNLOGGED TABLE scratch (n int); CREATE TABLE secret (id int PRIMARY KEY); ALTER TABLE secret ENABLE ROW LEVEL SECURITY; GRANT pg_read_all_data TO weak`)
	schema := s.db.Schema(t)
	s.expect(1, args("doctor", "--source", s.db.As("weak:pw").URL()), "FAIL  capacity: 1 slots",
		"may not create the publications", `role "weak" may not publish public.keyless, public.secret`,
		"row-level security would hide rows", "BYPASSRLS", "there is no event trigger",
		"max_slot_wal_keep_size is unlimited", "ALTER SYSTEM SET max_slot_wal_keep_size",
		"public.keyless has no replica identity", "of WAL a day", `"public"."scratch" SET LOGGED`,
		"ok    store", "ok    bill: about $")
	equal(t, "the schema", s.db.Schema(t), schema)

	s.onS3(testenv.StartS3(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		r.Header.Del("If-None-Match")
		server.ServeHTTP(w, r)
	}))
	s.expect(1, args("doctor"), "FAIL  store", "ignores If-None-Match")
	s.expect(1, args("doctor", "--source", "postgres://postgres@127.0.0.1:1/none"),
		"FAIL  settings: connect to database", "next: check the host")
}

func TestLimitsAreRefusedByName(t *testing.T) {
	s := newSite(t)
	s.sql(`SELECT format('CREATE TABLE wide (id int PRIMARY KEY, %s)', string_agg('c' || g || ' int', ', ')) FROM generate_series(2, 1600) g \gexec
		INSERT INTO wide (id, c1600) VALUES (1, 1); CREATE TABLE blob (id int PRIMARY KEY, body text); INSERT INTO blob VALUES (1, repeat('secret', 1000))`)
	s.expect(1, args("stream", "--max-tables", "1"), "2 tables and partitions", "limit of 1", "--max-tables")
	equal(t, "slots", s.sql("SELECT count(*) FROM pg_replication_slots"), "0")
	for _, change := range args("", "UPDATE blob SET body = body || '!'; UPDATE wide SET c2 = 2") {
		s.sql(change)
		refusal := s.expect(1, args("stream", "--once", "--max-value-size", "5KiB"),
			"column body of public.blob has a value of 5.9 KiB", "--max-value-size")
		equal(t, "the value is shown", strings.Contains(refusal.stderr, "secretsecret"), false)
		s.run("stream", "--once")
	}
	s.checkClean(0)
	s.checkRestore()
}

//go:build integration

package e2e

import (
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

func (s *site) queryFails(sql string, phrases ...string) {
	s.t.Helper()
	s.expect(1, args("query", "--duckdb", testenv.OfflineDuckDB(s.t), sql), phrases...)
}

func TestRulesAndPatternsCoverHeirs(t *testing.T) {
	s := newSite(t)
	s.env = append(s.env, "WALTRAIL_MASK_KEY="+strings.Repeat("ab", 32), "WALTRAIL_INCLUDE=person*,vault", "WALTRAIL_EXCLUDE=vault")
	s.sql(`CREATE TABLE person (id int PRIMARY KEY, email text);
		CREATE TABLE staff (desk int, PRIMARY KEY (id)) INHERITS (person); INSERT INTO staff VALUES (1, 'secret1', 7);
		CREATE TABLE vault (code text); CREATE TABLE person_vault () INHERITS (vault); INSERT INTO person_vault VALUES ('secret2')`)
	s.run("run", "--once", "--tables", "{person: {columns: {email: hash}}}")
	s.sql(`ALTER TABLE person RENAME email TO address;
		CREATE TABLE boss (PRIMARY KEY (id)) INHERITS (staff); INSERT INTO boss VALUES (2, 'secret3', 8);
		CREATE TABLE guest (PRIMARY KEY (id)) INHERITS (person); INSERT INTO guest VALUES (3, 'secret4');`)
	s.run("run", "--once")
	equal(t, "tables with rows, and values in the clear",
		s.duck("SELECT string_agg(table_name, ' ' ORDER BY table_name), count(*) FILTER (after::text LIKE '%secret%') FROM raw WHERE op IN ('c', 'r')"),
		"boss guest staff|0")
}

func TestATableWithPartsThatAreNotArchivedIsNotShownAsComplete(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
		CREATE TABLE event (year int) PARTITION BY LIST (year); CREATE TABLE event_1 PARTITION OF event FOR VALUES IN (1);
		CREATE UNLOGGED TABLE event_2 PARTITION OF event FOR VALUES IN (2); INSERT INTO event VALUES (1), (2);
		CREATE TABLE visit (year int); INSERT INTO visit VALUES (1);
		CREATE TABLE moved (id int PRIMARY KEY)`)
	s.run("run", "--once")
	s.queryFails("SELECT count(*) FROM event", "public.event_2 is unlogged")
	s.expect(1, args("restore", "--to", s.db.NewDatabase(t).URL()), "public.event_2 is unlogged")

	s.sql(`ALTER TABLE event_2 SET LOGGED; CREATE FOREIGN TABLE event_3 PARTITION OF event FOR VALUES IN (3) SERVER nowhere;
		CREATE FOREIGN TABLE far_visit () INHERITS (visit) SERVER nowhere; ALTER TABLE moved SET SCHEMA pg_catalog`)
	streamer := s.startStreaming("run")
	s.expect(1, args("diff"), "public.event_3 is a foreign table", "public.far_visit is a foreign table")
	s.stop(streamer)
	s.queryFails("SELECT count(*) FROM event", "public.event_3 is a foreign table")
	s.queryFails("SELECT count(*) FROM visit", "public.far_visit is a foreign table")

	s.sql("DROP FOREIGN TABLE event_3; ALTER FOREIGN TABLE far_visit NO INHERIT visit")
	s.run("run", "--once")
	s.sameRows("once every part is archived", "SELECT year FROM event UNION ALL SELECT year FROM visit ORDER BY 1")
	s.run("restore", "--to", s.db.NewDatabase(t).URL())
}

// The extension is not installed. These tables stand in for its catalog and its chunks.
func TestACompressedHypertableIsRefused(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE SCHEMA _timescaledb_catalog; CREATE SCHEMA _timescaledb_internal;
		CREATE TABLE _timescaledb_catalog.hypertable (id int PRIMARY KEY, schema_name name, table_name name, compression_state smallint);
		INSERT INTO _timescaledb_catalog.hypertable VALUES (1, 'public', 'reading', 1);
		CREATE TABLE reading (t int PRIMARY KEY);
		CREATE TABLE _timescaledb_internal._hyper_1_1_chunk (PRIMARY KEY (t)) INHERITS (reading);
		INSERT INTO _timescaledb_internal._hyper_1_1_chunk VALUES (1)`)
	const refusal = "a compressed hypertable cannot be archived: public.reading"
	s.expect(1, args("run", "--once"), refusal)

	s.sql("UPDATE _timescaledb_catalog.hypertable SET compression_state = 0")
	s.run("run", "--once")
	s.sameRows("before compression", "SELECT t FROM reading")

	s.sql(`UPDATE _timescaledb_catalog.hypertable SET compression_state = 1;
		CREATE TABLE _timescaledb_internal.compress_hyper_2_2_chunk AS SELECT 'packed' AS t;
		TRUNCATE _timescaledb_internal._hyper_1_1_chunk`)
	s.expect(1, args("run", "--once"), refusal)
	s.queryFails("SELECT count(*) FROM reading", "TimescaleDB compresses public.reading")
	equal(t, "compressed rows", s.duck("SELECT count(*) FROM raw WHERE after::text LIKE '%packed%'"), "0")
	s.run("run", "--once", "--exclude", "reading")
}

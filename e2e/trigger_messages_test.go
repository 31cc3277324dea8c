//go:build integration

package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// addOtherConsumer makes a slot for another program, which asks for logical messages as Debezium does.
func (s *site) addOtherConsumer() {
	s.t.Helper()
	s.sql("CREATE PUBLICATION other; SELECT FROM pg_create_logical_replication_slot('other', 'pgoutput')")
}

// takeOtherMessages returns the prefix and content of each logical message that the other consumer has not read yet.
func (s *site) takeOtherMessages() (prefixes, contents []string) {
	s.t.Helper()
	encoded := s.sql(`SELECT encode(data, 'hex') FROM pg_logical_slot_get_binary_changes('other', NULL, NULL,
		'proto_version', '1', 'publication_names', 'other', 'messages', 'true') WHERE get_byte(data, 0) = ascii('M')`)
	for line := range strings.FieldsSeq(encoded) {
		message, err := hex.DecodeString(line)
		require.NoError(s.t, err)
		// The kind, flags and LSN come before the prefix, and a length before the content.
		prefix, rest, _ := bytes.Cut(message[10:], []byte{0})
		prefixes = append(prefixes, string(prefix))
		contents = append(contents, string(rest[4:]))
	}
	return prefixes, contents
}

func TestAnotherConsumerOfMessagesSeesNoLiteral(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE account (id int PRIMARY KEY, name text); INSERT INTO account VALUES (1, 'a')")
	s.run("stream", "--once", "--session-trigger")
	s.addOtherConsumer()

	ddl := []string{
		"CREATE TABLE api_key (key text PRIMARY KEY CHECK (key <> 'canary-check'))",
		"ALTER TABLE account ADD pin text DEFAULT 'canary-default'",
		"ALTER TABLE account ADD salted text GENERATED ALWAYS AS (name || 'canary-expression') STORED",
		"ALTER TABLE account ALTER name SET NOT NULL /* canary-comment */, ADD note text",
		"CREATE TABLE zone_1 PARTITION OF zone FOR VALUES IN ('canary-bound')",
	}
	// It is sent as one query, as many tools for migrations do.
	_, err := s.db.Connect(t).Exec(t.Context(), `CREATE ROLE eve LOGIN PASSWORD 'canary-password';
		CREATE TYPE mood AS ENUM ('canary-label'); CREATE TABLE zone (name text, m mood) PARTITION BY LIST (name);
		`+strings.Join(ddl, ";\n")+`;
		INSERT INTO api_key VALUES ('canary-row'); CREATE TABLE derived AS SELECT 'canary-query' AS word;
		DO $$ BEGIN EXECUTE 'ALTER TABLE api_key ADD owner text DEFAULT ''canary-block'''; END $$;
		ALTER TYPE mood RENAME VALUE 'canary-label' TO 'canary-renamed';
		SELECT pg_logical_emit_message(true, 'application', 'meant for everyone')`)
	require.NoError(t, err)

	prefixes, contents := s.takeOtherMessages()
	seen := lines(prefixes...) + lines(contents...)
	for _, content := range contents {
		decoded, _ := base64.StdEncoding.DecodeString(content)
		seen += string(decoded)
	}
	contains(t, seen, "meant for everyone", "waltrail")
	key := s.sql("SELECT encode(key, 'hex') FROM waltrail." + s.slotName() + "_key")
	for _, secret := range args("canary", hex.EncodeToString([]byte("canary")), key) {
		equal(t, "the other consumer sees "+secret, strings.Contains(seen, secret), false)
	}

	s.run("stream", "--once", "--session-trigger")
	s.checkArchivedDDL(ddl...)
	equal(t, "the password is archived", strings.Contains(decodeAll(t, s.archive), "canary-password"), false)
	s.expect(0, args("diff"), "EQUAL")
}

func TestReportsFollowWhatAStatementTouches(t *testing.T) {
	s := newSite(t)
	partitions := map[string]int{"few": 3, "lot": 150}
	for root, count := range partitions {
		s.sql(fmt.Sprintf(`CREATE TABLE %[1]s (zone int PRIMARY KEY, note text) PARTITION BY LIST (zone);
			SELECT format('CREATE TABLE %[1]s_%%s PARTITION OF %[1]s FOR VALUES IN (%%1$s)', g)
			FROM generate_series(1, %[2]d) g \gexec
			CREATE TABLE %[1]s_a (LIKE %[1]s INCLUDING ALL); INSERT INTO %[1]s_a VALUES (-1);
			CREATE TABLE %[1]s_b (LIKE %[1]s); INSERT INTO %[1]s_b VALUES (-2);
			INSERT INTO %[1]s VALUES (1), (2), (3), (%[2]d) ON CONFLICT DO NOTHING`, root, count))
	}
	s.run("stream", "--once")
	s.addOtherConsumer()
	reportSize := func(statement, root string) int {
		s.sql(strings.ReplaceAll(statement, "@", root))
		_, contents := s.takeOtherMessages()
		return len(lines(contents...))
	}

	for _, statement := range []string{
		"ALTER TABLE @ ATTACH PARTITION @_a FOR VALUES IN (-1)",
		"ALTER TABLE @ DETACH PARTITION @_1",
		"ALTER TABLE @ DETACH PARTITION @_2 CONCURRENTLY",
		"CREATE TABLE @_c PARTITION OF @ FOR VALUES IN (-3)",
		"DROP TABLE @_c",
		"BEGIN; ALTER TABLE @ DETACH PARTITION @_a; ALTER TABLE @ ATTACH PARTITION @_b FOR VALUES IN (-2); COMMIT",
	} {
		few := reportSize(statement, "few")
		require.Positive(t, few, statement)
		require.Less(t, reportSize(statement, "lot"), few*3/2, statement)
	}
	s.checkEqualToSource()

	// These change every partition, also where they follow a statement that changes only one.
	start := s.lastSeq()
	s.sql(`BEGIN;
		CREATE TABLE lot_d PARTITION OF lot FOR VALUES IN (-4);
		ALTER TABLE lot ADD tier text DEFAULT 'basic';
		ALTER TABLE lot DETACH PARTITION lot_9;
		ALTER TABLE lot RENAME note TO remark;
		UPDATE lot SET remark = 'first' WHERE zone = 3;
		COMMIT;
		ALTER TABLE lot RENAME TO plenty;
		INSERT INTO plenty SELECT g, 'new', 'gold' FROM generate_series(10, 149) g`)
	s.run("stream", "--once")
	equal(t, "copies", s.copiesAfter(start), "")
	equal(t, "changes that the trigger did not report",
		s.query("SELECT count(*) AS n FROM schema_changes WHERE ddl IS NULL AND seq > "+start), lines("n", "0"))
	equal(t, "inserts under the new names", s.duck(`SELECT count(*) FROM raw
		WHERE op = 'c' AND table_name = 'plenty' AND after['remark'] = 'new' AND after['tier'] = 'gold'`), "140")
	s.checkRestore()
}

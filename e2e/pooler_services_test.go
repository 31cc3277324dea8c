//go:build services

package e2e

import (
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

// sessionState is all that a client can leave on a server connection, and that connection's process id.
// It loads PL/pgSQL first, whose settings would otherwise appear with any block that runs.
const sessionState = `DO 'BEGIN END';
	SELECT pg_catalog.pg_backend_pid();
	SELECT name, setting FROM pg_catalog.pg_settings ORDER BY 1;
	SELECT statement FROM pg_catalog.pg_prepared_statements;
	SELECT objid FROM pg_catalog.pg_locks WHERE locktype = 'advisory';
	SELECT relname FROM pg_catalog.pg_class WHERE relpersistence = 't'`

func TestNoCommandLeavesAnythingOnAPooledConnection(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string][]string{
		"transaction mode": {"pool_mode = transaction"},
		"ignored options":  {"pool_mode = transaction", "ignore_startup_parameters = options,extra_float_digits"},
		"session mode":     {"pool_mode = session"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.sql(`CREATE TABLE t (id int PRIMARY KEY, note text, day date, span interval, notes text[]);
				INSERT INTO t VALUES (1, 'é\', '2020-01-02', '-1 day -2 hours', '{NULL}')`)
			// These would change the values or refuse them, if a transaction lacked waltrail's own settings.
			newTarget := func() testenv.Database {
				target := s.db.EmptyCopy(t)
				s.sql(strings.ReplaceAll(`ALTER DATABASE DB SET array_nulls = off;
					ALTER DATABASE DB SET client_encoding = LATIN1;
					ALTER DATABASE DB SET default_transaction_read_only = on`, "DB", target.Name))
				return target
			}
			restored := newTarget()
			followed := newTarget()

			source := s.db.StartPooler(t, settings...)
			unchanged := func(pooled testenv.Database, action func()) {
				t.Helper()
				before := pooled.SQL(t, sessionState)
				action()
				sameLines(t, strings.Split(pooled.SQL(t, sessionState), "\n"), strings.Split(before, "\n"))
			}
			refuse := func(commands ...string) {
				t.Helper()
				for _, command := range commands {
					unchanged(source, func() {
						s.expect(1, append(strings.Fields(command), source.URL()),
							"connection pooler", "PostgreSQL's own host and port")
					})
				}
			}

			refuse("doctor --source", "init --source", "run --once --source", "stream --source")
			equal(t, "objects after the refusals", s.sql(waltrailObjects), "0|0|0|0")
			s.run("run", "--once")
			objects := s.sql(waltrailObjects)
			refuse("teardown --source", "diff --source", "handover --source", "stream --standby")
			equal(t, "objects after the refusals", s.sql(waltrailObjects), objects)
			unchanged(source, func() {
				contains(t, s.try("status", "--json", "--source", source.URL()).stdout, `"inactive"`)
			})

			restore := func(target testenv.Database, status int, flags ...string) {
				t.Helper()
				pooled := source
				pooled.Name = target.Name
				unchanged(pooled, func() { s.expect(status, append(args("restore", "--to", pooled.URL()), flags...)) })
			}
			restore(restored, 0)
			sameLines(t, restored.Rows(t), s.db.Rows(t))
			restore(restored, 1)

			restore(followed, 0, "--follow", "--once")
			tx := s.transact("UPDATE t SET note = 'ü'; INSERT INTO t (id, notes) VALUES (2, '{NULL}')")
			s.run("stream", "--once")
			restore(followed, 0, "--follow", "--once")
			sameLines(t, followed.Rows(t), s.db.Rows(t))

			script := s.run("undo", "--tx", tx).stdout
			unchanged(source, func() { source.SQL(t, script) })
			equal(t, "rows after the undo", s.sql("SELECT id, note FROM t"), `1|é\`)

			// A round that fails has prepared its statements too.
			s.run("stream", "--once")
			followed.SQL(t, "SET default_transaction_read_only = off; ALTER TABLE t ADD CHECK (length(note) = 1)")
			restore(followed, 1, "--follow", "--once")
		})
	}
}

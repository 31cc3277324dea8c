//go:build integration

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTeardownOfMoreTablesThanTheServerCanLock(t *testing.T) {
	s := newSite(t, "max_locks_per_transaction=10", "max_connections=15", "max_wal_senders=3", "autovacuum=off")
	s.sql(`DO $$ BEGIN FOR i IN 1..2000 LOOP
		EXECUTE format('CREATE TABLE t%s (); ALTER TABLE t%1$s REPLICA IDENTITY FULL', i);
		COMMIT;
	END LOOP; END $$`)
	s.run("init")
	_, err := s.db.Connect(t).Exec(t.Context(), "DROP PUBLICATION "+s.slotName()+"_updates")
	require.ErrorContains(t, err, "out of shared memory", "the test needs more tables")

	s.run("teardown")
	equal(t, "slots, publications, triggers, schemas", s.sql(waltrailObjects), "0|0|0|0")
}

// interrupter ends the session of any client but psql, once it has begun more transactions with DDL than are allowed.
const interrupter = `CREATE SEQUENCE allowed MINVALUE -1000 MAXVALUE 1000 INCREMENT -1;
	CREATE FUNCTION interrupt() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
		IF current_setting('application_name') = 'psql' OR current_setting('test.counted', true) = 'yes' THEN RETURN; END IF;
		PERFORM set_config('test.counted', 'yes', true);
		IF nextval('public.allowed') < 0 THEN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); END IF;
	END $$;
	CREATE EVENT TRIGGER interrupt ON ddl_command_start EXECUTE FUNCTION interrupt()`

func TestAnInterruptedTeardownFailsNoWrite(t *testing.T) {
	s := newSite(t)
	s.env = append(s.env, "WALTRAIL_SESSION_TRIGGER=true")
	s.sql(`CREATE TABLE a (n int PRIMARY KEY); CREATE TABLE b (n int PRIMARY KEY);
		INSERT INTO a VALUES (1); INSERT INTO b VALUES (1);` + interrupter)
	s.run("stream", "--once")
	const writes = "UPDATE a SET n = n + 1; DELETE FROM a WHERE n < 0; UPDATE b SET n = n + 1;"

	allowed := 0
	for ; ; allowed++ {
		s.sql(fmt.Sprintf("SELECT setval('allowed', %d)", allowed))
		if s.try("teardown").status == 0 {
			break
		}
		require.Less(t, allowed, 20, "teardown never succeeds")
		silentSQL(t, s.db, "ALTER TABLE a DROP CONSTRAINT a_pkey;"+writes)

		s.sql("SELECT setval('allowed', 1000)")
		s.run("stream", "--once")
		silentSQL(t, s.db, writes+"ALTER TABLE a ADD PRIMARY KEY (n);"+writes)
		s.checkEqualToSource()
	}
	require.Greater(t, allowed, 2, "places at which teardown was interrupted")
	s.sql("DROP EVENT TRIGGER interrupt")
	equal(t, "slots, publications, triggers, schemas", s.sql(waltrailObjects), "0|0|0|0")
}

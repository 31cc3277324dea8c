//go:build heavy

package e2e

import "testing"

func TestHeavyRestoresOverTheDatabase(t *testing.T) {
	checkCleanRestores(t, []cleanRestore{
		{name: "running", user: superuser, running: true, flags: args("--if-exists")},
		{name: "running, in parallel", user: superuser, running: true, flags: args("--jobs=3")},
		{name: "stopped, in one transaction", user: superuser, sessionTrigger: true, flags: args("--single-transaction")},
		{name: "stopped, as the owner", user: plainOwner, flags: args("--if-exists")},
	})
}

func TestHeavyMigrationsBesideEachOther(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE SEQUENCE names")
	streamer := s.startStreaming("stream", "--flush-interval", "100ms")
	s.write("../migration.sql", []byte(`SELECT nextval('names') AS n \gset
		BEGIN;
		CREATE SCHEMA s:n;
		CREATE TABLE s:n.t (id int PRIMARY KEY, v int);
		INSERT INTO s:n.t VALUES (1, 1), (2, 2);
		\sleep 20 ms
		UPDATE s:n.t SET v = 3;
		COMMIT;
		BEGIN;
		ALTER TABLE s:n.t DROP CONSTRAINT t_pkey;
		UPDATE s:n.t SET v = 4;
		COMMIT;
		ALTER TABLE s:n.t ADD PRIMARY KEY (id);
		DELETE FROM s:n.t WHERE id = 1;`))
	report := succeedsSilently(t, s.db.Client("pgbench", "-n", "-c", "4", "-t", "10", "-f", s.path("../migration.sql")))
	contains(t, report, "processed: 40/40")
	s.stop(streamer)
	s.checkEqualToSource()
	s.checkSeq()
}

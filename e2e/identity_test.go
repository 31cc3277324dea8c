//go:build integration

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

// identities lists each table's replica identity, with a star for each note of waltrail's.
const identities = `SELECT string_agg(relname || '=' || relreplident::text
		|| repeat('*', (SELECT count(*)::int FROM pg_policy WHERE polrelid = c.oid)), ' ' ORDER BY relname)
	FROM pg_class c WHERE relkind = 'r' AND oid >= 16384`

// keylessTables has each way to lack a replica identity, and a FULL of the user's own.
const keylessTables = `CREATE TABLE bare (n int, doc json, at point);
	CREATE TABLE deferred (n int PRIMARY KEY DEFERRABLE);
	CREATE TABLE nothing (n int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
	CREATE TABLE sale (n int) PARTITION BY LIST (n); CREATE TABLE part PARTITION OF sale DEFAULT;
	CREATE TABLE theirs (n int); ALTER TABLE theirs REPLICA IDENTITY FULL;
	CREATE UNLOGGED TABLE unlogged (n int);
	INSERT INTO bare VALUES (1, '{}', '(1,2)'), (2, '[]', '(3,4)'), (2, '[]', '(3,4)');
	INSERT INTO deferred VALUES (1), (2); INSERT INTO nothing VALUES (1), (2); INSERT INTO sale VALUES (1), (2);`

const keylessWrites = `DELETE FROM bare WHERE n = 1; UPDATE bare SET n = 3; UPDATE deferred SET n = n + 1;
	DELETE FROM nothing WHERE n = 1; UPDATE sale SET n = 5`

func TestKeylessTablesGetFullUntilTheyGainAKeyOrTeardown(t *testing.T) {
	server := sharedServer(t)
	for _, user := range args(superuser, plainOwner) {
		t.Run(roleOf(user), func(t *testing.T) {
			s := siteFor(t, ownedDatabase(t, server).As(user))
			s.sql(keylessTables)
			s.run("stream", "--once")
			equal(t, "after the set-up", s.sql(identities), "bare=f* deferred=f* nothing=f* part=f* theirs=f unlogged=d")
			start := s.lastSeq()
			silentSQL(t, s.db, keylessWrites)
			s.checkEqualToSource()
			equal(t, "copies", s.copiesAfter(start), "")

			silentSQL(t, s.db, `DELETE FROM sale; ALTER TABLE part ADD PRIMARY KEY (n);
				ALTER TABLE theirs ADD PRIMARY KEY (n); ALTER TABLE bare RENAME TO bag; CREATE TABLE late (n int)`)
			s.run("stream", "--once")
			const changed = "bag=f* deferred=f* late=f* nothing=f* part=d theirs=f unlogged=d"
			equal(t, "after the migration", s.sql(identities), changed)

			restored := siteFor(t, restoreElsewhere(t, s.db, "--blobs"))
			equal(t, "in a restored dump", restored.sql(identities), changed)
			for _, each := range []*site{s, restored} {
				each.run("teardown", "--slot", s.slotName())
				equal(t, "after teardown", each.sql(identities), "bag=d deferred=d late=d nothing=n part=d theirs=f unlogged=d")
				silentSQL(t, each.db, "DELETE FROM bag; DELETE FROM nothing")
			}
		})
	}
}

func TestTheEventTriggerKeepsEveryTableIdentified(t *testing.T) {
	app := ownedDatabase(t, sharedServer(t))
	s := siteFor(t, app.As(superuser))
	app.SQL(t, "CREATE TABLE swapped (id int PRIMARY KEY, wide int8 NOT NULL); INSERT INTO swapped VALUES (1, 1)")
	app.SQL(t, "CREATE TABLE early (n int)")
	s.run("stream", "--once")
	start := s.lastSeq()

	silentSQL(t, app, `CREATE TABLE born (n int); INSERT INTO born VALUES (1), (2); DELETE FROM born WHERE n = 1;
		BEGIN ISOLATION LEVEL REPEATABLE READ;
			CREATE TABLE repeatable (n int); INSERT INTO repeatable VALUES (1); UPDATE repeatable SET n = 2;
		COMMIT;
		BEGIN; ALTER TABLE swapped DROP CONSTRAINT swapped_pkey; UPDATE swapped SET wide = 2;
			ALTER TABLE swapped ADD PRIMARY KEY (wide); COMMIT;
		CREATE TABLE indexed (n int NOT NULL); CREATE UNIQUE INDEX i ON indexed (n);
		ALTER TABLE indexed REPLICA IDENTITY USING INDEX i; INSERT INTO indexed VALUES (1);
		DROP INDEX i; UPDATE indexed SET n = 2;
		CREATE TABLE "own (1)" (n int); alter table only public."own (1)" replica identity full;
		ALTER TABLE "own (1)" ADD PRIMARY KEY (n);
		CREATE TABLE own_2 (n int); DO $$ BEGIN EXECUTE 'ALTER TABLE own_' || 2 || ' REPLICA IDENTITY ' || 'FULL'; END $$;
		ALTER TABLE own_2 ADD PRIMARY KEY (n)`)
	equal(t, "identities", s.sql(identities), "born=f* early=f* indexed=f* own (1)=f own_2=f repeatable=f* swapped=d")
	require.NotContains(t, s.run("stream", "--once").stderr, "replica identity")
	s.checkEqualToSource()
	equal(t, "copies", s.copiesAfter(start), "")

	// The server allows no ALTER TABLE while a cursor reads the table.
	silentSQL(t, app, `CREATE UNIQUE INDEX i ON indexed (n); ALTER TABLE indexed REPLICA IDENTITY USING INDEX i;
		BEGIN; DECLARE open CURSOR FOR SELECT ctid FROM indexed WHERE ctid = '(0,1)';
			DROP INDEX i; UPDATE indexed SET n = 3; COMMIT`)
	if s.db.Version >= 15 {
		silentSQL(t, app, "ALTER TABLE born SET UNLOGGED; UPDATE born SET n = 3; ALTER TABLE early SET UNLOGGED")
		contains(t, s.sql(identities), "born=d ")
		silentSQL(t, app, "ALTER TABLE born SET LOGGED; UPDATE born SET n = 4; ALTER TABLE early SET LOGGED")
	}
	s.checkEqualToSource()
	contains(t, s.sql(identities), "born=f* early=f* indexed=f* ")
	require.NotContains(t, s.db.Log(), "waltrail will record")
}

func TestOtherPublicationsKeepTheirTablesAsTheyAre(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE before (n int); CREATE TABLE after (n int); INSERT INTO before VALUES (1), (2);
		CREATE PUBLICATION theirs FOR TABLE before WITH (publish = 'insert, update')`)
	s.run("stream", "--once")
	s.sql("ALTER PUBLICATION theirs ADD TABLE after")
	equal(t, "after the set-up", s.sql(identities), "after=f* before=d")
	s.run("teardown")
	equal(t, "after teardown", s.sql(identities), "after=f before=d")
}

// awaitCounted waits until the server's counters have every write so far.
func (s *site) awaitCounted(table, writes string) {
	s.t.Helper()
	testenv.Eventually(s.t, "the server has counted the writes", func() bool {
		return s.sql("SELECT n_tup_upd + n_tup_del FROM pg_stat_user_tables WHERE relname = '"+table+"'") == writes
	})
}

func TestCountersAreWatchedWhereTheRoleMayNotSetFull(t *testing.T) {
	s := newSite(t)
	admin := *s
	s.sql("CREATE ROLE archiver LOGIN REPLICATION PASSWORD 'pw' IN ROLE pg_read_all_data")
	s.db = s.db.As("archiver:pw")
	s.env = append(s.env, "WALTRAIL_EVENT_TRIGGER=false")
	script := s.run("init", "--print").stdout
	admin.sql("CREATE TABLE early (n int);" + script)
	admin.sql("CREATE TABLE log (n int); INSERT INTO log VALUES (1), (2), (3)")
	if s.db.Version < 15 {
		admin.sql("ALTER PUBLICATION " + s.slotName() + "_inserts ADD TABLE log")
	}
	s.expect(0, args("stream", "--once"), "cost a copy", "table=public.log")
	equal(t, "identities", s.sql(identities), "early=f* log=d")

	start := s.lastSeq()
	admin.sql("INSERT INTO log VALUES (4)")
	s.checkEqualToSource()
	equal(t, "copies after an insert", s.copiesAfter(start), "")

	admin.sql("DELETE FROM log WHERE n = 1")
	between := s.sql("SELECT now()")
	admin.awaitCounted("log", "1")
	s.checkEqualToSource()
	s.expect(1, args("restore", "--to", admin.db.NewDatabase(t).URL(), "--at", between), "updates or deletes")

	// The counter comes back to the value that the archive knows.
	admin.sql("SELECT pg_stat_reset()")
	admin.awaitCounted("log", "0")
	admin.sql("DELETE FROM log WHERE n = 2")
	admin.awaitCounted("log", "1")
	s.checkEqualToSource()

	streamer := s.startStreaming("stream", "--flush-interval", "100ms")
	admin.sql("UPDATE log SET n = 9 WHERE n = 3")
	s.awaitStreamed(streamer, "op = 'r' AND after['n'] = '9'")
	s.stop(streamer)
}

func TestALockedTableGetsFullOnceItIsFree(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE log (n int); INSERT INTO log VALUES (1), (2)")
	reader := s.db.Connect(t)
	_, err := reader.Exec(t.Context(), "BEGIN; SELECT FROM log")
	require.NoError(t, err)
	streamer := s.startStreaming("stream", "--flush-interval", "100ms")
	silentSQL(t, s.db, "DELETE FROM log WHERE n = 1")
	equal(t, "while it is read", s.sql(identities), "log=d")

	_, err = reader.Exec(t.Context(), "COMMIT")
	require.NoError(t, err)
	testenv.Eventually(t, "it has FULL", func() bool { return s.sql(identities) == "log=f*" })
	s.stop(streamer)
	s.checkEqualToSource()
}

func TestInsertOnlyIsAChoiceAndACopyHealsIt(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE log_a (n int); CREATE TABLE log_b (n int); INSERT INTO log_a VALUES (1), (2)")
	s.run("stream", "--once")
	chosen := args("stream", "--once", "--tables", "{'log_*': {insert_only: true}, log_b: {insert_only: false}}")
	s.run(chosen...)
	start := s.lastSeq()
	silentSQL(t, s.db, "DELETE FROM log_a WHERE n = 1; INSERT INTO log_a VALUES (3); CREATE TABLE log_c (n int)")
	require.NotContains(t, s.run(chosen...).stderr, "replica identity")
	equal(t, "identities", s.sql(identities), "log_a=d log_b=f* log_c=d")
	equal(t, "rows", strings.Fields(s.query("SELECT sum(n) FROM log_a"))[1], "6")
	equal(t, "copies", s.copiesAfter(start), "")

	s.checkEqualToSource()
	equal(t, "copies without the setting", s.copiesAfter(start), "log_a")
}

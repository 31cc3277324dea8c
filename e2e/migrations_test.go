//go:build integration

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

// The server caches the ids of 64 subtransactions for each transaction. With more, every session's reads slow down.
func TestMigrationsUseNoSubtransactionIDs(t *testing.T) {
	// Nothing else may take ids meanwhile.
	server := sharedServer(t, "autovacuum=off")
	app := ownedDatabase(t, server)
	app.SQL(t, `CREATE TABLE root (id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TYPE mood AS ENUM (); CREATE TABLE person (id int PRIMARY KEY, m mood)`)
	s := siteFor(t, app.As(superuser))
	s.run("init", "--session-trigger")

	const committed, repeatable = "READ COMMITTED", "REPEATABLE READ"
	for _, kind := range []struct{ isolation, statement string }{
		{committed, "CREATE SCHEMA s#"},
		{committed, "CREATE TABLE t# (id int PRIMARY KEY)"},
		{committed, "ALTER TABLE t# ADD n int NOT NULL DEFAULT 1"},
		{committed, "CREATE UNIQUE INDEX i# ON t# (n)"},
		{committed, "ALTER TABLE t# DROP CONSTRAINT t#_pkey"},
		{committed, "ALTER TABLE t# REPLICA IDENTITY USING INDEX i#"},
		{committed, "DROP INDEX i#"},
		{repeatable, "ALTER TABLE t# ADD PRIMARY KEY (id), REPLICA IDENTITY DEFAULT"},
		{committed, "ALTER TABLE t# ALTER n TYPE bigint"},
		{committed, "ALTER TABLE t# DROP n"},
		{committed, "ALTER TABLE root ATTACH PARTITION t# FOR VALUES IN (#)"},
		{committed, "ALTER TABLE root DETACH PARTITION t#"},
		{committed, "ALTER TABLE t# SET SCHEMA s#"},
		{repeatable, "ALTER TABLE s#.t# RENAME TO u"},
		{committed, "DROP TABLE s#.u"},
		{repeatable, "CREATE TABLE p# PARTITION OF root FOR VALUES IN (#)"},
		{committed, "CREATE TABLE c# AS SELECT # AS id"},
		{committed, "ALTER TYPE mood ADD VALUE 'v#'"},
	} {
		script := "BEGIN ISOLATION LEVEL " + kind.isolation + "; SELECT pg_current_xact_id() AS first \\gset\n"
		for n := range 100 {
			script += strings.ReplaceAll(kind.statement, "#", strconv.Itoa(n)) + ";\n"
		}
		used, err := strconv.Atoi(app.SQL(t, script+"COMMIT; SELECT pg_current_xact_id()::text::int - :first - 1"))
		require.NoError(t, err)
		assert.Less(t, used, 5, "ids of subtransactions in 100 times %s under %s", kind.statement, kind.isolation)
	}
	require.NotContains(t, server.Log(), "waltrail will record")
}

// In these, a migration takes its snapshot, another session changes the table t, and then the migration does.
func TestMigrationsWithAnOldSnapshotFailNoWrite(t *testing.T) {
	const (
		keyless     = "CREATE TABLE t (id serial, v int); INSERT INTO t (v) VALUES (1), (2);"
		addKey      = "ALTER TABLE t ADD PRIMARY KEY (id);"
		dropKey     = "ALTER TABLE t DROP CONSTRAINT t_pkey;"
		addColumn   = "ALTER TABLE t ADD extra int;"
		full        = "ALTER TABLE t REPLICA IDENTITY FULL;"
		byDefault   = "ALTER TABLE t REPLICA IDENTITY DEFAULT;"
		nothing     = "ALTER TABLE t REPLICA IDENTITY NOTHING;"
		byIndex     = "CREATE UNIQUE INDEX i ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX i;"
		partitioned = "CREATE TABLE t (id serial PRIMARY KEY, v int) PARTITION BY RANGE (id);"
		partition   = "CREATE TABLE t_1 PARTITION OF t DEFAULT;"
		writes      = "INSERT INTO t (v) VALUES (1); UPDATE t SET v = v + 1; DELETE FROM t WHERE v = 4;"
	)
	type race struct{ before, meanwhile, migration string }
	races := []race{
		{keyless, addKey, dropKey},
		{keyless, addKey, addColumn},
		{keyless, addKey, nothing},
		{keyless, addKey, full},
		{keyless, addKey, "ALTER TABLE t DROP id;"},
		{keyless, full, byDefault},
		{keyless, full, addColumn},
		{keyless, full, "ALTER TABLE t ADD twice int GENERATED ALWAYS AS (v * 2) STORED;"},
		{keyless, byIndex, "DROP INDEX i;"},
		{keyless, nothing, addKey},
		{keyless + addKey, dropKey, addColumn},
		{keyless + addKey, dropKey, addKey},
		{keyless + addKey, dropKey, full},
		{keyless + addKey, nothing, addColumn},
		{keyless + addKey, full, dropKey},
		{keyless + addKey, addColumn, "ALTER TABLE t RENAME extra TO other;"},
		{keyless + addKey + "ALTER TABLE t RENAME TO old;", "ALTER TABLE old RENAME TO t;", dropKey},
		{keyless + addKey + full, byDefault, dropKey},
		{keyless + full, byDefault, addColumn},
		{keyless + byIndex, "DROP INDEX i;", addColumn},
		{"", keyless + addKey, dropKey},
		{"", keyless, addKey},
		{partitioned, partition, dropKey},
		{partitioned, partition, addColumn},
		{partitioned + partition + "CREATE TABLE t_2 PARTITION OF t FOR VALUES FROM (-9) TO (0);", "DROP TABLE t_2;", dropKey},
		{partitioned + partition + "ALTER TABLE t DETACH PARTITION t_1;", "ALTER TABLE t ATTACH PARTITION t_1 DEFAULT;", dropKey},
		{keyless + "CREATE TABLE child () INHERITS (t); ALTER TABLE child ADD PRIMARY KEY (id);", "DROP TABLE child;", addKey},
		{keyless + "CREATE TABLE child () INHERITS (t);", "ALTER TABLE child ADD PRIMARY KEY (id);", "ALTER TABLE t DROP id;"},
		{keyless + "ALTER TABLE t SET UNLOGGED;", "ALTER TABLE t SET LOGGED;", addKey},
		{keyless + addKey, "DROP TABLE t;" + keyless, addKey},
		{"DROP SCHEMA @;", "CREATE SCHEMA @;", keyless + addKey},
	}

	server := sharedServer(t)
	// On earlier versions a publication lists the table, which rules this out.
	if server.Version >= 15 {
		races = append(races, race{keyless, "ALTER TABLE @.t SET UNLOGGED;", addKey})
	}
	for _, isolation := range args("REPEATABLE READ", "SERIALIZABLE") {
		t.Run(isolation, func(t *testing.T) {
			app := ownedDatabase(t, server)
			s := siteFor(t, app.As(superuser))
			migrator, other := app.Connect(t), app.Connect(t)
			in := func(number int, sql string) string {
				return strings.ReplaceAll("SET search_path = @;"+sql, "@", fmt.Sprint("race", number))
			}
			for i, race := range races {
				_, err := other.Exec(t.Context(), in(i, "CREATE SCHEMA @;"+race.before))
				require.NoError(t, err)
			}
			s.run("stream", "--once")

			for i, race := range races {
				_, err := migrator.Exec(t.Context(), "BEGIN ISOLATION LEVEL "+isolation+"; SELECT FROM pg_class LIMIT 1")
				require.NoError(t, err)
				_, err = other.Exec(t.Context(), in(i, race.meanwhile))
				require.NoError(t, err)
				_, err = migrator.Exec(t.Context(), in(i, race.migration+writes))
				assert.NoError(t, err, "in the migration of %+v", race)
				_, err = migrator.Exec(t.Context(), "COMMIT")
				require.NoError(t, err)
				_, err = other.Exec(t.Context(), in(i, writes))
				assert.NoError(t, err, "after the migration of %+v", race)
			}
			s.checkEqualToSource()
			s.checkSeq()
		})
	}
}

func TestNewTablesAndSchemasAreCapturedFromTheirFirstRow(t *testing.T) {
	app := ownedDatabase(t, sharedServer(t))
	app.SQL(t, "CREATE SCHEMA attic; CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (0)")
	s := siteFor(t, app.As(superuser))
	s.run("stream", "--once")
	equal(t, "publications for all tables", s.sql(publicationsOfAllTables), "0")
	start := s.lastSeq()

	silentSQL(t, app, `CREATE TABLE plain (id int PRIMARY KEY); INSERT INTO plain VALUES (1); UPDATE plain SET id = 2;
		BEGIN; CREATE SCHEMA fresh; CREATE TABLE fresh.keyless (id int); INSERT INTO fresh.keyless VALUES (3); COMMIT;
		CREATE SCHEMA nested CREATE TABLE inside (id int PRIMARY KEY);
		INSERT INTO nested.inside VALUES (4); DELETE FROM nested.inside;
		DO $$ BEGIN CREATE SCHEMA "Odd name"; CREATE TABLE "Odd name".t (id int); INSERT INTO "Odd name".t VALUES (5); END $$;
		BEGIN; SAVEPOINT a; CREATE SCHEMA again; ROLLBACK TO a;
		CREATE SCHEMA again; CREATE TABLE again.t (id int); INSERT INTO again.t VALUES (6); COMMIT;
		ALTER SCHEMA fresh RENAME TO stale; CREATE SCHEMA fresh; CREATE TABLE fresh.t (id int); INSERT INTO fresh.t VALUES (7);
		ALTER TABLE item SET SCHEMA attic; INSERT INTO attic.item VALUES (8);
		BEGIN; CREATE SCHEMA cellar; ALTER TABLE attic.item SET SCHEMA cellar; INSERT INTO cellar.item VALUES (9); COMMIT;
		DROP SCHEMA attic; ALTER TABLE stale.keyless SET SCHEMA public; INSERT INTO keyless VALUES (10)`)
	s.sql(`SET session_replication_role = replica;
		CREATE SCHEMA loaded; CREATE TABLE loaded.t (id int); INSERT INTO loaded.t VALUES (11)`)
	s.run("stream", "--once")
	equal(t, "changes", s.duck(`SELECT string_agg(op || coalesce(after['id'], before['id']), ' ' ORDER BY seq) FROM raw
		WHERE op IN ('c', 'u', 'd', 'r') AND seq > `+start), "c1 u2 c3 c4 d4 c5 c6 c7 c8 c9 c10 c11")

	// The rows of these statements come before the event trigger, so only a publication of schemas has them.
	start = s.lastSeq()
	silentSQL(t, app, `CREATE TABLE derived AS SELECT 12 AS id;
		BEGIN; CREATE SCHEMA reports; SELECT 13 AS id INTO reports.selected; COMMIT`)
	s.checkEqualToSource()
	want := "c12 c13"
	if s.db.Version < 15 {
		want = "r12 r13"
	}
	equal(t, "rows of CREATE TABLE AS", s.duck(`SELECT string_agg(op || after['id'], ' ' ORDER BY after['id']) FROM raw
		WHERE op IN ('c', 'r') AND seq > `+start), want)
	s.checkRestore()
}

func TestATruncateMakesTheStreamerFetchLittle(t *testing.T) {
	s := newSite(t)
	s.sql(`SELECT format('CREATE TABLE t%s (id int, a int, b int, c int, d int)', g) FROM generate_series(1, 200) g \gexec`)
	s.run("stream", "--once")
	meter := s.db.StartMeter(t)
	// Nearly all that a start fetches is the catalog.
	s.run("stream", "--once", "--source", meter.URL)
	catalog := meter.Bytes()

	streamer := s.startStreaming("stream", "--source", meter.URL, "--flush-interval", "300ms")
	testenv.Eventually(t, "the streamer has read the catalog", func() bool { return meter.Bytes() > catalog*19/10 })
	before := meter.Bytes()
	s.sql("TRUNCATE t1")
	s.awaitStreamed(streamer, "op = 't'")
	// A streamer polls once more as it stops.
	s.stop(streamer)
	require.Less(t, meter.Bytes()-before, catalog/5)
}

func TestALockedTableDoesNotRestartTheSession(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE tick (n int PRIMARY KEY);
		CREATE TABLE tile (id int PRIMARY KEY, m mood, twice int GENERATED ALWAYS AS (id * 2) STORED);
		INSERT INTO tile VALUES (1, 'sad')`)
	s.run("stream", "--once")
	start := s.lastSeq()
	holder := s.db.Connect(t)
	_, err := holder.Exec(t.Context(), "BEGIN; LOCK tile")
	require.NoError(t, err)

	silentSQL(t, s.db, "ALTER TYPE mood ADD VALUE 'glad'; ALTER TABLE tick ADD note text; INSERT INTO tick VALUES (1)")
	streamer := s.start("stream", "--once")
	testenv.Eventually(t, "the streamer has caught up", func() bool {
		running := streamer.Running()
		require.NotContains(t, streamer.Log(), "interrupted")
		return !running
	})
	equal(t, "exit status after "+streamer.Log(), streamer.ProcessState.ExitCode(), 0)
	equal(t, "inserts while the table is locked", s.duck("SELECT count(*) FROM raw WHERE op = 'c'"), "1")

	_, err = holder.Exec(t.Context(), "INSERT INTO tile VALUES (2, 'glad'); COMMIT")
	require.NoError(t, err)
	s.checkEqualToSource()
	equal(t, "copies", s.copiesAfter(start), "")
	equal(t, "changes to the locked table's columns",
		s.query("SELECT what FROM schema_changes WHERE table_name = 'tile' AND what LIKE '%twice%' AND seq > "+start), "what")
	s.checkRestore()
}

// Changing a publication locks it until the transaction ends, and the event trigger does that in each of these.
func TestOpenMigrationsDoNotFailEachOther(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE keyless (id int); CREATE TABLE keyed (id int PRIMARY KEY); INSERT INTO keyed VALUES (1);
		CREATE TABLE sale (zone int PRIMARY KEY) PARTITION BY LIST (zone)`)
	s.run("stream", "--once")
	open := s.db.Connect(t)
	_, err := open.Exec(t.Context(), "BEGIN; CREATE SCHEMA first; CREATE TABLE first.t (id int PRIMARY KEY)")
	require.NoError(t, err)

	for _, migration := range []string{
		"CREATE TABLE second (id int PRIMARY KEY); INSERT INTO second VALUES (1); UPDATE second SET id = 2",
		"CREATE SCHEMA third; CREATE TABLE third.t (id int); INSERT INTO third.t VALUES (1)",
		"CREATE TABLE sale_1 PARTITION OF sale DEFAULT; INSERT INTO sale VALUES (1); UPDATE sale SET zone = 2",
		"ALTER TABLE keyless ADD PRIMARY KEY (id); INSERT INTO keyless VALUES (1); UPDATE keyless SET id = 2",
	} {
		// The limit only ends a test that hangs.
		silentSQL(t, s.db, "SET statement_timeout = '1min';"+migration)
	}

	// A table that loses its key stays in the publication, so it need not wait either.
	silentSQL(t, s.db, "SET statement_timeout = '1min'; ALTER TABLE keyed DROP CONSTRAINT keyed_pkey; UPDATE keyed SET id = 2")
	_, err = open.Exec(t.Context(), "INSERT INTO first.t VALUES (1); COMMIT")
	require.NoError(t, err)
	s.checkEqualToSource()
}

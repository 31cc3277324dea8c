//go:build integration

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

// upgradedTables are in the database when the earlier release sets it up.
const upgradedTables = `CREATE TABLE orders (id serial PRIMARY KEY, note text); INSERT INTO orders (note) VALUES ('first');
	CREATE SCHEMA logs; CREATE TABLE logs.visit (at timestamptz); CREATE TABLE logs.quiet AS SELECT 1 AS n;
	ALTER TABLE logs.visit REPLICA IDENTITY FULL; ALTER TABLE logs.quiet REPLICA IDENTITY FULL;
	CREATE TABLE sale (zone int PRIMARY KEY) PARTITION BY LIST (zone);
	CREATE TABLE sale_1 PARTITION OF sale DEFAULT; INSERT INTO sale VALUES (1)`

// unprivileged is the role that the earlier release's script was printed for. It owns no table.
const unprivileged = "archiver:pw"

// earlierSite returns a site with the set-up of format 1's release. Its role may not change that set-up.
func earlierSite(t *testing.T, server *testenv.Postgres) *site {
	app := ownedDatabase(t, server)
	app.SQL(t, upgradedTables)
	s := siteFor(t, app.As(unprivileged))
	script := mustReadText(t, "testdata/format-1-set-up.sql")
	app.As(superuser).SQL(t, strings.ReplaceAll(script, "waltrail_db1", s.slotName()))
	s.run("stream", "--once")
	equal(t, "publications for all tables", s.sql(publicationsOfAllTables), "1")
	return s
}

func mustReadText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// startInserts inserts into upgradedTables, on two connections, until the function that it returns is called.
func (s *site) startInserts() (stop func()) {
	script := filepath.Join(s.home, "inserts.sql")
	require.NoError(s.t, os.WriteFile(script, []byte(`BEGIN;
		INSERT INTO orders DEFAULT VALUES;
		\sleep 10 ms
		INSERT INTO logs.visit VALUES (clock_timestamp());
		COMMIT;`), 0o600))
	load := testenv.Start(s.t, s.db.As(plainOwner).Client("pgbench", "-n", "-c", "2", "-T", "1200", "-f", script))
	awaitAnInsert := func() {
		before := s.sql("SELECT count(*) FROM logs.visit")
		testenv.Eventually(s.t, "the load commits", func() bool {
			require.True(s.t, load.Running(), "the load has ended:\n%s", load.Log())
			return s.sql("SELECT count(*) FROM logs.visit") != before
		})
	}
	awaitAnInsert()
	return func() {
		awaitAnInsert()
		load.Stop(os.Kill)
		require.NotContains(s.t, load.Log(), "error")
		testenv.Eventually(s.t, "pgbench's sessions are gone", func() bool {
			return s.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'") == "0"
		})
	}
}

// checkUpgrade runs an upgrade under load, with schema changes before and after it that are not archived yet.
func (s *site) checkUpgrade(upgrade func()) {
	t := s.t
	app := s.db.As(plainOwner)
	start := s.lastSeq()
	copies := s.copies()
	backlog := []string{
		"ALTER TABLE orders ADD tier text DEFAULT 'basic'",
		"ALTER TABLE orders RENAME note TO remark",
		"CREATE TABLE early.t (id int PRIMARY KEY)",
		"CREATE TABLE sale_2 PARTITION OF sale FOR VALUES IN (2)",
	}
	app.SQL(t, "CREATE SCHEMA early;"+strings.Join(backlog, ";\n")+"; INSERT INTO early.t VALUES (1); INSERT INTO sale VALUES (2)")

	stopInserts := s.startInserts()
	upgrade()
	stopInserts()
	equal(t, "publications for all tables", s.sql(publicationsOfAllTables), "0")
	succeedsSilently(t, app.Client("pg_dump"))

	later := []string{"ALTER TABLE logs.quiet ADD m int", "CREATE TABLE late.t (id int PRIMARY KEY)"}
	silentSQL(t, app, "CREATE SCHEMA late;"+strings.Join(later, ";\n")+`; INSERT INTO late.t VALUES (1);
		UPDATE early.t SET id = 2; INSERT INTO logs.quiet VALUES (2, 2); DELETE FROM sale WHERE zone = 1`)
	s.checkClean(0)
	equal(t, "copied tables", s.copiesAfter(start), "")
	equal(t, "copies", s.copies(), copies)
	equal(t, "inserts under load", s.duck("SELECT count(*) FROM raw WHERE op = 'c' AND table_name = 'visit'"),
		s.sql("SELECT count(*) FROM logs.visit"))
	// The other two have literals, which schema_changes leaves out.
	s.checkArchivedDDL(append(later, backlog[0], backlog[1], backlog[2])...)
	require.NotContains(t, s.try("status", "--source", s.db.URL()).stdout, "CREATE ")
}

func TestAnEarlierSetUpIsUpgradedWithNoGapAndNoCopy(t *testing.T) {
	server := sharedServer(t)
	server.NewDatabase(t).SQL(t, "CREATE ROLE archiver LOGIN REPLICATION PASSWORD 'pw' IN ROLE pg_read_all_data")

	t.Run("by run", func(t *testing.T) {
		s := earlierSite(t, server)
		s.db = s.db.As(superuser)
		s.checkUpgrade(func() { s.run("run", "--once") })
	})
	t.Run("by init", func(t *testing.T) {
		s := earlierSite(t, server)
		s.checkUpgrade(func() { s.run("init", "--source", s.db.As(superuser).URL()) })
	})
	t.Run("by the SQL of status, while it streams", func(t *testing.T) {
		s := earlierSite(t, server)
		s.checkUpgrade(func() {
			streamer := s.startStreaming("stream", "--flush-interval", "100ms")
			s.awaitStreamed(streamer, "table_name = 'visit' AND op = 'c'")
			equal(t, "publications for all tables", s.sql(publicationsOfAllTables), "1")

			printed := s.try("status", "--source", s.db.URL()).stdout
			_, script, found := strings.Cut(printed, "\n-- ")
			require.True(t, found, "status prints no SQL:\n%s", printed)
			s.db.As(superuser).SQL(t, "-- "+script)

			s.db.As(plainOwner).SQL(t, "UPDATE orders SET remark = 'upgraded' WHERE id = 1")
			s.awaitStreamed(streamer, "after['remark'] = 'upgraded'")
			s.stop(streamer)
		})
	})
}

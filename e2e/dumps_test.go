//go:build integration

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

// dumpedTables has a table with each kind of replica identity.
const dumpedTables = `CREATE TABLE orders (id int PRIMARY KEY, note text); INSERT INTO orders VALUES (1, 'a'), (2, 'b');
	CREATE TABLE tag (name text PRIMARY KEY); INSERT INTO tag VALUES ('a');
	CREATE TABLE badge (code int NOT NULL); CREATE UNIQUE INDEX badge_code ON badge (code);
	ALTER TABLE badge REPLICA IDENTITY USING INDEX badge_code; INSERT INTO badge VALUES (1);
	CREATE SCHEMA sales; CREATE TABLE sales.sale (zone int) PARTITION BY LIST (zone);
	CREATE TABLE sales.sale_1 PARTITION OF sales.sale (PRIMARY KEY (zone)) DEFAULT; INSERT INTO sales.sale VALUES (1);
	CREATE TABLE visit (page text); ALTER TABLE visit REPLICA IDENTITY FULL; INSERT INTO visit VALUES ('a')`

// traps are statements on dumpedTables that a forgotten publication or trigger would fail.
// Each is tried first in some copy, since an earlier statement may clear the way for it.
var traps = []string{
	"ALTER TABLE tag SET UNLOGGED; INSERT INTO tag VALUES ('b');",
	"DROP INDEX CONCURRENTLY badge_code; UPDATE badge SET code = 2;",
	"ALTER TABLE orders DROP CONSTRAINT orders_pkey; UPDATE orders SET note = 'c'; DELETE FROM orders;",
	"INSERT INTO visit VALUES ('b'); ALTER TABLE visit REPLICA IDENTITY DEFAULT; DELETE FROM visit;",
	"ALTER TABLE sales.sale_1 DROP CONSTRAINT sale_1_pkey; UPDATE sales.sale SET zone = 2;",
	"CREATE TABLE later (id int PRIMARY KEY); ALTER TABLE later SET UNLOGGED; UPDATE later SET id = 1;",
}

func checkNoTraps(t *testing.T, db testenv.Database, first int) {
	t.Helper()
	first %= len(traps)
	silentSQL(t, db, lines(traps[first:]...)+lines(traps[:first]...))
}

// dumpedSite returns an archived database with dumpedTables, which a user has set up.
func dumpedSite(t *testing.T, server *testenv.Postgres, user string, flags ...string) *site {
	db := ownedDatabase(t, server)
	db.SQL(t, dumpedTables)
	s := siteFor(t, db.As(user))
	s.run(append(args("stream", "--once"), flags...)...)
	return s
}

func TestEveryRoleCanDumpAndNoDumpHasASecret(t *testing.T) {
	server := sharedServer(t)
	s := dumpedSite(t, server, superuser, "--session-trigger")
	s.sql(`CREATE ROLE reader LOGIN PASSWORD 'pw'; GRANT USAGE ON SCHEMA sales TO reader;
		GRANT SELECT ON ALL TABLES IN SCHEMA public, sales TO reader`)
	secrets := strings.Split(s.sql("SELECT token, encode(key, 'hex') FROM waltrail."+s.slotName()+"_key"), "|")
	require.Len(t, secrets, 2)

	dumps := map[string]string{}
	for _, user := range args(superuser, plainOwner, readsEverything, "reader:pw") {
		dumps["pg_dump by "+user] = succeedsSilently(t, s.db.As(user).Client("pg_dump"))
	}
	for _, user := range args(superuser, readsEverything) {
		command := s.db.As(user).Client("pg_dumpall", "--no-role-passwords", "-d")
		// It does not pass the URL's password on to pg_dump.
		command.Env = append(command.Env, "PGPASSWORD=pw")
		dumps["pg_dumpall by "+user] = succeedsSilently(t, command)
	}
	for name, dump := range dumps {
		contains(t, dump, "COPY public.orders (id, note) FROM stdin;\n1\ta\n")
		for _, secret := range secrets {
			equal(t, name+" has a secret", strings.Contains(dump, secret), false)
		}
	}

	t.Run("pg_dumpall is restored on another server", func(t *testing.T) {
		other := testenv.Database{Postgres: testenv.StartPostgres(t), Name: "postgres", User: superuser}
		other.SQL(t, strings.Replace(dumps["pg_dumpall by "+superuser], "CREATE ROLE postgres;", "", 1))
		other.Name = s.db.Name
		sameRows(t, other.Rows(t), s.db.Rows(t))
		checkNoTraps(t, other, 0)
	})
}

// restoreElsewhere dumps a database, and restores it into a new one as the same role.
func restoreElsewhere(t *testing.T, from testenv.Database, dumpFlag string, flags ...string) testenv.Database {
	t.Helper()
	dump := filepath.Join(t.TempDir(), "dump")
	succeedsSilently(t, from.Client("pg_dump", "--format=custom", "--no-sync", "--file", dump, dumpFlag))
	to := ownedDatabase(t, from.Postgres).As(from.User)
	succeedsSilently(t, to.Client("pg_restore", append(flags, dump, "-d")...))
	return to
}

func TestACopyOfTheDatabaseHasNoTrap(t *testing.T) {
	server := sharedServer(t)
	ways := []struct {
		name    string
		hasRows bool
		copy    func(*testing.T, testenv.Database) testenv.Database
	}{
		{"whole", true, func(t *testing.T, from testenv.Database) testenv.Database {
			return restoreElsewhere(t, from, "--blobs")
		}},
		{"schema only", false, func(t *testing.T, from testenv.Database) testenv.Database {
			return restoreElsewhere(t, from, "--schema-only")
		}},
		{"in parallel", true, func(t *testing.T, from testenv.Database) testenv.Database {
			return restoreElsewhere(t, from, "--blobs", "--jobs=3")
		}},
		{"in one transaction", true, func(t *testing.T, from testenv.Database) testenv.Database {
			return restoreElsewhere(t, from, "--blobs", "--single-transaction")
		}},
		{"from a template", true, func(t *testing.T, from testenv.Database) testenv.Database {
			clone := from
			clone.Name += "_clone"
			from.As(superuser).SQL(t, fmt.Sprintf("CREATE DATABASE %s TEMPLATE %s OWNER app", clone.Name, from.Name))
			return clone
		}},
	}
	setUps := []struct {
		name, user string
		flags      []string
	}{
		{"superuser", superuser, nil},
		{"session trigger", superuser, args("--session-trigger")},
		{"owner", plainOwner, nil},
	}
	for i, setUp := range setUps {
		t.Run(setUp.name, func(t *testing.T) {
			s := dumpedSite(t, server, setUp.user, setUp.flags...)
			rows := s.db.Rows(t)
			for j, way := range ways {
				t.Run(way.name, func(t *testing.T) {
					copied := way.copy(t, s.db)
					if way.hasRows {
						sameRows(t, copied.Rows(t), rows)
					}
					// With no event trigger, nothing of waltrail's runs in these copies. The docs give this way round.
					if setUp.user == plainOwner && (way.name == "schema only" || way.name == "from a template") {
						siteFor(t, copied).run("teardown", "--slot", s.slotName())
					}
					checkNoTraps(t, copied.As(plainOwner), i+j)
				})
			}

			// The original is archived as before, and a copy can get an archive of its own.
			start := s.lastSeq()
			second := siteFor(t, restoreElsewhere(t, s.db, "--blobs"))
			second.run(append(args("stream", "--once"), setUp.flags...)...)
			for _, each := range []*site{s, second} {
				each.sql("UPDATE orders SET note = 'changed'")
				each.checkEqualToSource()
			}
			equal(t, "copies in the original", s.copiesAfter(start), "")
		})
	}
}

// cleanRestore is one way to restore a dump over its own database, with flags of pg_restore.
type cleanRestore struct {
	name, user              string
	running, sessionTrigger bool
	flags                   []string
}

// The heavy tests have the other ways.
func TestTheStreamerHealsAfterARestoreOverItsDatabase(t *testing.T) {
	checkCleanRestores(t, []cleanRestore{
		{name: "stopped", user: superuser, flags: args("--if-exists")},
		{name: "running, with the session trigger", user: superuser, running: true, sessionTrigger: true},
		{name: "running, as the owner", user: plainOwner, running: true},
	})
}

func checkCleanRestores(t *testing.T, ways []cleanRestore) {
	server := sharedServer(t)
	for _, test := range ways {
		t.Run(test.name, func(t *testing.T) {
			s := dumpedSite(t, server, test.user, fmt.Sprint("--session-trigger=", test.sessionTrigger))
			s.env = append(s.env, fmt.Sprint("WALTRAIL_SESSION_TRIGGER=", test.sessionTrigger))
			dump := filepath.Join(s.home, "dump")
			succeedsSilently(t, s.db.Client("pg_dump", "--format=custom", "--no-sync", "--file", dump))
			var streamer *testenv.Process
			if test.running {
				streamer = s.startStreaming("stream", "--flush-interval", "50ms")
			}

			s.sql("INSERT INTO orders VALUES (3, 'not in the dump')")
			succeedsSilently(t, s.db.Client("pg_restore", append(test.flags, "--clean", dump, "-d")...))
			silentSQL(t, s.db, "INSERT INTO orders VALUES (4, 'restored'); DELETE FROM orders WHERE id = 1")
			if test.running {
				s.awaitStreamed(streamer, "after['note'] = 'restored'")
				s.stop(streamer)
			}
			s.checkEqualToSource()
			equal(t, "inserts from before the restore",
				s.duck("SELECT count(*) FROM raw WHERE op = 'c' AND after['note'] = 'not in the dump'"), "1")

			// From here on, changes are streamed again, and need no copy.
			start := s.lastSeq()
			const migration = "ALTER TABLE orders ADD total int"
			silentSQL(t, s.db, migration+"; UPDATE orders SET total = 7")
			s.checkEqualToSource()
			equal(t, "copies after it has healed", s.copiesAfter(start), "")
			if test.user == superuser {
				s.checkArchivedDDL(migration)
			}
		})
	}
}

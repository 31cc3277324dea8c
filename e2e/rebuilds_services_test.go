//go:build services

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

// duringMaintenance runs a test twice. Its maintain runs some work with the streamer live or stopped, catches up, and
// returns the logs.
func duringMaintenance(t *testing.T, test func(t *testing.T, name string, maintain func(*site, func()) string)) {
	t.Run("live", func(t *testing.T) {
		test(t, "live", func(s *site, work func()) string {
			streamer := s.startStreaming("stream")
			work()
			s.run("diff", "--table", "orders")
			s.stop(streamer)
			return streamer.Log() + s.run("run", "--once").stderr
		})
	})
	t.Run("stopped", func(t *testing.T) {
		test(t, "stopped", func(s *site, work func()) string {
			work()
			return s.run("run", "--once").stderr
		})
	})
}

// checkOnlyTables demands that no other table is in the batches or the forwarded events, and no hidden value either.
func (s *site) checkOnlyTables(names, logs string) {
	s.t.Helper()
	const archived = "SELECT string_agg(DISTINCT table_name, ' ' ORDER BY table_name) FROM raw"
	equal(s.t, "archived tables", s.duck(archived), names)
	checkCanaries(s.t, s.archive, logs, s.run("forward", "--to", "-").stdout)
}

func TestRepackLeavesNoWorkTable(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgresWithExtensions(t)
	duringMaintenance(t, func(t *testing.T, _ string, maintain func(*site, func()) string) {
		s := siteFor(t, server.NewDatabase(t))
		s.sql(`CREATE EXTENSION pg_repack; CREATE TABLE orders (id int PRIMARY KEY, email text, state text);
			INSERT INTO orders VALUES (7, 'GONE-canary', 'KEPT-canary')`)
		s.configure("tables: {orders: {columns: {email: hash}}}")
		logs := s.run("run", "--once").stderr
		logs += maintain(s, func() {
			s.sql("UPDATE orders SET state = 'paid'")
			succeedsSilently(t, s.db.Repack("orders"))
			// pg_squeeze fills a table of this name within one transaction.
			s.sql(`DO $$ BEGIN EXECUTE format('CREATE TABLE tmp_%1$s AS TABLE orders; DROP TABLE tmp_%1$s',
				'orders'::regclass::oid); END $$`)
			s.sql("UPDATE orders SET state = 'sent'")
		})
		s.run("diff")
		s.checkOnlyTables("orders", logs)
		contains(t, s.timeline("orders", "7"), "KEPT-canary → paid", "→ sent")
	})
}

func TestOnlineSchemaChangesKeepATablesPastAndRules(t *testing.T) {
	t.Parallel()
	server := testenv.StartMySQL(t, false)
	duringMaintenance(t, func(t *testing.T, name string, maintain func(*site, func()) string) {
		server.SQL(t, "CREATE DATABASE "+name)
		s := mysqlSite{siteAt(t, server.URL(name)), server, name}
		s.sql(`CREATE TABLE orders (id int PRIMARY KEY, email text, state text); CREATE TABLE secrets (id int PRIMARY KEY, v text);
			INSERT INTO orders VALUES (7, 'GONE-canary', 'KEPT-canary'), (8, 'GONE-canary 2', 'GONE-canary erased');
			INSERT INTO secrets VALUES (1, 'GONE-canary'); CREATE TABLE _mine_new (id int PRIMARY KEY)`)
		s.configure("tables: {orders: {columns: {email: hash}}}\nexclude: [secrets]")
		logs := s.run("run", "--once").stderr
		logs += maintain(s.site, func() {
			s.sql("UPDATE orders SET state = 'paid'")
			server.AlterOnline(t, name, "orders", "ADD note int FIRST, MODIFY id bigint NOT NULL", "--no-drop-old-table")
			server.AlterOnline(t, name, "secrets", "ADD note int")
			s.sql("UPDATE orders SET state = 'sent' WHERE id = 7")
			// These are gh-ost's statements.
			s.sql(`CREATE TABLE _orders_ghc (id int PRIMARY KEY); INSERT INTO _orders_ghc VALUES (1);
				CREATE TABLE _orders_gho LIKE orders; ALTER TABLE _orders_gho RENAME COLUMN email TO mail;
				INSERT INTO _orders_gho SELECT * FROM orders; CREATE TABLE _orders_del (id int); DROP TABLE _orders_del;
				RENAME TABLE orders TO _orders_del, _orders_gho TO orders; DROP TABLE _orders_ghc, _orders_del;
				UPDATE orders SET state = 'done' WHERE id = 7; DELETE FROM orders WHERE id = 8`)
		})
		s.run("diff")
		contains(t, logs, "not archived", name+"._orders_old")

		history := s.timeline("orders", "7")
		contains(t, history, "row 1 of 1", "KEPT-canary → paid", "paid → sent", "sent → done")
		require.NotContains(t, history, "insert")
		const updates = "SELECT string_agg(state, ' ' ORDER BY _seq) AS s FROM NAME.orders_history WHERE id = 7 AND _op <> 'r'"
		equal(t, "history", s.query(strings.ReplaceAll(updates, "NAME", name)), lines("s", "paid sent done"))
		equal(t, "versions", s.query(statesInTurn(name+".orders", "valid_to > next OR valid_to < valid_from")),
			lines("states,faults", "KEPT-canary paid sent done,0"))

		s.run("erase", "--table", "orders", "--where", "id=8")
		checkCanaries(t, s.archive, logs)
		equal(t, "tables", s.query("SELECT string_agg(DISTINCT table_name, ' ' ORDER BY table_name) AS s FROM schema_changes"),
			lines("s", "_mine_new orders"))
		require.NotContains(t, s.run("forward", "--to", "-").stdout, "_orders_")

		s.run("run", "--once", "--include", "*,_orders_old")
		equal(t, "a work table that is asked for", s.query("SELECT count(*) AS n FROM "+name+"._orders_old"), lines("n", "2"))
	})
}

func TestACollectionThatIsReplacedKeepsItsPast(t *testing.T) {
	t.Parallel()
	server := testenv.StartMongo(t)
	duringMaintenance(t, func(t *testing.T, name string, maintain func(*site, func()) string) {
		s := siteAt(t, server.URL(name))
		set := func(state string) string {
			return `{"update": "orders", "updates": [{"q": {"_id": 7}, "u": {"_id": 7, "email": "GONE-canary", "state": "` +
				state + `"}, "upsert": true}]}`
		}
		server.Run(t, name, set("KEPT-canary"))
		s.configure("tables: {orders: {columns: {email: hash}}}")
		logs := s.run("run", "--once").stderr
		logs += maintain(s, func() {
			server.Run(t, name, set("paid"), `{"aggregate": "orders", "pipeline": [{"$out": "orders"}], "cursor": {}}`,
				set("sent"), `{"insert": "staging", "documents": [{"_id": 7, "email": "GONE-canary", "state": "sent"}]}`)
			server.Run(t, "admin", `{"renameCollection": "`+name+`.staging", "to": "`+name+`.orders", "dropTarget": true}`)
			server.Run(t, name, set("done"))
		})
		s.run("diff")
		s.checkOnlyTables("orders staging", logs)
		history := s.timeline("orders", "7")
		contains(t, history, "row 1 of 1", "KEPT-canary", "paid", "sent", "done")
		require.NotContains(t, history, "insert")
	})
}

//go:build services

package e2e

import (
	"fmt"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestMySQLRulesFailClosed(t *testing.T) {
	t.Parallel()
	for flavor, mariaDB := range map[string]bool{"mysql": false, "mariadb": true} {
		t.Run(flavor, func(t *testing.T) {
			server := testenv.StartMySQL(t, mariaDB)
			server.SQL(t, "CREATE DATABASE shop")
			s := mysqlSite{siteAt(t, server.URL("shop")), server, "shop"}
			s.sql(`CREATE TABLE users (id int PRIMARY KEY, ssn text); CREATE TABLE cards (id int PRIMARY KEY, pan text);
				CREATE TABLE orders (id int PRIMARY KEY, details json); INSERT INTO orders VALUES (1, '"KEPT-canary"');
				INSERT INTO users VALUES (1, 'GONE-canary'); INSERT INTO cards VALUES (1, 'GONE-canary')`)
			s.refused(1, args("stream", "--once", "--exclude", "card"), "matches no table")
			s.run("stream", "--once", "--exclude", "cards", "--tables", "{users: {columns: {ssn: drop}}}")
			maintain := func(n int) {
				s.sql(fmt.Sprintf(`CREATE TABLE backup%[1]d LIKE users; INSERT INTO backup%[1]d SELECT * FROM users;
					CREATE TABLE audit%[1]d (id int PRIMARY KEY, doc json); INSERT INTO audit%[1]d SELECT id, json_object('s', ssn) FROM users;
					CREATE TABLE next LIKE orders; INSERT INTO next SELECT * FROM orders; RENAME TABLE orders TO old, next TO orders; DROP TABLE old`, n))
			}

			streamer := s.startStreaming("stream")
			maintain(1)
			s.sql("RENAME TABLE cards TO cards1; INSERT INTO cards1 VALUES (2, 'GONE-canary')")
			s.run("diff")
			s.stop(streamer)
			maintain(2)
			s.sql("RENAME TABLE cards1 TO cards2; INSERT INTO cards2 VALUES (3, 'GONE-canary')")
			checkCanaries(t, s.archive, streamer.Log(), s.run("run", "--once").stderr)
			contains(t, s.query("SELECT details FROM shop.orders"), "KEPT-canary")
		})
	}
}

func TestMongoDBRulesFailClosed(t *testing.T) {
	t.Parallel()
	server := testenv.StartMongo(t)
	s := siteAt(t, server.URL("shop"))
	server.Run(t, "shop", `{"insert": "users", "documents": [{"_id": 1, "taxId": "GONE-canary", "name": "KEPT-canary"}]}`,
		`{"insert": "cards", "documents": [{"_id": "GONE-canary"}]}`)
	s.run("stream", "--once", "--exclude", "cards", "--tables", "{users: {columns: {taxId: drop}}}")
	maintain := func(suffix, cards string) {
		server.Run(t, "shop", `{"aggregate": "users", "pipeline": [{"$out": "backup`+suffix+`"}], "cursor": {}}`,
			`{"insert": "leads`+suffix+`", "documents": [{"_id": 1, "taxId": "GONE-canary"}]}`)
		server.Run(t, "admin", `{"renameCollection": "shop.`+cards+`", "to": "shop.cards`+suffix+`"}`)
		server.Run(t, "shop", `{"insert": "cards`+suffix+`", "documents": [{"pan": "GONE-canary"}]}`)
	}

	streamer := s.startStreaming("stream")
	maintain("1", "cards")
	s.run("diff")
	s.stop(streamer)
	maintain("2", "cards1")
	checkCanaries(t, s.archive, streamer.Log(), s.run("run", "--once").stderr)
	contains(t, s.query("SELECT document FROM shop.backup2"), "KEPT-canary")
}

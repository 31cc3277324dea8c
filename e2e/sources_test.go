//go:build services

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/waltrail/waltrail/internal/testenv"
)

// subject is a database with the tables accounts (id, version, note), ledger (id) and loose.
type subject struct {
	url, emptyURL, schema string
	// write commits a random transaction, which adds the ledger's row n.
	write func(random *rand.Rand, n int) error
	// rows reads the source, or the database that was empty.
	rows func(restored bool) []string
	// version is SQL for an account's.
	version string
}

const accountCount = 6000

func sqlSchema() string {
	var values []string
	for id := range accountCount {
		values = append(values, fmt.Sprintf("(%d, 0, repeat('x', 100))", 2*id))
	}
	return `CREATE TABLE accounts (id int PRIMARY KEY, version int NOT NULL, note text); CREATE TABLE ledger (id int PRIMARY KEY); CREATE TABLE loose (n int);
INSERT INTO accounts VALUES ` + strings.Join(values, ",") + `; INSERT INTO loose VALUES (1), (1), (2);`
}

// sqlWriter now and then writes more than a batch holds.
func sqlWriter(execute func(string) error) func(*rand.Rand, int) error {
	return func(random *rand.Rand, n int) (err error) {
		id := 2 * random.IntN(accountCount)
		for _, statement := range []string{"BEGIN", fmt.Sprintf("INSERT INTO ledger VALUES (%d)", n), []string{
			fmt.Sprintf("UPDATE accounts SET version = version + 1, note = 'n%d' WHERE id BETWEEN %d AND %d", n, id, id+2*random.IntN(1+random.IntN(400))),
			fmt.Sprintf("UPDATE accounts SET version = version + 1 WHERE id = %d", id), fmt.Sprintf("DELETE FROM accounts WHERE id = %d", id),
			fmt.Sprintf("UPDATE accounts SET id = %d, version = version + 1 WHERE id = %d", 2*n+1, id), fmt.Sprintf("INSERT INTO accounts VALUES (%d, 0, NULL)", 2*n+1),
			fmt.Sprintf("INSERT INTO loose VALUES (%d), (%[1]d)", id%20), fmt.Sprintf("DELETE FROM loose WHERE n = %d", id%20),
		}[random.IntN(7)], "COMMIT"} {
			if err == nil {
				err = execute(statement)
			}
		}
		return err
	}
}

var sourceOrRestored = map[bool]string{false: "shop", true: "restored"}

func postgresSubject(t *testing.T) subject {
	db := testenv.StartPostgres(t).NewDatabase(t)
	db.SQL(t, sqlSchema()+"ALTER TABLE loose REPLICA IDENTITY FULL")
	empty := db.NewDatabase(t)
	conn := db.Connect(t)
	return subject{
		db.URL(),
		empty.URL(),
		"public",
		sqlWriter(func(sql string) error { _, err := conn.Exec(t.Context(), sql); return err }),
		func(restored bool) []string {
			return map[bool]testenv.Database{false: db, true: empty}[restored].Rows(t)
		},
		"version",
	}
}

func mysqlSubject(mariaDB bool) func(*testing.T) subject {
	return func(t *testing.T) subject {
		// The binlog rotates all the time.
		server := testenv.StartMySQL(t, mariaDB, "--max-binlog-size=200000")
		server.SQL(t, "CREATE DATABASE shop; CREATE DATABASE restored; USE shop;"+sqlSchema()+cascadeSchema(1000))
		conn := server.Connect(t, "shop")
		return subject{
			server.URL("shop"),
			server.URL("restored"),
			"shop",
			withCascades(conn, sqlWriter(withXA(func(sql string) error { _, err := conn.Execute(sql); return err }))),
			func(restored bool) []string { return server.Rows(t, sourceOrRestored[restored]) },
			"version",
		}
	}
}

func mongoSubject(t *testing.T) subject {
	server := testenv.StartMongo(t)
	server.Run(t, "shop", `{"create": "accounts", "changeStreamPreAndPostImages": {"enabled": true}}`,
		`{"create": "ledger"}`, `{"insert": "loose", "documents": [{"_id": 0, "n": 0}]}`)
	db := server.Database("shop")
	documents := []bson.D{}
	for id := range accountCount {
		documents = append(documents, bson.D{
			{Key: "_id", Value: 2 * id},
			{Key: "version", Value: 0},
			{Key: "note", Value: strings.Repeat("x", 100)},
		})
	}
	_, err := db.Collection("accounts").InsertMany(t.Context(), documents)
	require.NoError(t, err)
	write := func(random *rand.Rand, n int) error {
		id := 2 * random.IntN(accountCount)
		kind := random.IntN(4)
		span := 2 * random.IntN(1+random.IntN(400))
		return server.UseSession(t.Context(), func(ctx context.Context) error {
			_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
				if _, err := db.Collection("ledger").InsertOne(ctx, bson.M{"_id": n}); err != nil {
					return nil, err
				}
				switch kind {
				case 0:
					return db.Collection("accounts").
						UpdateMany(ctx, bson.M{"_id": bson.M{"$gte": id, "$lte": id + span}}, bson.M{"$inc": bson.M{"version": 1}})
				case 1:
					return db.Collection("accounts").DeleteOne(ctx, bson.M{"_id": id})
				case 2:
					return db.Collection("accounts").InsertOne(ctx, bson.M{"_id": 2*n + 1, "version": 0})
				}
				return db.Collection("loose").
					UpdateOne(ctx, bson.M{"_id": id % 20}, bson.M{"$inc": bson.M{"n": 1}}, options.UpdateOne().SetUpsert(true))
			})
			return err
		})
	}
	return subject{
		server.URL("shop"),
		server.URL("restored"),
		"shop",
		write,
		func(restored bool) []string { return server.Rows(t, sourceOrRestored[restored]) },
		`regexp_extract(document, 'Int":"(\d+)', 1)::int`,
	}
}

func TestEverySourceUnderLoadAndKills(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) subject{"postgres": postgresSubject, "mysql": mysqlSubject(false), "mariadb": mysqlSubject(true), "mongodb": mongoSubject} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := start(t)
			s := siteAt(t, db.url)
			random := rand.New(rand.NewPCG(1, 2))
			s.run("doctor")
			// The archive begins before the first write.
			s.startStreaming("stream", "--copy-rate", "1KB").Stop(os.Kill)
			var stop atomic.Bool
			var commits int
			written := make(chan error, 1)
			go func() {
				var err error
				for random := rand.New(rand.NewPCG(3, 4)); err == nil && !stop.Load(); commits++ {
					err = db.write(random, commits)
					time.Sleep(10 * time.Millisecond)
				}
				written <- err
			}()
			for range 8 {
				process := s.startStreaming("stream", "--flush-interval", "30ms", "--batch-size", "16KiB",
					"--copy-rate", "400KB")
				time.Sleep(time.Duration(random.IntN(900)) * time.Millisecond)
				equal(t, "it runs:\n"+process.Log(), process.Running(), true)
				process.Stop(os.Kill)
			}
			s.run("stream", "--once")
			process := s.startStreaming("stream", "--flush-interval", "100ms")
			s.run("diff")
			stop.Store(true)
			require.NoError(t, <-written)
			s.stop(process)

			s.run("run", "--once")
			s.checkSeq()
			equal(t, "tables that a cascade has made stale", s.staleByCascade(), "")
			s.run("diff")
			s.run("verify")
			s.run("restore", "--to", db.emptyURL)
			sameLines(t, db.rows(true), db.rows(false))
			equal(
				t,
				"the ledger's inserts that are missing or doubled",
				s.duck(`SELECT max(id) - min(id) + 1 - count(*), count(*) - count(DISTINCT id), max(id) + 1
FROM (SELECT coalesce(after['id'], after['_id'])::int AS id FROM raw WHERE table_name = 'ledger' AND op = 'c')`),
				fmt.Sprint("0|0|", commits),
			)
			equal(t, "tables that XA has made stale", s.duck("SELECT count(*) FROM raw WHERE after['stale'] LIKE '%XA%'"), "0")
			equal(t, "updates that are doubled",
				s.duck(`SELECT count(*) - count(DISTINCT after) FROM raw WHERE table_name = 'accounts' AND op = 'u'`),
				"0")
			want := len(slices.DeleteFunc(db.rows(false),
				func(row string) bool { return !strings.Contains(row[:min(20, len(row))], "accounts") }))
			equal(
				t,
				"the warehouse",
				s.query(
					fmt.Sprintf("SELECT count(*) AS n, max(%s) > 0 AS updated FROM %s.accounts", db.version, db.schema),
				),
				fmt.Sprintf("n,updated\n%d,true", want),
			)
			s.expect(0, args("history", "ledger", fmt.Sprint(commits-1)), "insert")
			forwarded := regexp.MustCompile(`"after":\{"_?id":"?\d+`).
				FindAllString(s.run("forward", "--to", "-", "--table", "ledger").stdout, -1)
			equal(t, "forwarded ledger rows", len(slices.Compact(slices.Sorted(slices.Values(forwarded)))), commits)
			s.expect(0, args("status"), "accounts")
		})
	}
}

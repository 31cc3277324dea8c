//go:build services

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/waltrail/waltrail/internal/testenv"
)

const mongoDocument = `{"_id": %d, "n": 1, "a.b": 1, "a": {"b": 1, "0": [1]}, "list": [1, {"x": 1}, 3], ` +
	`"email": "GONE-canary", "cards": [{"no": "GONE-canary"}], "person": {"ssn": {"full": "GONE-canary"}}, ` +
	`"secret": {"pin": "GONE-canary"}, "name": "KEPT-canary, long enough for a pipeline to be logged as a delta"}`

// mongoUpdates has a # wherever a new number goes.
var mongoUpdates = []string{
	`{"$inc": {"n": {"$numberLong": "1"}}}`,
	`{"$set": {"z#": {"$numberDecimal": "1.10"}, "b#": -0.0, "n": #}}`,
	`{"$set": {"a.0.3": #, "a.7": #, "new#.x.0": #}}`,
	`{"$set": {"list.5": #}}`,
	`{"$push": {"list": {"$each": [#, {"x": #}], "$slice": -4}}}`,
	`{"$pop": {"list": 1}}`,
	`{"$unset": {"a.b": 1, "list.0": 1}}`,
	`{"$rename": {"n": "m"}}`,
	`{"$set": {"odd": {"$binary": {"base64": "AQ==", "subType": "02"}}}}`,
	`[{"$set": {"list": {"$slice": ["$list", 1]}}}]`,
	`[{"$unset": "n"}, {"$set": {"n": #}}]`,
	`[{"$replaceWith": {"$setField": {"field": "a.b", "input": "$$ROOT", "value": #}}}]`,
	`{"$set": {"email": "GONE-canary #"}}`,
	`{"$unset": {"email": 1}}`,
	`{"$push": {"cards": {"no": "GONE-canary #"}}}`,
	`{"$set": {"cards.0.no": "GONE-canary #", "cards.0.label": #}}`,
	`{"$set": {"person": {"age": #, "SSN": {"full": "GONE-canary"}}}}`,
	`{"$set": {"person.ssn.last": "GONE-canary #", "secret.more": "GONE-canary #"}}`,
}

// mongoUpdate returns a command that updates one document, and waits for a majority.
func mongoUpdate(collection string, id int, update string) string {
	const command = `{"update": "%s", "updates": [{"q": {"_id": %d}, "u": %s}], "writeConcern": {"w": "majority"}}`
	return fmt.Sprintf(command, collection, id, update)
}

// Each update goes to a collection with MongoDB's defaults, and to one with images.
func TestMongoDBUpdatesWithoutImages(t *testing.T) {
	t.Parallel()
	server := testenv.StartMongo(t, "--setParameter", "minSnapshotHistoryWindowInSeconds=0")
	const fields = "{columns: {email: hash, cards.no: encrypt, person.ssn: drop, secret: redact, a: keep}}"
	for name, tables := range map[string]string{"open": "{}", "ruled": "{plain: " + fields + ", imaged: " + fields + "}"} {
		t.Run(name, func(t *testing.T) {
			s := siteAt(t, server.URL(name))
			s.configure("encryption-key: " + s.newKeyFile("key") + "\ntables: " + tables + "\n")
			both := func(command string) {
				server.Run(t, name, strings.Replace(command, "@", "plain", 1), strings.Replace(command, "@", "imaged", 1))
			}
			insert := func(id int) { both(`{"insert": "@", "documents": [` + fmt.Sprintf(mongoDocument, id) + `]}`) }
			server.Run(t, name, `{"create": "imaged", "changeStreamPreAndPostImages": {"enabled": true}}`)
			insert(0)
			s.run("run", "--once")

			random := rand.New(rand.NewPCG(1, 2))
			var logs string
			var documents []string
			for round := 1; round <= 2; round++ {
				insert(round)
				for i := range 4 * len(mongoUpdates) {
					update := mongoUpdates[random.IntN(len(mongoUpdates))]
					if i < len(mongoUpdates) {
						update = mongoUpdates[i]
					}
					update = strings.ReplaceAll(update, "#", fmt.Sprint(100*round+i))
					id := random.IntN(round + 1)
					server.Run(t, name, mongoUpdate("imaged", id, update))
					if server.Run(t, name, mongoUpdate("plain", id, update)).Lookup("nModified").AsInt64() > 0 {
						documents = append(documents, documentText(t, server, name, id))
					}
				}
				finds := countFinds(t, server)
				logs += s.run("stream", "--once").stderr
				equal(t, "queries", countFinds(t, server)-finds, 0)
			}

			// The two collections have different ciphertexts.
			versions := func(table string) string {
				return s.duck(`SELECT map_entries(after).list_filter(lambda e: e.key <> 'cards.no') FROM raw
					WHERE op = 'u' AND table_name = '` + table + `' ORDER BY seq`)
			}
			sameLines(t, strings.Split(versions("plain"), "\n"), strings.Split(versions("imaged"), "\n"))
			equal(t, "copies", s.duck("SELECT count(*) FROM raw WHERE op = 'r' AND table_name = 'plain'"), "1")
			logs += s.run("run", "--once").stderr
			s.run("verify")
			if name == "ruled" {
				checkCanaries(t, s.archive, logs)
				return
			}
			archived := s.duck("SELECT after['document'] FROM raw WHERE op = 'u' AND table_name = 'plain' ORDER BY seq")
			sameLines(t, strings.Split(archived, "\n"), documents)
			s.run("restore", "--to", server.URL("restored"))
			sameLines(t, server.Rows(t, "restored"), server.Rows(t, name))
		})
	}

	t.Run("a late update inside a hash", func(t *testing.T) {
		s := siteAt(t, server.URL("late"))
		s.configure("tables: {a: {columns: {card: hash}}}")
		server.Run(t, "late", `{"insert": "a", "documents": [{"_id": 1, "card": {"no": 1}}, {"_id": 2}]}`)
		s.expect(0, args("doctor"), "late.a has no post-images")
		s.run("stream", "--once")
		server.Run(t, "late", mongoUpdate("a", 1, `{"$set": {"card.no": 2}}`), mongoUpdate("a", 2, `{"$set": {"v": "x"}}`),
			mongoUpdate("a", 2, `{"$set": {"v": "y"}}`))
		s.expect(0, args("stream", "--once"), "no longer to be had", "table copied")
		equal(t, "the updates", s.duck("SELECT coalesce(after['document'], '?') FROM raw WHERE op = 'u' ORDER BY seq"),
			lines("?", `{"v":"x"}`, `{"v":"y"}`))
	})
}

// documentText returns a document of the collection plain, less its _id, as canonical Extended JSON.
func documentText(t *testing.T, server *testenv.Mongo, database string, id int) string {
	found := server.Run(t, database, fmt.Sprintf(`{"find": "plain", "filter": {"_id": %d}, "projection": {"_id": 0}}`, id))
	text, err := bson.MarshalExtJSON(found.Lookup("cursor", "firstBatch", "0").Document(), true, false)
	require.NoError(t, err)
	return string(text)
}

func countFinds(t *testing.T, server *testenv.Mongo) int64 {
	status := server.Run(t, "admin", `{"serverStatus": 1}`)
	return status.Lookup("metrics", "commands", "find", "total").AsInt64()
}

func TestMongoDBUpdatesThatNeedTheServer(t *testing.T) {
	t.Parallel()
	server := testenv.StartMongo(t, "--setParameter", "enableTestCommands=1")
	site := func(t *testing.T, name string) *site {
		s := siteAt(t, server.URL(name))
		s.configure("encryption-key: " + s.newKeyFile("key") + "\ntables: {a: {columns: {card: hash, note: encrypt}}}")
		server.Run(t, name, `{"insert": "a", "documents": [{"_id": 1, "card": {"no": 1}, "note": [1], "list": [1, 2]}]}`)
		return s
	}

	t.Run("in a transaction", func(t *testing.T) {
		s := site(t, "tx")
		s.run("stream", "--once")
		server.Transact(t, "tx",
			`{"update": "a", "updates": [{"q": {}, "u": {"$set": {"card.no": 2}}}]}`,
			`{"update": "a", "updates": [{"q": {}, "u": {"$set": {"x": 1}}}]}`,
			`{"update": "a", "updates": [{"q": {}, "u": {"$set": {"y": 1}}}]}`)
		server.Run(t, "tx", mongoUpdate("a", 1, `{"$push": {"note": 2}}`))
		s.run("stream", "--once")
		s.run("diff")
		equal(t, "documents with y before x",
			s.duck(`SELECT count(*) FROM raw WHERE after['document'] LIKE '%"y"%"x"%'`), "0")
	})

	t.Run("during a copy", func(t *testing.T) {
		s := site(t, "copy")
		var documents []bson.M
		for id := range 3000 {
			documents = append(documents, bson.M{"_id": id + 2, "v": strings.Repeat("x", 100)})
		}
		_, err := server.Database("copy").Collection("a").InsertMany(t.Context(), documents)
		require.NoError(t, err)
		process := s.startStreaming("stream", "--copy-rate", "1KB", "--flush-interval", "50ms")
		s.awaitLog(process, "msg=copying")
		server.Run(t, "copy", `{"profile": 2}`)
		for range 30 {
			server.Run(t, "copy", mongoUpdate("a", 1, `{"$inc": {"n": 1}}`))
		}
		testenv.Eventually(t, "the updates are archived", func() bool {
			return s.duck("SELECT count(DISTINCT after['document']) FROM raw WHERE op = 'u'") == "30"
		})
		process.Stop(os.Kill)
		queries := server.Run(t, "copy", `{"profile": 0}`,
			`{"count": "system.profile", "query": {"command.readConcern.level": "snapshot"}}`)
		equal(t, "queries", queries.Lookup("n").AsInt64(), 1)
		s.run("stream", "--once")
		s.run("diff")
	})

	t.Run("if it refuses to describe them", func(t *testing.T) {
		s := site(t, "refused")
		// Each stream is opened twice then, and this is the first that doctor opens.
		server.Run(t, "admin", `{"configureFailPoint": "failCommand", "mode": {"times": 1},
			"data": {"failCommands": ["aggregate"], "errorCode": 40415, "appName": "waltrail"}}`)
		s.expect(0, args("doctor"), "the change stream can be read")
	})
}

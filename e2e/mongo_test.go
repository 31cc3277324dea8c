//go:build services

package e2e

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/waltrail/waltrail/internal/testenv"
	"github.com/waltrail/waltrail/parquet"
)

func TestMongoDB(t *testing.T) {
	t.Parallel()
	server := testenv.StartMongo(t)
	part := func(name string, test func(t *testing.T, s *site, run func(...string), checkEqual func())) {
		t.Run(name, func(t *testing.T) {
			s := siteAt(t, server.URL(name))
			test(t, s, func(commands ...string) { server.Run(t, name, commands...) }, func() {
				t.Helper()
				s.run("stream", "--once")
				s.run("diff")
				server.Run(t, "restored", `{"dropDatabase": 1}`)
				s.run("restore", "--to", server.URL("restored"))
				sameLines(t, server.Rows(t, "restored"), server.Rows(t, name))
			})
		})
	}

	part("values", func(t *testing.T, s *site, run func(...string), checkEqual func()) {
		ids := []any{
			int32(1),
			int64(2),
			2.5,
			"1",
			"2L",
			"{",
			"",
			"ann",
			"507f1f77bcf86cd799439011",
			bson.ObjectID{1},
			true,
			nil,
			bson.D{{Key: "a", Value: 1}},
			bson.DateTime(-1),
			bson.Binary{Subtype: 4, Data: make([]byte, 16)},
		}
		values := []any{
			math.NaN(),
			math.Float64frombits(0x7ff8000000000123),
			math.Copysign(0, -1),
			int64(math.MinInt64),
			bson.NewDecimal128(0x3040000000000000, 100),
			bson.NewDecimal128(0x7c00000000000000, 5),
			"a\x00\u2028\"",
			bson.D{
				{Key: "$oid", Value: "507f1f77bcf86cd799439011"},
			},
			bson.D{{Key: "b", Value: 1}, {Key: "a", Value: bson.A{}}, {Key: "b", Value: 2}},
			bson.Regex{Pattern: "^a", Options: "i"},
			bson.Timestamp{
				T: 1,
				I: 2,
			},
			bson.MinKey{},
			bson.Binary{Subtype: 2, Data: []byte{1}},
			bson.DateTime(math.MaxInt64),
			"\xff",
		}
		fill := func(collection string) {
			var documents []bson.D
			for i, id := range ids {
				documents = append(documents, bson.D{{Key: "_id", Value: id}, {Key: "v", Value: values[i]}})
			}
			for i := range 1200 {
				documents = append(documents, bson.D{{Key: "_id", Value: fmt.Sprint("k", i)}})
			}
			_, err := server.Database("values").Collection(collection).InsertMany(t.Context(), documents)
			require.NoError(t, err)
		}
		run(`{"create": "copied", "collation": {"locale": "en", "strength": 2}}`,
			`{"create": "clustered", "clusteredIndex": {"key": {"_id": 1}, "unique": true}}`)
		fill("copied")
		fill("clustered")
		s.run("stream", "--once")
		fill("streamed")
		// With both images, the event is larger than a document may be.
		run(`{"create": "large", "changeStreamPreAndPostImages": {"enabled": true}}`,
			`{"insert": "large", "documents": [{"_id": 1, "v": "`+strings.Repeat("x", 9<<20)+`"}]}`,
			`{"update": "large", "updates": [{"q": {}, "u": {"$set": {"n": 1}}}]}`,
			`{"update": "streamed", "updates": [{"q": {}, "u": {"$set": {"n": 1}}}]}`)
		checkEqual()
		equal(t, "rows, and different ones among copies and stream",
			s.duck("SELECT count(*), count(DISTINCT after) FROM raw WHERE op IN ('r', 'c') AND table_name <> 'large'"),
			"3645|1215")
		equal(t, "a document", s.duck("SELECT DISTINCT after['document'] FROM raw WHERE after['_id'] = '\"1\"'"),
			`{"v":{"$numberLong":"-9223372036854775808"}}`)
		equal(t, "the pre-image",
			s.duck("SELECT length(before['document']) > 9e6 FROM raw WHERE op = 'u' AND table_name = 'large'"), "true")
		s.expect(1, args("restore", "--to", server.URL("restored")), "not empty")
		s.run("diff", "--sample", "20%")
	})

	part("names", func(t *testing.T, s *site, run func(...string), checkEqual func()) {
		run(`{"insert": "a", "documents": [{"_id": 1}]}`, `{"insert": "b", "documents": [{"_id": 2}]}`,
			`{"insert": "c", "documents": [{"_id": 3}]}`)
		s.run("doctor")
		s.run("stream", "--once")
		server.Run(t, "admin", `{"renameCollection": "names.a", "to": "names.b", "dropTarget": true}`)
		run(`{"insert": "b", "documents": [{"_id": 4}]}`, `{"drop": "c"}`, `{"insert": "c", "documents": [{"_id": 5}]}`,
			`{"aggregate": "b", "pipeline": [{"$out": "d"}], "cursor": {}}`)
		checkEqual()
		equal(t, "copied rows", s.duck("SELECT count(*) FROM raw WHERE op = 'r' AND table_name <> 'd'"), "3")
		run(`{"update": "b", "updates": [{"q": {"_id": 4}, "u": {"_id": {"$numberLong": "4"}, "v": 2}}]}`)
		checkEqual()
		s.expect(0, args("history", "b", "4"), "4L")
		run(`{"dropDatabase": 1}`, `{"insert": "a", "documents": [{"_id": 6}]}`)
		checkEqual()
		s.checkSeq()
	})

	part("unsent", func(t *testing.T, s *site, run func(...string), checkEqual func()) {
		run(`{"insert": "a", "documents": [{"_id": 1}]}`)
		s.run("stream", "--once")
		// When the update is read, the collection has another name.
		run(`{"update": "a", "updates": [{"q": {}, "u": {"$set": {"n": 1}}}]}`)
		server.Run(t, "admin", `{"renameCollection": "unsent.a", "to": "unsent.b"}`)
		checkEqual()
		run(`{"cloneCollectionAsCapped": "b", "toCollection": "clone", "size": 4096}`)
		s.run("stream", "--once")
		equal(t, "the clone's rows", s.duck("SELECT count(*) FROM raw WHERE table_name = 'clone' AND op IN ('r', 'c')"),
			"1")
	})

	// Batches end all through the transaction, and the server's token for each such place would hold an id.
	part("ids", func(t *testing.T, s *site, run func(...string), _ func()) {
		run(`{"insert": "users", "documents": [{"_id": 0, "name": "KEPT-canary"}]}`, `{"create": "secrets"}`)
		s.configure("exclude: secrets\ntables: {users: {columns: {_id: hash, name: keep, document: drop}}}")
		s.run("stream", "--once")
		var documents []string
		for n := range 9 {
			documents = append(documents,
				fmt.Sprintf(`{"_id": "GONE-canary %d", "name": "%s"}`, n, strings.Repeat("x", 600)))
		}
		run(`{"insert": "users", "documents": [`+strings.Join(documents, ",")+`]}`,
			`{"insert": "secrets", "documents": [{"_id": "GONE-canary"}]}`)
		logs := s.run("stream", "--once", "--batch-size", "1KiB").stderr
		s.run("diff")
		checkCanaries(t, s.archive, logs)
	})

	part("erase", func(t *testing.T, s *site, run func(...string), _ func()) {
		run(`{"insert": "users", "documents": [{"_id": 1, "email": "GONE-canary"}, {"_id": 2, "name": "KEPT-canary"}, {"_id": 3, "email": ["a@example.com"]}]}`)
		s.run("run", "--once")
		run(`{"delete": "users", "deletes": [{"q": {"_id": 1}, "limit": 1}]}`)
		s.configure("tables:\n\tusers: {columns: {email: keep, ssn: drop}}\n")
		s.run("run", "--once")
		run(`{"insert": "next", "documents": [{"_id": 2, "name": "KEPT-canary"}]}`)
		s.expect(1, args("erase", "--table", "users", "--where", "email=a@example.com", "--dry-run"))
		s.expect(0, args("erase", "--table", "users", "--where", "email=GONE-canary", "--dry-run"), "1 rows")
		server.Run(t, "admin", `{"renameCollection": "erase.next", "to": "erase.users", "dropTarget": true}`)
		run(`{"insert": "users", "documents": [{"_id": 4, "ssn": "hidden"}]}`,
			`{"aggregate": "users", "pipeline": [{"$out": "users"}], "cursor": {}}`)
		s.run("stream", "--once")
		equal(t, "rows with the dropped field", s.duck("SELECT count(*) FROM raw WHERE after::text LIKE '%hidden%'"),
			"0")
	})

	part("masks", func(t *testing.T, s *site, run func(...string), checkEqual func()) {
		const user = `{"_id": %d, "tenant": 7, "name": "KEPT-canary", "Email": "GONE-canary", "cards": [{"number": "GONE-canary"}, {"number": {"x": "GONE-canary"}}], "cards.number": "GONE-canary"}`
		run(`{"create": "users", "changeStreamPreAndPostImages": {"enabled": true}}`,
			`{"insert": "users", "documents": [`+fmt.Sprintf(user, 1)+`]}`)
		s.configure("encryption-key: " + s.newKeyFile("key") + "\ntables:\n\tusers:\n\t\tcolumns: {email: encrypt, cards.number: encrypt, mial: drop}\n\t\trows: {tenant: 7}\n")
		s.expect(0, args("doctor"), "with the field mial")
		logs := s.run("run", "--once").stderr
		run(`{"insert": "users", "documents": [`+fmt.Sprintf(user, 2)+`, {"_id": 3, "tenant": 8, "name": "GONE-canary"}]}`,
			`{"delete": "users", "deletes": [{"q": {"_id": 3}, "limit": 1}]}`)
		server.Run(t, "admin", `{"renameCollection": "masks.users", "to": "masks.people"}`)
		run(`{"update": "people", "updates": [{"q": {}, "u": {"$set": {"Email": "GONE-canary 2"}}}]}`)
		logs += s.run("run", "--once").stderr
		checkEqual()
		checkCanaries(t, s.archive, logs)
	})
}

func TestMongoDBLosesItsPast(t *testing.T) {
	t.Parallel()
	other := testenv.StartMongo(t)
	other.Run(t, "shop", `{"insert": "a", "documents": [{"_id": 9}]}`)
	server := testenv.StartMongo(t, "--oplogSize", "1", "--syncdelay", "1",
		"--setParameter", "minSnapshotHistoryWindowInSeconds=0")
	s := siteAt(t, server.URL("shop"))
	server.Run(t, "shop", `{"insert": "a", "documents": [{"_id": 1}]}`)
	s.run("stream", "--once")
	server.Run(t, "shop", `{"update": "a", "updates": [{"q": {}, "u": {"$set": {"n": 1}}}]}`,
		`{"update": "a", "updates": [{"q": {}, "u": {"$set": {"n": 2}}}], "writeConcern": {"w": "majority"}}`,
		`{"insert": "a", "documents": [{"_id": 2}], "writeConcern": {"w": "majority"}}`)
	s.expect(0, args("stream", "--once"), "to apply updates to them")
	server.Run(t, "shop", `{"insert": "a", "documents": [{"_id": 3}]}`)
	testenv.Eventually(t, "the oplog has lost the insert", func() bool {
		server.Run(t, "other", `{"insert": "filler", "documents": [{"v": "`+strings.Repeat("x", 200_000)+`"}]}`)
		time.Sleep(100 * time.Millisecond)
		return server.Database("local").Collection("oplog.rs").FindOne(t.Context(), bson.M{"ns": "shop.a"}).Err() != nil
	})
	s.expect(0, args("run", "--once"), "no longer reaches back")
	equal(t, "rows", s.query("SELECT string_agg(_id, ' ' ORDER BY _id) AS ids FROM shop.a"), "ids\n1 2 3")

	server.Run(t, "shop", `{"insert": "a", "documents": [{"_id": 4}]}`)
	s.run("stream", "--once")
	s.expect(1, args("stream", "--once", "--on-gap", "stop", "--source", other.URL("shop")),
		"lacks the archive's last change")
	s.run("stream", "--once", "--source", other.URL("shop"))
	s.run("diff", "--source", other.URL("shop"))
	equal(t, "gaps", s.duck("SELECT count(*) FROM raw WHERE op = 'g'"), "2")
}

// MongoDB's log has no commit record, so a batch can hold all of a transaction and still end inside it.
func TestDiffWaitsForTheEndOfAMongoDBTransaction(t *testing.T) {
	t.Parallel()
	server := testenv.StartMongo(t)
	s := siteAt(t, server.URL("shop"))
	server.Run(t, "shop", `{"insert": "a", "documents": [{"_id": 0}]}`)
	s.run("stream", "--once")
	id := 0
	testenv.Eventually(t, "a streamer is killed between a transaction's last row and its end", func() bool {
		process := s.startStreaming("stream", "--batch-size", "1KiB")
		s.run("diff")
		id++
		before := s.batchCount()
		server.Run(t, "shop",
			fmt.Sprintf(`{"insert": "a", "documents": [{"_id": %d, "v": "%s"}]}`, id, strings.Repeat("x", 2000)))
		for process.Running() && s.batchCount() == before {
			time.Sleep(time.Millisecond)
		}
		process.Stop(os.Kill)
		head, err := parquet.ReadBatch(t.Context(), s.store(), int64(s.batchCount()))
		require.NoError(t, err)
		return head.CompleteSeq < head.LastSeq
	})
	comparison := s.start("diff")
	select {
	case <-comparison.Done():
		t.Fatal("diff did not wait:\n" + comparison.Log())
	case <-time.After(2 * time.Second):
	}
	s.run("stream", "--once")
	<-comparison.Done()
	equal(t, "exit status after\n"+comparison.Log(), comparison.ProcessState.ExitCode(), 0)
}

func TestMongoDBWithALogin(t *testing.T) {
	t.Parallel()
	keyFile := filepath.Join(t.TempDir(), "members")
	require.NoError(t, os.WriteFile(keyFile, []byte("members"), 0o600))
	// The test's own client has no login, which this mode allows. One that signs in has only its roles.
	server := testenv.StartMongo(t, "--keyFile", keyFile, "--transitionToAuth")
	server.Run(t, "admin", `{"createUser": "ann", "pwd": "GONE/canary", "roles": [{"role": "read", "db": "shop"}]}`)
	server.Run(t, "shop", `{"create": "a", "changeStreamPreAndPostImages": {"enabled": true}}`,
		`{"insert": "a", "documents": [{"_id": 1}]}`, `{"insert": "b", "documents": [{"_id": 1}]}`)
	as := func(password, database string) string {
		return strings.Replace(server.URL(database), "//", "//ann:"+password+"@", 1) + "?authSource=admin"
	}
	s := siteAt(t, as("GONE%2Fcanary", "shop"))
	s.run("doctor")
	s.run("stream", "--once")
	server.Run(t, "shop", `{"update": "a", "updates": [{"q": {}, "u": {"$set": {"n": 1}}}]}`,
		`{"update": "b", "updates": [{"q": {}, "u": {"$set": {"n": 1}}}]}`)
	s.run("stream", "--once")
	equal(t, "whole updates", s.duck("SELECT count(after['document']) FROM raw WHERE op = 'u'"), "2")
	logs := s.expect(1, args("stream", "--once", "--source", as("GONE-other", "shop")), "the login").stderr
	logs += s.expect(1, args("restore", "--to", as("GONE-other", "restored")), "the login").stderr
	equal(t, "the password is shown", strings.Contains(logs, "GONE"), false)
}

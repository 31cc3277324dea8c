//go:build services

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestEncryptionUnderKMSAndUndo(t *testing.T) {
	s := newSite(t)
	moto := testenv.StartMoto(t)
	s.configure(
		"tables: {users: {columns: {born: encrypt, email: hash}}}\nencryption_key: kms:" + testenv.NewEncryptionKey(t,
			moto),
	)
	s.env = append(s.env, "AWS_ENDPOINT_URL_KMS="+moto)
	s.sql("CREATE TABLE users (id int PRIMARY KEY, born date, email text); INSERT INTO users VALUES (1, '1999-12-31', 'a')")
	s.run("run", "--once")
	want := s.db.Rows(t)
	dated := s.transact("UPDATE users SET born = '2001-01-01'")
	s.run("run", "--once")
	equal(t, "the date in the archive", findCanary(decodeAll(t, s.archive), "1999-12-31"), "")
	contains(t, s.timeline("users", "born=31 Dec 1999"), "born: 1999-12-31 → 2001-01-01")
	equal(t, "psql's output", s.tryUndo(dated), "")
	sameRows(t, s.db.Rows(t), want)
	hashed := s.transact("UPDATE users SET email = 'b'")
	s.run("run", "--once")
	s.refused(1, args("undo", "--tx", hashed), `a rule hides column "email"`)
	target := s.db.EmptyCopy(t)
	s.refused(1, args("restore", "--masked", "--to", target.URL(), "--encryption-key", ""), "--encryption-key", "--force")
	s.run("restore", "--masked", "--to", target.URL(), "--where", "email=b")
	equal(t, "restored", target.SQL(t, "SELECT born FROM users"), "1999-12-31")
}

func TestTiersHaveTheirOwnPrefixAndKey(t *testing.T) {
	var keys sync.Map
	s := newSite(t).onS3(testenv.StartS3(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut {
			keys.Store(r.URL.Path, r.Header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"))
		}
		server.ServeHTTP(w, r)
	}))
	s.sql("CREATE TABLE users (id int PRIMARY KEY); CREATE TABLE plans (id int PRIMARY KEY); INSERT INTO users VALUES (1); INSERT INTO plans VALUES (1)")
	s.run("run", "--once")
	s.configure("tables: {users: {tier: PII}}\ntier_key: [pii=alias/personal]\nkeep_merged: 1ms")
	s.sql("INSERT INTO users VALUES (2)")
	for range 4 {
		s.run("run", "--once")
	}
	s.checkWarehouse()
	s.run("verify")
	var folders []string
	for _, key := range append(s.objects("history/"), s.objects("warehouse/")...) {
		sent, _ := keys.Load("/" + testenv.Bucket + "/" + s.db.Name + "/" + key)
		equal(t, "the KMS key of "+key, sent == "alias/personal", strings.Contains(key, "/tier-pii/"))
		if folder, _, found := strings.Cut(key, "/users"); found {
			folders = append(folders, folder)
		} else if strings.HasPrefix(key, "history/") {
			folders = append(folders, key[:strings.LastIndex(key, "/")])
		}
	}
	slices.Sort(folders)
	equal(t, "folders", strings.Join(slices.Compact(folders), " "),
		"history/0 history/2 history/tier-pii/1 warehouse/tier-pii/public")
}

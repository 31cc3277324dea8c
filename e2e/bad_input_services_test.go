//go:build services

package e2e

import (
	"net/http"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestWrongBucket(t *testing.T) {
	s := newSite(t).onS3(testenv.StartVersity(t))
	s.refused(1, args("run", "--archive", "s3://absent/x"), `bucket "absent" does not exist`, "create it")
	s.refused(2, args("run", "--archive", "gs://bucket"), "give a directory or s3://")
	s.env = append(s.env, "AWS_SECRET_ACCESS_KEY=hunter2")
	s.refused(1, args("run"), "check the AWS credentials")
	s.onS3(testenv.StartS3(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		r.Header.Del("If-None-Match")
		server.ServeHTTP(w, r)
	}))
	s.refused(1, args("run"), "ignores If-None-Match")
	s.refused(1, args("run"), "ignores If-None-Match")
	equal(t, "slots left behind", s.sql("SELECT count(*) FROM pg_replication_slots"), "0")
}

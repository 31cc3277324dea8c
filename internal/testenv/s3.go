package testenv

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

// Bucket exists on every S3 server that this package starts.
const Bucket = "archive"

// Interceptor stands in front of a server, and may pass a request on to it.
type Interceptor func(w http.ResponseWriter, r *http.Request, server http.Handler)

// StartS3 starts gofakes3 and returns its endpoint. The interceptor may be nil.
func StartS3(t testing.TB, intercept Interceptor) string {
	t.Helper()
	backend := s3mem.New()
	Must(t, backend.CreateBucket(Bucket))
	return startHTTP(t, intercept, gofakes3.New(backend).Server())
}

func startHTTP(t testing.TB, intercept Interceptor, inner http.Handler) string {
	handler := inner
	if intercept != nil {
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { intercept(w, r, inner) })
	}
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// StartVersity starts versitygw, which checks signatures and checksums, and returns its endpoint.
func StartVersity(t testing.TB) string {
	t.Helper()
	root, port := t.TempDir(), FreePort()
	Must(t, os.Mkdir(filepath.Join(root, Bucket), 0o700))
	return serve(t, port, exec.Command(Program(t, "versitygw"), "--port", fmt.Sprint("127.0.0.1:", port), "--quiet",
		"--access", os.Getenv("AWS_ACCESS_KEY_ID"), "--secret", os.Getenv("AWS_SECRET_ACCESS_KEY"), "posix", "--sidecar", t.TempDir(), root))
}

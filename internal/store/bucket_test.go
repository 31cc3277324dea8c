//go:build integration || services

package store_test

import (
	"testing"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	m.Run()
}

func openBucket(t *testing.T, endpoint string) store.Store {
	t.Setenv("AWS_ENDPOINT_URL", endpoint)
	return open(t, "s3://"+testenv.Bucket+"/a prefix/")
}

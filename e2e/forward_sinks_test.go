//go:build integration

package e2e

import (
	"testing"
	"time"
)

func TestReplayKeepsToItsEventRate(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 110)")
	s.run("stream", "--once")
	began := time.Now()
	sent := s.run("replay", "--to", "-", "--operation", "read", "--event-rate", "100").stdout
	// The first ten go at once.
	equal(t, "it takes a second or more", time.Since(began) >= time.Second, true)
	equal(t, "events", len(envelopes(t, sent)), 110)
}

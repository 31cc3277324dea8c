//go:build integration

package e2e

import "testing"

func TestFollowADeferrableKey(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE seats (n int PRIMARY KEY DEFERRABLE, guest text); ALTER TABLE seats REPLICA IDENTITY FULL; INSERT INTO seats VALUES (1, 'a'), (2, 'b')")
	target := s.db.NewDatabase(t)
	// The update has two rows with one key for a moment.
	for _, sql := range []string{"SELECT", "UPDATE seats SET n = n + 1"} {
		s.sql(sql)
		s.run("stream", "--once")
		s.run("restore", "--to", target.URL(), "--follow", "--once")
	}
	sameLines(t, target.Rows(t), s.db.Rows(t))
}

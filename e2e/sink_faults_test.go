//go:build services

package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestRedisSaysWhyItRefusesAndGetsNothingTwice(t *testing.T) {
	s := newSite(t)
	address := testenv.StartValkey(t)
	client := redisClient(t, address, "")
	s.sql("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)")
	s.run("stream", "--once")
	forward := args("forward", "--to", "redis://"+address, "--topic", "{table}", "--operation", "read")

	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	full := s.start(forward...)
	s.awaitLog(full, "the server answers OOM")
	full.Stop(os.Interrupt)
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())

	client.Set(t.Context(), "a", "no stream", 0)
	blocked := s.start(forward...)
	s.awaitLog(blocked, "the server answers WRONGTYPE")
	client.Del(t.Context(), "a")
	<-blocked.Done()
	equal(t, "entries", [2]int64{client.XLen(t.Context(), "a").Val(), client.XLen(t.Context(), "b").Val()},
		[2]int64{1, 1})
}

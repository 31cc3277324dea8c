//go:build bench

package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waltrail/waltrail/internal/testenv"
)

// TestForwardToKafka has kfake in this process, on the same cores.
func TestForwardToKafka(t *testing.T) {
	b := newBacklog(t, workloads[0])
	a := b.newArchive(false)
	a.run("stream", "--once")
	streaming := b.draining("`stream --once`, directory", false, "stream")
	b.fill()
	a.run("run", "--once")
	forwarding := func(name string, flags ...string) contender {
		return contender{name, func(int) sample {
			cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.AllowAutoTopicCreation(),
				kfake.DefaultNumPartitions(6))
			require.NoError(t, err)
			defer cluster.Close()
			result := a.run(append([]string{"forward", "--to", "kafka://" + cluster.ListenAddrs()[0]}, flags...)...)
			client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeRegex(),
				kgo.ConsumeTopics("products$"))
			require.NoError(t, err)
			defer client.Close()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			for keys := map[string]bool{}; len(keys) < b.changes; {
				fetches := client.PollFetches(ctx)
				require.NoError(t, fetches.Err())
				fetches.EachRecord(func(r *kgo.Record) { keys[string(r.Key)] = true })
			}
			return result
		}}
	}
	race("to Kafka", streaming, forwarding("`forward`, Debezium's envelope"),
		forwarding("`forward --format flat`", "--format", "flat"))
}

// TestForwardToRedis takes the commit times from the events, and the times of arrival from the stream's ids, on one clock.
func TestForwardToRedis(t *testing.T) {
	fmt.Print("\n| Commit to Redis, 500 transactions a second | Median | p99 | Most |\n|---|--:|--:|--:|\n")
	for name, onS3 := range map[string]bool{"Directory": false, "S3 + 50 ms": true} {
		s := newSite(t)
		address := testenv.StartValkey(t)
		s.SQL(t, "CREATE TABLE tick (id serial PRIMARY KEY)")
		a := s.newArchive(onS3)
		insert := filepath.Join(s.home, "insert.sql")
		require.NoError(t, os.WriteFile(insert, []byte("INSERT INTO tick DEFAULT VALUES"), 0o600))
		flags := []string{
			"run",
			"--flush-interval",
			"100ms",
			"--compact-interval",
			"10s",
			"--sinks",
			"{out: {topic: '{table}', to: 'redis://" + address + "'}}",
		}
		a.run(append(flags, "--once")...)
		running := testenv.Start(t, a.command(flags...))
		testenv.Eventually(t, "it streams", func() bool { return strings.Contains(running.Log(), "msg=streaming") })
		pgbench("-n", "-R", "500", "-T", "30", "-f", insert)(s)
		client := redis.NewClient(&redis.Options{Addr: address})
		rows := s.SQL(t, "SELECT count(*) FROM tick")
		testenv.Eventually(t, "every row has arrived",
			func() bool { return fmt.Sprint(client.XLen(t.Context(), "tick").Val()) == rows })
		running.Stop(syscall.SIGTERM)
		var waits []int64
		for _, entry := range client.XRange(t.Context(), "tick", "-", "+").Val() {
			var arrived int64
			var event struct {
				Source struct {
					Committed int64 `json:"ts_ms"`
				}
			}
			_, err := fmt.Sscanf(entry.ID, "%d-", &arrived)
			require.NoError(t, errors.Join(err, json.Unmarshal([]byte(entry.Values["value"].(string)), &event)))
			waits = append(waits, arrived-event.Source.Committed)
		}
		slices.Sort(waits)
		fmt.Printf("| %s | %d ms | %d ms | %d ms |\n", name, waits[len(waits)/2], waits[len(waits)*99/100],
			waits[len(waits)-1])
		require.NoError(t, client.Close())
	}
}

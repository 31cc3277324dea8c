//go:build services

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cli/status"
	"github.com/waltrail/waltrail/internal/testenv"
)

// service is one kind of sink under test.
type service struct {
	// flags and env reach it through proxy.
	flags, env []string
	proxy      *testenv.Proxy
	// received returns every message so far, in an order that keeps each key's. For an index, rows returns its state instead.
	received func() []envelope
	rows     func() []string
}

const suiteRows = `SELECT concat_ws(' ', 'item', id, n, length(body)) FROM item UNION ALL SELECT concat_ws(' ', 'sale', id, n, length(body)) FROM sale`

// suiteArchive has a first copy under load, key changes with unsent values, a truncated and a dropped partition, and a gap.
func suiteArchive(t *testing.T) *site {
	s := newSite(t)
	s.sql(`CREATE TABLE item (id int PRIMARY KEY, n int, body text); ALTER TABLE item ALTER body SET STORAGE EXTERNAL;
		INSERT INTO item SELECT g, 0, repeat('x', 2100 + g) FROM generate_series(1, 40) g;
		CREATE TABLE sale (id int PRIMARY KEY, n int, body text) PARTITION BY HASH (id);
		SELECT format('CREATE TABLE sale_%s PARTITION OF sale FOR VALUES WITH (MODULUS 3, REMAINDER %1$s)', g) FROM generate_series(0, 2) g \gexec
		INSERT INTO sale SELECT g, 0, '' FROM generate_series(1, 20) g`)
	random := rand.New(rand.NewPCG(9, 9))
	conn := s.db.Connect(t)
	write := func(count int) {
		for range count {
			// Those that break a constraint change nothing.
			_, _ = conn.Exec(t.Context(), strings.NewReplacer("$t", pick(random, "item", "item", "sale"), "$1", fmt.Sprint(random.IntN(50)), "$2", fmt.Sprint(random.IntN(50))).
				Replace(pick(random, "UPDATE $t SET n = n + 1 WHERE id IN ($1, 7)",
					"UPDATE $t SET n = n + 1 WHERE id = $1", "UPDATE $t SET id = $2 WHERE id = $1",
					"UPDATE $t SET body = repeat('y', 2200 + $2) WHERE id = $1", "DELETE FROM $t WHERE id = $1",
					"INSERT INTO $t VALUES ($1, $2, '')")))
			time.Sleep(15 * time.Millisecond)
		}
	}
	streamer := s.startStreaming("stream", "--flush-interval", "50ms", "--copy-rate", "30KB")
	for round := 0; round < 100 && !strings.Contains(streamer.Log(), "table=public.item rows"); round++ {
		write(5)
		time.Sleep(150 * time.Millisecond)
	}
	s.sql("TRUNCATE sale_0")
	write(60)
	s.sql("DROP TABLE sale_1")
	s.stop(streamer)
	s.run("stream", "--once")
	s.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
	write(20)
	s.run("stream", "--once")
	write(20)
	s.run("stream", "--once")
	equal(
		t,
		"a copied row lies behind a later change of it",
		s.duck(`SELECT count(*) > 0 FROM raw r JOIN raw c ON c.table_id = r.table_id AND c.after['id'] = r.after['id']
		WHERE r.op = 'r' AND c.op = 'u' AND c.seq < r.seq AND c.after['n']::int > r.after['n']::int`),
		"true",
	)
	return s
}

// applied is the state of a consumer that applies every message, doubles too. Each key's must first arrive in order.
func applied(t *testing.T, events []envelope) (rows []string, places map[[2]int64]bool) {
	type row struct{ n, length string }
	state := map[string]row{}
	latest := map[string][2]int64{}
	places = map[[2]int64]bool{}
	for _, e := range events {
		image := map[bool]fields{true: e.Before, false: e.After}[e.Op == "d"]
		key := e.Source.Table + " " + string(image["id"])
		place := e.place()
		last := latest[e.Source.Table+" "+string(image["id"])]
		if !places[place] && image != nil {
			equal(t, fmt.Sprint(key, " gets ", place, " in order after ", last), slices.Compare(last[:], place[:]), -1)
			latest[key] = place
		}
		places[place] = true
		switch {
		case e.Op == "d":
			delete(state, key)
		case image != nil && len(e.Source.Unchanged) > 0:
			state[key] = row{string(image["n"]), state[key].length}
		case image != nil:
			state[key] = row{string(image["n"]), fmt.Sprint(len(image["body"]) - 2)}
		}
	}
	for key, r := range state {
		rows = append(rows, key+" "+r.n+" "+r.length)
	}
	return rows, places
}

func sorted(rows []string) []string { return slices.Sorted(slices.Values(rows)) }

// accept is the one suite. The batches appear bit by bit, while forwarders are killed and the service comes and goes.
func accept(t *testing.T, source *site, sink service) {
	s := source.clone(t)
	s.env = slices.Concat(s.env, sink.env)
	reference := args("replay", "--to", "-", "--truncates", "deletes")
	_, want := applied(t, envelopes(t, s.run(reference...).stdout))
	batches := s.objects("batches/")
	s.remove(batches[1:]...)
	reveal := func(keys []string) {
		for _, key := range keys {
			require.NoError(t, os.Link(source.path(key), s.path(key)))
			time.Sleep(10 * time.Millisecond)
		}
	}
	flags := slices.Concat(args("--lease", "1s", "--truncates", "deletes"), sink.flags)
	follow := slices.Concat(args("forward", "--follow", "--poll-interval", "10ms"), flags)
	for round, keys := range slices.Collect(slices.Chunk(batches[1:], len(batches)/4+1)) {
		first := s.start(follow...)
		second := s.start(follow...)
		testenv.Eventually(t, "a forwarder has caught up", func() bool {
			equal(t, "it runs: "+first.Log(), first.Running(), true)
			seen := decode[status.Status](t, []byte(s.try("status", "--json", "--source", "").stdout)).Sinks
			return round%2 == 1 || len(seen) == 1 && seen[0].Seconds == 0
		})
		if round%2 == 0 {
			reveal(keys[:len(keys)/2])
			sink.proxy.Outage(t, func() {
				reveal(keys[len(keys)/2:])
				time.Sleep(300 * time.Millisecond)
			})
		} else {
			reveal(keys)
		}
		time.Sleep(time.Duration(100+150*round) * time.Millisecond)
		first.Stop(os.Kill)
		second.Stop(os.Kill)
	}
	forward := append(args("forward"), flags...)
	s.run(forward...)
	contains(t, s.run(forward...).stdout, "sent 0 events")
	wantRows := sorted(strings.Split(source.db.SQL(t, suiteRows), "\n"))
	if sink.rows != nil {
		sameRows(t, sorted(sink.rows()), wantRows)
		return
	}
	rows, places := applied(t, sink.received())
	sameRows(t, sorted(rows), wantRows)
	equal(t, "every event has arrived, and no other", maps.Equal(places, want), true)
}

// TestSinks has those whose servers start quickly.
func TestSinks(t *testing.T) {
	source := suiteArchive(t)
	moto := testenv.StartMoto(t)
	for name, start := range map[string]func(*testing.T) service{
		"kafka": kafkaService, "redis": redisService, "pubsub": pubsubService,
		"kinesis": func(t *testing.T) service { return kinesisService(t, moto) },
		"sqs":     func(t *testing.T) service { return queueService(t, moto, false) },
		"sns":     func(t *testing.T) service { return queueService(t, moto, true) },
	} {
		t.Run(name, func(t *testing.T) { accept(t, source, start(t)) })
	}
}

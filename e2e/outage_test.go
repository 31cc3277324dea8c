//go:build integration

package e2e

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv"
)

// weather is what an S3 server does to requests.
type weather struct {
	// failing is the percentage that get a 503.
	failing atomic.Int64
	held    atomic.Bool
	hits    atomic.Int64
}

func (w *weather) intercept(to http.ResponseWriter, r *http.Request, server http.Handler) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	if rand.Int64N(100) < w.failing.Load() {
		w.hits.Add(1)
		http.Error(to, "<Error><Code>SlowDown</Code></Error>", http.StatusServiceUnavailable)
		return
	}
	if isBatchUpload(r) && w.held.Load() {
		for w.hits.Add(1); w.held.Load() && r.Context().Err() == nil; {
			time.Sleep(20 * time.Millisecond)
		}
	}
	server.ServeHTTP(to, r)
}

// outage is a streamer under a light load, with faults to hand.
type outage struct {
	*site
	weather
	proxy    *testenv.Proxy
	streamer *testenv.Process
	trades   int
}

func (o *outage) tradeFor(duration time.Duration) {
	for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(300 * time.Millisecond) {
		o.trades++
		o.trade(o.trades)
	}
}

func (o *outage) swallowUntil(phrase string, directions ...string) {
	o.proxy.Swallow(o.t, directions...)
	o.tradeFor(time.Second)
	o.awaitLog(o.streamer, phrase)
	o.proxy.Heal(o.t)
}

func TestOutagesLoseNothing(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(o *outage){
		"an upload held for 20 s": func(o *outage) {
			o.held.Store(true)
			o.tradeFor(20 * time.Second)
			equal(o.t, "uploads held", o.hits.Load(), 1)
			o.held.Store(false)
			equal(o.t, "the connection outlived wal_sender_timeout", strings.Contains(o.streamer.Log(), "interrupted"), false)
		},
		"S3 down for a minute": func(o *outage) {
			o.failing.Store(100)
			o.tradeFor(time.Minute)
			contains(o.t, o.streamer.Log(), "upload failed")
			o.failing.Store(0)
		},
		"503 for a third of requests": func(o *outage) {
			for o.failing.Store(33); o.hits.Load() < 6; {
				o.tradeFor(time.Second)
			}
			o.failing.Store(0)
		},
		"connection cut": func(o *outage) {
			for range 4 {
				o.proxy.Cut(o.t)
				o.tradeFor(700 * time.Millisecond)
			}
			contains(o.t, o.streamer.Log(), "interrupted")
		},
		"black hole, one way": func(o *outage) { o.swallowUntil("stopped answering", "downstream") },
		"black hole":          func(o *outage) { o.swallowUntil("stopped answering", "upstream", "downstream") },
		"PostgreSQL killed": func(o *outage) {
			for range 2 {
				o.db.Restart(o.t, syscall.SIGKILL)
				o.tradeFor(time.Second)
			}
		},
		"a fast shutdown while uploads hang":  func(o *outage) { o.shutDownWhileHeld(syscall.SIGINT) },
		"a smart shutdown while uploads hang": func(o *outage) { o.shutDownWhileHeld(syscall.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) {
			// With no timeout, the server does not close a silent connection for us.
			timeout := map[bool]string{true: "0", false: "2s"}[strings.HasPrefix(name, "black hole")]
			o := &outage{site: newSite(t, "wal_sender_timeout="+timeout), trades: 1}
			o.onS3(testenv.StartS3(t, o.intercept))
			o.proxy = o.db.StartProxy(t)
			o.openShop()
			o.streamer = o.startStreaming("stream", "--source", o.proxy.URL, "--flush-interval", "100ms")
			o.tradeFor(time.Second)
			fault(o)
			o.tradeFor(time.Second)
			// The same streamer must recover by itself.
			o.awaitArchived("SELECT count(*) >= "+o.sql("SELECT max(at) FROM log")+" FROM raw WHERE op = 'c'", "true")
			o.expect(0, args("diff"), "EQUAL")
			o.stop(o.streamer)
			o.checkClean(0)
			equal(t, "inserts", o.duck("SELECT count(*) FROM raw WHERE op = 'c'"), o.sql("SELECT max(at) FROM log"))
		})
	}
}

func (o *outage) shutDownWhileHeld(signal syscall.Signal) {
	o.held.Store(true)
	o.tradeFor(time.Second)
	var down atomic.Bool
	go func() {
		o.db.Stop(signal)
		down.Store(true)
	}()
	testenv.Eventually(o.t, "the server has shut down", down.Load)
	contains(o.t, o.db.Log(), "database system is shut down")
	o.held.Store(false)
	o.db.Start(o.t)
}

func TestAPausedStreamerWakesAfterItsBatchHasExpired(t *testing.T) {
	s := newSite(t)
	var w weather
	s.onS3(testenv.StartS3(t, func(to http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.Contains(r.Header.Get("Authorization"), "=sleeper/") {
			w.intercept(to, r, server)
		} else {
			server.ServeHTTP(to, r)
		}
	}))
	s.openShop()
	other := *s
	other.env = append(other.env[:len(s.env):len(s.env)], "AWS_ACCESS_KEY_ID=sleeper")
	sleeper := other.startStreaming("stream", "--flush-interval", "100ms")
	w.held.Store(true)
	s.trade(2)
	testenv.Eventually(t, "it has a batch in hand", func() bool { return w.hits.Load() > 0 })
	require.NoError(t, sleeper.Process.Signal(syscall.SIGSTOP))
	s.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")

	next := s.status().Batches + 1
	n := 2
	testenv.Eventually(t, "that number has expired", func() bool {
		n++
		s.trade(n)
		// Changing every table's description moves the state's base along.
		s.sql("ALTER TABLE orders ADD c" + strings.Repeat("x", n) + " int; ALTER TABLE log ADD c" + strings.Repeat("x", n) + " int")
		s.run("run", "--once", "--keep-batches", "1ms")
		return s.objects("batches/")[0] > store.Batches.Key(next)
	})
	w.held.Store(false)
	require.NoError(t, sleeper.Process.Signal(syscall.SIGCONT))
	s.awaitLog(sleeper, "follows an expired batch")
	s.trade(n + 1)
	s.expect(0, args("diff"), "EQUAL")
	s.stop(sleeper)
	s.run("run", "--once", "--keep-batches", "1ms")
	s.checkClean(0)
	equal(t, "inserts", s.query("SELECT count(*) AS n FROM public.log_history WHERE _op = 'c'"),
		lines("n", s.sql("SELECT max(at) FROM log")))
}

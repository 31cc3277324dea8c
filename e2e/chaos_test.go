//go:build heavy

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

// chaos is pgbench and a streamer, with faults one after another.
type chaos struct {
	*outage
	random *rand.Rand
	bench  *testenv.Process
	// lossy counts the faults that must show as gaps.
	lossy, columns int
	// peaks has each streamer's peak memory in MiB, as seen after each fault.
	peaks []int
}

func (c *chaos) pause(most time.Duration) { time.Sleep(time.Duration(c.random.Int64N(int64(most)))) }

func (c *chaos) startStreamer() {
	c.streamer = c.start("stream", "--source", c.proxy.URL, "--flush-interval", "500ms", "--copy-rate", "4MB",
		"--copy-snapshot-age", "1s")
}

func (c *chaos) keepBenchRunning() {
	if c.bench == nil || !c.bench.Running() {
		c.bench = testenv.Start(c.t, c.db.Client("pgbench", "-n", "-c", "2", "-R", "100", "-T", "86400"))
	}
}

// settle waits until the archive has caught up and equals the source.
func (c *chaos) settle() {
	c.keepBenchRunning()
	var last outcome
	defer func() {
		if c.t.Failed() {
			c.t.Log(last, c.streamer.Log())
		}
	}()
	testenv.Eventually(c.t, "diff can compare", func() bool {
		if last = c.try("diff"); strings.Contains(last.stdout, "missing from the archive") ||
			strings.Contains(last.stdout, "do not fit") {
			c.t.Fatal("rows differ")
		}
		return last.status == 0
	})
}

// replaceServer moves to another server, behind a proxy of its own.
func (c *chaos) replaceServer(db testenv.Database) {
	c.streamer.Stop(os.Kill)
	c.db, c.proxy = db, db.StartProxy(c.t)
	c.startStreamer()
}

func (c *chaos) faults() map[string]func() {
	during := func(most time.Duration, start, end func()) func() {
		return func() {
			start()
			c.pause(most)
			end()
		}
	}
	signal := func(s syscall.Signal) func() { return func() { _ = c.streamer.Process.Signal(s) } }
	calm := func() { c.failing.Store(0) }
	lossy := func(lose func()) func() {
		return func() {
			c.settle()
			c.lossy++
			lose()
			// Until then the archive really differs from the server, and diff says so.
			testenv.Eventually(c.t, "the gap is recorded", func() bool { return c.status().Epoch > int64(c.lossy) })
			c.settle()
		}
	}
	return map[string]func(){
		"kill the streamer":  during(2*time.Second, func() { c.streamer.Stop(os.Kill) }, c.startStreamer),
		"pause the streamer": during(15*time.Second, signal(syscall.SIGSTOP), signal(syscall.SIGCONT)),
		"hold an upload":     during(20*time.Second, func() { c.held.Store(true) }, func() { c.held.Store(false) }),
		"S3 down":            during(time.Minute, func() { c.failing.Store(100) }, calm),
		"S3 flaky":           during(20*time.Second, func() { c.failing.Store(33) }, calm),
		"cut":                func() { c.proxy.Cut(c.t) },
		"black hole": during(25*time.Second, func() { c.proxy.Swallow(c.t, "upstream", "downstream") },
			func() { c.proxy.Heal(c.t) }),
		"kill PostgreSQL":    func() { c.db.Restart(c.t, syscall.SIGKILL) },
		"restart PostgreSQL": func() { c.db.Restart(c.t, syscall.SIGINT) },
		"later steps": func() {
			for _, step := range [][]string{args("compact", "--keep-batches", "1ms"), args("audit"), args("load")} {
				c.run(step...)
			}
		},
		"copy and migrate": func() {
			c.run("copy", "pgbench_accounts")
			c.pause(8 * time.Second)
			c.columns++
			c.sql(fmt.Sprintf("SET lock_timeout = '30s'; ALTER TABLE pgbench_accounts ADD c%d int DEFAULT %[1]d",
				c.columns))
		},
		"promote a standby": func() {
			c.settle()
			c.streamer.Stop(os.Kill)
			standby := c.syncedStandby(true)
			c.startStreamer()
			c.pause(5 * time.Second)
			c.db.Stop(syscall.SIGQUIT)
			standby.SQL(c.t, "ALTER SYSTEM RESET ALL; SELECT pg_reload_conf()")
			standby.Promote(c.t)
			c.replaceServer(standby)
		},
		"drop the slot": lossy(func() {
			c.streamer.Stop(os.Kill)
			testenv.Eventually(c.t, "the slot is dropped", func() bool {
				return c.db.Client("psql", "-c", "SELECT pg_drop_replication_slot('waltrail_db1')").Run() == nil
			})
			c.startStreamer()
		}),
		"restore the server": lossy(func() {
			old := c.db.DiskCopy(c.t)
			c.settle()
			c.settle()
			c.db.Stop(syscall.SIGQUIT)
			old.Start(c.t)
			c.replaceServer(old)
		}),
	}
}

// TestHeavyChaos takes its length and seed from CHAOS_FOR and CHAOS_SEED.
func TestHeavyChaos(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("CHAOS_FOR"), "2m"))
	require.NoError(t, err)
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("CHAOS_SEED"), "1"), 10, 64)
	require.NoError(t, err)
	c := &chaos{outage: &outage{site: newSite(t, "wal_sender_timeout=5s")}, random: rand.New(rand.NewPCG(seed, 0))}
	c.onS3(testenv.StartS3(t, c.intercept))
	c.initPgbench()
	c.run("stream", "--once")
	c.proxy = c.db.StartProxy(t)
	c.startStreamer()

	faults := c.faults()
	counts := map[string]int{}
	names := slices.Sorted(maps.Keys(faults))
	for end := time.Now().Add(length); time.Now().Before(end); {
		c.keepBenchRunning()
		testenv.Eventually(t, "the streamer has started", func() bool {
			if !c.streamer.Running() {
				t.Fatalf("the streamer ended:\n%s", c.streamer.Log())
			}
			return strings.Contains(c.streamer.Log(), "msg=streaming")
		})
		c.pause(5 * time.Second)
		c.peaks = append(c.peaks, c.streamer.PeakMiB())
		name := names[c.random.IntN(len(names))]
		t.Log(time.Now().Format(time.TimeOnly), name)
		faults[name]()
		counts[name]++
	}
	c.settle()
	c.bench.Stop(os.Kill)
	c.stop(c.streamer)
	c.run("run", "--once")
	c.expect(0, args("diff"), "EQUAL")
	c.pinKey()
	c.run("verify", "--public-key", c.publicKey())
	c.checkRestore()
	c.checkWarehouse()
	equal(t, "epoch", c.status().Epoch, int64(1+c.lossy))
	// A row's time and values tell pgbench's transactions apart.
	equal(t, "inserts that are there twice", c.query(`SELECT count(*) - count(DISTINCT (mtime, aid, delta)) AS n FROM public.pgbench_history_history WHERE _op = 'c'`),
		lines("n", "0"))
	half := len(c.peaks) / 2
	t.Logf("seed %d, %s: %v; %d gaps; %s transactions; the streamer's peak was %d MiB in the first half and %d MiB in the second",
		seed, length, counts, c.lossy, c.sql("SELECT count(*) FROM pgbench_history"),
		slices.Max(c.peaks[:max(1, half)]), slices.Max(c.peaks[half:]))
}

// Package monitor shows a streamer's vitals to CloudWatch, Prometheus and health checks.
package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/waltrail/waltrail/internal/health/emf"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests/lag"
)

const (
	probeEvery = 5 * time.Second
	logEvery   = time.Minute
	// stallLimit is how long a streamer may be disconnected, or stuck on an upload, and still count as healthy.
	stallLimit = time.Minute
)

// Options say what to show, and where.
type Options struct {
	Stream *vitals.Stream
	Slot   func(context.Context) (vitals.Slot, error)
	// Listen is the address of /metrics and /healthz, if any.
	Listen string
	// CloudWatch is the archive's name in the metrics that are written to Log, if any.
	CloudWatch string
	Log        io.Writer
	// Steps, if set, measures the later steps, by name, every StepsEvery.
	Steps      func(context.Context) (map[string]lag.Lag, error)
	StepsEvery time.Duration
	// More, if set, adds figures to /metrics.
	More prometheus.Collector
}

type monitor struct {
	Options
	// last is the slot's previous reading, from lastAt, and rate the source's recent log in bytes a second.
	last   *vitals.Slot
	lastAt time.Time
	rate   float64
	steps  atomic.Pointer[map[string]lag.Lag]
}

// Start returns a function that ends the monitor.
func Start(ctx context.Context, options Options) (stop func(), err error) {
	m := &monitor{Options: options}
	server := &http.Server{Handler: m.routes(), ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 2 * time.Minute}
	var running sync.WaitGroup
	if m.Listen != "" {
		listener, err := net.Listen("tcp", m.Listen)
		if err != nil {
			return nil, problem.New("give --listen a free address, such as 127.0.0.1:9477", err)
		}
		running.Go(func() { _ = server.Serve(listener) })
	}
	ctx, cancel := context.WithCancel(ctx)
	running.Go(func() { m.watch(ctx) })
	if m.Steps != nil && m.Listen != "" {
		running.Go(func() { m.watchSteps(ctx) })
	}
	return func() {
		cancel()
		_ = server.Close()
		running.Wait()
	}, nil
}

func (m *monitor) watch(ctx context.Context) {
	ticker := time.NewTicker(probeEvery)
	logged := time.Now()
	defer ticker.Stop()
	for ctx.Err() == nil {
		m.probe(ctx)
		if time.Since(logged) >= logEvery {
			logged = time.Now()
			m.log()
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	// One that keeps failing at its start must count as silent.
	if m.Stream.Read().Streaming {
		m.log()
	}
}

func (m *monitor) probe(ctx context.Context) {
	if m.Slot == nil {
		return
	}
	limited, cancel := context.WithTimeout(ctx, probeEvery)
	defer cancel()
	slot, err := m.Slot(limited)
	if err != nil {
		if ctx.Err() == nil {
			m.Stream.Probed(nil)
		}
		return
	}
	if m.last != nil {
		rate := max(0, float64(slot.End-m.last.End)) / time.Since(m.lastAt).Seconds()
		m.rate = 0.95*cmp.Or(m.rate, rate) + 0.05*rate
		if slot.SafeBytes != nil {
			slot.SafeSeconds = new(math.Round(float64(*slot.SafeBytes) / max(1, m.rate)))
		}
	}
	m.last = &slot
	m.lastAt = time.Now()
	m.Stream.Probed(&slot)
}

func (m *monitor) watchSteps(ctx context.Context) {
	for {
		// No figure is better than an old one.
		steps, _ := m.Steps(ctx)
		m.steps.Store(&steps)
		select {
		case <-time.After(m.StepsEvery):
		case <-ctx.Done():
			return
		}
	}
}

// gauge is a figure under its names in CloudWatch and Prometheus.
type gauge struct {
	emf.Value
	prometheus, help string
}

func (m *monitor) gauges(r vitals.Reading) (all []gauge) {
	add := func(cloudWatch string, unit emf.Unit, prometheus string, value float64, help string) {
		alarmed := cloudWatch == "StreamLagSeconds" || cloudWatch == "SlotBytes"
		all = append(
			all,
			gauge{emf.Value{Name: cloudWatch, Unit: unit, Value: value, Detail: !alarmed}, prometheus, help},
		)
	}
	var streaming float64
	if r.Streaming {
		streaming = 1
	}
	add("Streaming", emf.Count, "streaming", streaming, "1 while changes are being received.")
	add(
		"StreamLagSeconds",
		emf.Seconds,
		"stream_lag_seconds",
		r.Lag.Seconds(),
		"Age of the oldest change that is not in a batch, or time since the connection was lost.",
	)
	add("CopyDoneBytes", emf.Bytes, "copy_done_bytes", float64(r.CopyDone), "How much of the latest copies is done.")
	add("CopyBytes", emf.Bytes, "copy_bytes", float64(r.CopyTotal), "Size of the latest copies.")
	add(
		"TablesOwedACopy",
		emf.Count,
		"stale_tables",
		float64(len(r.Stale)+min(1, len(r.Uncaptured))),
		"Tables and partitions that wait for a copy, and 1 more if any cannot be published.",
	)
	add(
		"InsertOnlyTables",
		emf.Count,
		"insert_only_tables",
		float64(len(r.InsertOnly)),
		"Tables and partitions whose updates and deletes are not archived.",
	)
	if t := r.Topics; t != nil {
		add("TopicRecords", emf.Count, "topic_records", float64(t.Records), "Records consumed since the archive began.")
		add(
			"DuplicateRecords",
			emf.Count,
			"topic_duplicates",
			float64(t.Duplicates),
			"Those of them that repeated an earlier one.",
		)
		add(
			"UnreadableRecords",
			emf.Count,
			"topic_unreadable",
			float64(t.Unreadable),
			"Those of them that were archived raw.",
		)
	}
	slot := r.Slot
	if slot == nil {
		return all
	}
	add("StreamLagBytes", emf.Bytes, "stream_lag_bytes", float64(slot.LagBytes), "WAL that is not confirmed yet.")
	add("SlotBytes", emf.Bytes, "slot_held_bytes", float64(slot.HeldBytes), "WAL that the slot keeps on the server.")
	add(
		"CatalogXminAge",
		emf.Count,
		"slot_catalog_xmin_age",
		float64(slot.XminAge),
		"Transactions for which the slot keeps catalog rows from vacuum.",
	)
	if slot.SafeBytes != nil {
		add(
			"SlotSafeBytes",
			emf.Bytes,
			"slot_safe_bytes",
			float64(*slot.SafeBytes),
			"WAL that may still be written before the slot is lost.",
		)
	}
	if slot.SafeSeconds != nil {
		add(
			"SlotSafeSeconds",
			emf.Seconds,
			"slot_safe_seconds",
			*slot.SafeSeconds,
			"How long that lasts at the recent rate, if the streamer stops.",
		)
	}
	return all
}

func (m *monitor) log() {
	reading := m.Stream.Read()
	if !reading.Streamed || m.CloudWatch == "" {
		return
	}
	var rows int64
	for _, count := range m.Stream.Rows() {
		rows += count
	}
	values := []emf.Value{{Name: "RowsSinceStart", Unit: emf.Count, Value: float64(rows), Detail: true}}
	for _, g := range m.gauges(reading) {
		values = append(values, g.Value)
	}
	_ = emf.Write(m.Log, m.CloudWatch, values...)
}

func (m *monitor) routes() http.Handler {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", m.metrics())
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		switch r := m.Stream.Read(); {
		case !r.Streamed:
			http.Error(w, "not streaming yet", http.StatusServiceUnavailable)
		case r.Stalled > stallLimit:
			http.Error(
				w,
				fmt.Sprintf("stalled for %s: %s", r.Stalled.Round(time.Second), r.Problem),
				http.StatusServiceUnavailable,
			)
		default:
			fmt.Fprintln(w, "ok")
		}
	})
	return routes
}

// Check asks the streamer that listens at an address for its health.
func Check(ctx context.Context, listen string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+listen+"/healthz", nil)
	if err != nil {
		return problem.New("write --listen as host:port", err)
	}
	// A proxy from the environment has no business here.
	response, err := (&http.Transport{}).RoundTrip(request)
	if err != nil {
		return problem.New("check that the streamer runs, with the same --listen", err)
	}
	defer response.Body.Close()
	if text, _ := io.ReadAll(io.LimitReader(response.Body, 4096)); response.StatusCode != http.StatusOK {
		return problem.New("see the streamer's log", errors.New(strings.TrimSpace(string(text))))
	}
	return nil
}

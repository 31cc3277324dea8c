// Package monitor publishes a streamer's vitals: as log lines for CloudWatch, and over HTTP for Prometheus and health
// checks. The commands that stream call Start with their Options. Check is the client for the health check.
package monitor

import (
	"cmp"
	"context"
	"io"
	"math"
	"net"
	"net/http"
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
)

// Options say what to publish, and where.
type Options struct {
	Stream *vitals.Stream
	// Slot, if set, asks the source about its replication slot.
	Slot func(context.Context) (vitals.Slot, error)
	// Listen is the address on which to serve /metrics and /healthz, if any.
	Listen string
	// CloudWatch is the archive's name in CloudWatch. If it is set, metrics are written to Log.
	CloudWatch string
	Log        io.Writer
	// Steps, if set, measures how far each function is behind, by its name. It is called every StepsEvery.
	Steps      func(context.Context) (map[string]lag.Lag, error)
	StepsEvery time.Duration
	// More, if set, adds figures to /metrics.
	More prometheus.Collector
}

type monitor struct {
	Options

	// lastSlot is the slot's previous reading, which was taken at lastProbe. Only watch uses these and walRate.
	lastSlot  *vitals.Slot
	lastProbe time.Time
	// walRate is a moving average of how fast the source's log grows, in bytes a second.
	walRate float64

	// stepLags has the latest result of Steps.
	stepLags atomic.Pointer[map[string]lag.Lag]
}

// Start runs the monitor in the background. The function that it returns stops it, and waits until it has stopped.
func Start(ctx context.Context, options Options) (stop func(), err error) {
	m := &monitor{Options: options}
	var running sync.WaitGroup

	server := &http.Server{Handler: m.routes(), ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 2 * time.Minute}
	if m.Listen != "" {
		listener, err := net.Listen("tcp", m.Listen)
		if err != nil {
			return nil, problem.New("give --listen a free address, such as 127.0.0.1:9477", err)
		}
		running.Go(func() { _ = server.Serve(listener) })
	}

	ctx, cancel := context.WithCancel(ctx)
	running.Go(func() { m.watch(ctx) })
	// Only /metrics shows the steps' lag.
	if m.Steps != nil && m.Listen != "" {
		running.Go(func() { m.watchSteps(ctx) })
	}
	return func() {
		cancel()
		_ = server.Close()
		running.Wait()
	}, nil
}

func (m *monitor) routes() http.Handler {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", m.metricsHandler())
	routes.HandleFunc("GET /healthz", m.serveHealth)
	return routes
}

// watch probes the slot and logs the metrics, until ctx ends.
func (m *monitor) watch(ctx context.Context) {
	ticker := time.NewTicker(probeEvery)
	defer ticker.Stop()
	lastLogged := time.Now()
	for ctx.Err() == nil {
		m.probeSlot(ctx)
		if time.Since(lastLogged) >= logEvery {
			lastLogged = time.Now()
			m.logMetrics()
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}

	// Log a last time, but not after a failure: a streamer that keeps crashing must look silent to the alarms.
	if m.Stream.Read().Streaming {
		m.logMetrics()
	}
}

// probeSlot reads the slot's state, and estimates how long the slot would survive if the streamer stopped.
func (m *monitor) probeSlot(ctx context.Context) {
	if m.Slot == nil {
		return
	}
	limited, cancel := context.WithTimeout(ctx, probeEvery)
	defer cancel()
	slot, err := m.Slot(limited)
	if err != nil {
		// A probe that our own shutdown has interrupted says nothing about the slot.
		if ctx.Err() == nil {
			m.Stream.Probed(nil)
		}
		return
	}

	if m.lastSlot != nil {
		written := max(0, float64(slot.End-m.lastSlot.End))
		rate := written / time.Since(m.lastProbe).Seconds()
		m.walRate = 0.95*cmp.Or(m.walRate, rate) + 0.05*rate // the average starts at the first rate
		if slot.SafeBytes != nil {
			seconds := math.Round(float64(*slot.SafeBytes) / max(1, m.walRate))
			slot.SafeSeconds = &seconds
		}
	}
	m.lastSlot = &slot
	m.lastProbe = time.Now()
	m.Stream.Probed(&slot)
}

// watchSteps measures the functions' lag, until ctx ends.
func (m *monitor) watchSteps(ctx context.Context) {
	for {
		// The result is stored even after an error, since a missing figure is better than an outdated one.
		lags, _ := m.Steps(ctx)
		m.stepLags.Store(&lags)
		select {
		case <-time.After(m.StepsEvery):
		case <-ctx.Done():
			return
		}
	}
}

// logMetrics writes one line for CloudWatch, once the streamer has connected for the first time.
func (m *monitor) logMetrics() {
	reading := m.Stream.Read()
	if !reading.Streamed || m.CloudWatch == "" {
		return
	}

	var rows int64
	for _, count := range m.Stream.Rows() {
		rows += count
	}
	values := []emf.Value{{Name: "RowsSinceStart", Unit: emf.Count, Value: float64(rows), Detail: true}}
	for _, s := range samplesOf(reading) {
		values = append(values, emf.Value{Name: s.cloudWatch, Unit: s.unit, Value: s.value, Detail: !s.hasAlarm})
	}
	_ = emf.Write(m.Log, m.CloudWatch, values...)
}

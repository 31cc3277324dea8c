package forwardcmd

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/store"
)

var (
	lagSeconds = prometheus.NewDesc(
		"waltrail_sink_lag_seconds",
		"Age of the oldest batch that the sink's checkpoint has not passed.",
		[]string{"sink"},
		nil,
	)
	deadLetters = prometheus.NewDesc(
		"waltrail_sink_dead_letters",
		"Events that the sink has rejected, counted up to 1,000.",
		[]string{"sink"},
		nil,
	)
)

// Metrics measures the sinks whenever Prometheus asks.
func Metrics(archive store.Store, sinks []Sink) prometheus.Collector {
	return prometheus.CollectorFunc(func(to chan<- prometheus.Metric) {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		for _, sink := range sinks {
			// No figure is better than a wrong one.
			if s, err := checkpoint.Measure(ctx, archive, sink.Name); err == nil {
				to <- prometheus.MustNewConstMetric(lagSeconds, prometheus.GaugeValue, s.Seconds, sink.Name)
				to <- prometheus.MustNewConstMetric(deadLetters, prometheus.GaugeValue, float64(s.DeadLetters), sink.Name)
			}
		}
	})
}

package forwardcmd

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/store"
)

var (
	lagSeconds = prometheus.NewDesc("waltrail_sink_lag_seconds",
		"Age of the oldest batch that the sink's checkpoint has not passed.", []string{"sink"}, nil)
	deadLetters = prometheus.NewDesc("waltrail_sink_dead_letters",
		"Events that the sink has rejected, counted up to 1,000.", []string{"sink"}, nil)
)

const scrapeTimeout = 5 * time.Second

// Metrics returns a collector that measures the sinks whenever Prometheus asks.
func Metrics(archive store.Store, sinks []Sink) prometheus.Collector {
	return prometheus.CollectorFunc(func(metrics chan<- prometheus.Metric) {
		ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
		defer cancel()

		for _, sink := range sinks {
			status, err := checkpoint.Measure(ctx, archive, sink.Name)
			if err != nil {
				// A missing figure is better than a wrong one.
				continue
			}
			letters := float64(status.DeadLetters)
			metrics <- prometheus.MustNewConstMetric(lagSeconds, prometheus.GaugeValue, status.Seconds, sink.Name)
			metrics <- prometheus.MustNewConstMetric(deadLetters, prometheus.GaugeValue, letters, sink.Name)
		}
	})
}

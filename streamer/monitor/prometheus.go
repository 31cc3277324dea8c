package monitor

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/waltrail/waltrail/internal/change"
)

// The metrics that have labels, which only Prometheus gets.
var (
	stepSeconds = describe("step_lag_seconds",
		"Age of the oldest batch or manifest that the step has not dealt with.", "step")
	stepBytes = describe("step_lag_bytes", "WAL that those cover.", "step")
	rowsTotal = describe("rows_total",
		"Rows in the batches that this process has committed.", "schema", "table", "op")
	nodeLag     = describe("node_lag_seconds", "How old a Cassandra node's last mutation was when it was sent.", "node")
	nodeSilence = describe("node_silence_seconds", "Time since then.", "node")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("waltrail_"+name, help, labels, nil)
}

var opLabels = map[change.Op]string{
	change.Insert:      "insert",
	change.Update:      "update",
	change.Delete:      "delete",
	change.Copied:      "copy",
	change.Truncate:    "truncate",
	change.RangeDelete: "delete_range",
}

func (m *monitor) metricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// Describe implements prometheus.Collector. It describes nothing, because the set of metrics changes over time.
func (*monitor) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (m *monitor) Collect(to chan<- prometheus.Metric) {
	sendGauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		to <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}

	reading := m.Stream.Read()
	for _, s := range samplesOf(reading) {
		sendGauge(describe(s.prometheus, s.help), s.value)
	}
	if reading.Topics != nil {
		for name, node := range reading.Topics.Nodes {
			sendGauge(nodeLag, node.LagSeconds, name)
			sendGauge(nodeSilence, time.Since(node.Heard).Seconds(), name)
		}
	}

	if m.More != nil {
		m.More.Collect(to)
	}
	if lags := m.stepLags.Load(); lags != nil {
		for step, behind := range *lags {
			sendGauge(stepSeconds, behind.Seconds, step)
			sendGauge(stepBytes, float64(behind.Bytes), step)
		}
	}
	m.collectRows(to)
}

func (m *monitor) collectRows(to chan<- prometheus.Metric) {
	for kind, count := range m.Stream.Rows() {
		labels := []string{kind.Table.Schema, kind.Table.Name, opLabels[kind.Op]}
		metric, err := prometheus.NewConstMetric(rowsTotal, prometheus.CounterValue, float64(count), labels...)
		if err != nil {
			continue // the table's name is not valid UTF-8
		}
		to <- metric
	}
}

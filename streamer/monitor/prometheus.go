package monitor

import (
	"cmp"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
)

var (
	stepSeconds = prometheus.NewDesc(
		"waltrail_step_lag_seconds",
		"Age of the oldest batch or manifest that the step has not dealt with.",
		[]string{"step"},
		nil,
	)
	stepBytes = prometheus.NewDesc("waltrail_step_lag_bytes", "WAL that those cover.", []string{"step"}, nil)
	rowsTotal = prometheus.NewDesc(
		"waltrail_rows_total",
		"Rows in the batches that this process has committed.",
		[]string{"schema", "table", "op"},
		nil,
	)
)

var (
	nodeLag = prometheus.NewDesc(
		"waltrail_node_lag_seconds",
		"How old a Cassandra node's last mutation was when it was sent.",
		[]string{"node"},
		nil,
	)
	nodeSilence = prometheus.NewDesc("waltrail_node_silence_seconds", "Time since then.", []string{"node"}, nil)
)

var opLabels = map[change.Op]string{
	change.Insert:      "insert",
	change.Update:      "update",
	change.Delete:      "delete",
	change.Copied:      "copy",
	change.Truncate:    "truncate",
	change.RangeDelete: "delete_range",
}

func (m *monitor) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// Describe implements prometheus.Collector. It names nothing, since which figures are known varies.
func (*monitor) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (m *monitor) Collect(to chan<- prometheus.Metric) {
	reading := m.Stream.Read()
	for _, g := range m.gauges(reading) {
		to <- prometheus.MustNewConstMetric(prometheus.NewDesc("waltrail_"+g.prometheus, g.help, nil, nil), prometheus.GaugeValue, g.Value.Value)
	}
	for name, node := range cmp.Or(reading.Topics, &vitals.Topics{}).Nodes {
		to <- prometheus.MustNewConstMetric(nodeLag, prometheus.GaugeValue, node.LagSeconds, name)
		to <- prometheus.MustNewConstMetric(nodeSilence, prometheus.GaugeValue, time.Since(node.Heard).Seconds(), name)
	}
	if m.More != nil {
		m.More.Collect(to)
	}
	if steps := m.steps.Load(); steps != nil {
		for step, behind := range *steps {
			to <- prometheus.MustNewConstMetric(stepSeconds, prometheus.GaugeValue, behind.Seconds, step)
			to <- prometheus.MustNewConstMetric(stepBytes, prometheus.GaugeValue, float64(behind.Bytes), step)
		}
	}
	for kind, count := range m.Stream.Rows() {
		if metric, err := prometheus.NewConstMetric(
			rowsTotal,
			prometheus.CounterValue,
			float64(count),
			kind.Table.Schema,
			kind.Table.Name,
			opLabels[kind.Op],
		); err == nil {
			to <- metric
		}
	}
}

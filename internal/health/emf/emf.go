// Package emf writes CloudWatch metrics as log lines in the embedded metric format, which needs no permission and no
// request. The streamer's monitor and the Lambda functions pass their figures to Write, each as a Value.
package emf

import (
	"encoding/json"
	"io"
	"time"
)

const (
	namespace = "waltrail"
	dimension = "Archive"
)

// Unit is one of CloudWatch's units.
type Unit string

// The units in use.
const (
	Seconds Unit = "Seconds"
	Bytes   Unit = "Bytes"
	Count   Unit = "Count"
)

// Value is one figure.
type Value struct {
	Name  string
	Unit  Unit
	Value float64
	// Detail logs the figure without making it a metric, since each metric is billed. Logs Insights still finds it.
	Detail bool
}

// metadata tells CloudWatch which fields of a log line are metrics. The format prescribes the field names of these
// three types.
type metadata struct {
	Timestamp         int64
	CloudWatchMetrics []directive
}

type directive struct {
	Namespace  string
	Dimensions [][]string
	Metrics    []definition
}

type definition struct {
	Name string
	Unit Unit
}

// Write prints values as one line, with the archive's name as their dimension. It prints nothing if that is empty.
func Write(to io.Writer, archive string, values ...Value) error {
	if archive == "" {
		return nil
	}

	line := map[string]any{dimension: archive}
	metrics := []definition{}
	for _, v := range values {
		line[v.Name] = v.Value
		if !v.Detail {
			metrics = append(metrics, definition{Name: v.Name, Unit: v.Unit})
		}
	}
	line["_aws"] = metadata{
		Timestamp:         time.Now().UnixMilli(),
		CloudWatchMetrics: []directive{{Namespace: namespace, Dimensions: [][]string{{dimension}}, Metrics: metrics}},
	}
	return json.NewEncoder(to).Encode(line)
}

// Package emf writes CloudWatch metrics as log lines in the embedded metric format, which needs no permission and no request.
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

// Unit is one of CloudWatch's.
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
	// Detail keeps it out of the metrics, which are billed one by one. Logs Insights still finds it.
	Detail bool
}

// Write prints values as one line. It prints nothing for an archive with no name.
func Write(to io.Writer, archive string, values ...Value) error {
	if archive == "" {
		return nil
	}
	type definition struct {
		Name string
		Unit Unit
	}
	type directive struct {
		Namespace  string
		Dimensions [][]string
		Metrics    []definition
	}
	metrics := directive{namespace, [][]string{{dimension}}, []definition{}}
	line := map[string]any{dimension: archive}
	for _, v := range values {
		line[v.Name] = v.Value
		if !v.Detail {
			metrics.Metrics = append(metrics.Metrics, definition{v.Name, v.Unit})
		}
	}
	line["_aws"] = struct {
		Timestamp         int64
		CloudWatchMetrics []directive
	}{time.Now().UnixMilli(), []directive{metrics}}
	return json.NewEncoder(to).Encode(line)
}

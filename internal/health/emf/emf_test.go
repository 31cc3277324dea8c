package emf

import (
	"bytes"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestDetailsAreLoggedButAreNoMetrics(t *testing.T) {
	// The clock of synctest starts at 2000-01-01.
	synctest.Test(t, func(t *testing.T) {
		lag := Value{Name: "Lag", Unit: Seconds, Value: 1.5}
		rows := Value{Name: "Rows", Unit: Count, Value: 7, Detail: true}
		var line bytes.Buffer
		require.NoError(t, Write(&line, "", lag))
		require.Zero(t, line.Len())

		require.NoError(t, Write(&line, "shop", lag, rows))
		require.JSONEq(t, `{
			"Archive": "shop", "Lag": 1.5, "Rows": 7,
			"_aws": {"Timestamp": 946684800000, "CloudWatchMetrics": [
				{"Namespace": "waltrail", "Dimensions": [["Archive"]], "Metrics": [{"Name": "Lag", "Unit": "Seconds"}]}
			]}
		}`, line.String())
	})
}

package monitor

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/manifests/lag"
)

// get calls the monitor's handler directly, with no listener.
func get(m *monitor, path string) (status int, body string) {
	recorder := httptest.NewRecorder()
	m.routes().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, path, nil))
	return recorder.Code, recorder.Body.String()
}

func TestHealthToleratesAShortStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &monitor{Options: Options{Stream: vitals.New()}}
		requireHealth := func(wantStatus int, wantBody string) {
			t.Helper()
			status, body := get(m, "/healthz")
			require.Equal(t, wantStatus, status)
			require.Equal(t, wantBody, strings.TrimSpace(body))
		}

		requireHealth(http.StatusServiceUnavailable, "not streaming yet")
		m.Stream.Connected()
		m.Stream.Disconnected(errors.New("refused"))
		time.Sleep(time.Minute)
		requireHealth(http.StatusOK, "ok")
		time.Sleep(time.Second)
		requireHealth(http.StatusServiceUnavailable, "stalled for 1m1s: refused")
	})
}

func TestMetrics(t *testing.T) {
	users := change.Name{Schema: "public", Name: "users"}
	m := &monitor{Options: Options{Stream: vitals.New()}}
	m.Stream.Connected()
	m.Stream.Tables([]change.Name{users}, nil)
	m.Stream.CannotCapture("no permission")
	m.Stream.Probed(&vitals.Slot{RetainedBytes: 512})
	m.Stream.Consumed(vitals.Topics{Records: 9, Nodes: map[string]vitals.Node{"n1": {LagSeconds: 4}}})
	m.Stream.Committed(1, map[vitals.RowKind]int64{
		{Table: users, Op: change.Insert}:                     3,
		{Table: change.Name{Name: "\xff"}, Op: change.Insert}: 1,
	})
	m.stepLags.Store(&map[string]lag.Lag{"compact": {Seconds: 6}})

	status, body := get(m, "/metrics")
	require.Equal(t, http.StatusOK, status)
	for _, line := range []string{
		`waltrail_streaming 1`,
		`waltrail_stale_tables 2`,
		`waltrail_slot_held_bytes 512`,
		`waltrail_topic_records 9`,
		`waltrail_node_lag_seconds{node="n1"} 4`,
		`waltrail_step_lag_seconds{step="compact"} 6`,
		`waltrail_rows_total{op="insert",schema="public",table="users"} 3`,
	} {
		require.Contains(t, body, "\n"+line+"\n")
	}
	require.NotContains(t, body, "waltrail_slot_safe_bytes")
}

func TestSafeSecondsFollowTheRateOfTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		stream := vitals.New()
		growBy100ASecond := func(context.Context) (vitals.Slot, error) {
			return vitals.Slot{End: 100 * int64(time.Since(start).Seconds()), SafeBytes: new(int64(6000))}, nil
		}
		stop, err := Start(t.Context(), Options{Stream: stream, Slot: growBy100ASecond})
		require.NoError(t, err)
		defer stop()

		synctest.Wait()
		require.Nil(t, stream.Read().Slot.SafeSeconds)
		time.Sleep(probeEvery + time.Second)
		require.Equal(t, new(60.0), stream.Read().Slot.SafeSeconds)
	})
}

func TestCloudWatchGetsALineEachMinuteAndAtACleanStop(t *testing.T) {
	for _, test := range []struct {
		connects, fails bool
		lines           int
	}{
		{lines: 0},
		{connects: true, lines: 3},
		{connects: true, fails: true, lines: 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			stream := vitals.New()
			stop, err := Start(t.Context(), Options{Stream: stream, CloudWatch: "shop", Log: &log})
			require.NoError(t, err)
			if test.connects {
				stream.Connected()
			}
			if test.fails {
				stream.Disconnected(errors.New("refused"))
			}
			time.Sleep(150 * time.Second)
			stop()

			const onlyTheAlarmedMetric = `"Metrics":[{"Name":"StreamLagSeconds","Unit":"Seconds"}]`
			require.Equal(t, test.lines, strings.Count(log.String(), onlyTheAlarmedMetric), "%+v", test)
		})
	}
}

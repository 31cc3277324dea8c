package lambda

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/internal/health/emf"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/manifests/lag"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

// fakeFunction hands out one Handler, and counts how often it was asked to.
type fakeFunction struct {
	handler  Handler
	setupErr error
	setups   int
}

func (f *fakeFunction) AddFlags(*cli.App, *pflag.FlagSet) {}

func (f *fakeFunction) NewHandler(context.Context, *cli.App, store.Store) (Handler, error) {
	f.setups++
	return f.handler, f.setupErr
}

func TestTheHandlerIsMadeOnceTheArchiveExists(t *testing.T) {
	calls := 0
	function := &fakeFunction{handler: func(context.Context, []string) ([]emf.Value, error) {
		calls++
		return nil, nil
	}}
	s := &server{function: function, archive: storetest.NewMemory()}

	require.NoError(t, s.invoke(t.Context(), nil), "an invocation before the streamer's first write is no failure")
	require.Zero(t, function.setups)

	batchtest.New(t, s.archive)
	function.setupErr = errors.New("no key")
	require.ErrorIs(t, s.invoke(t.Context(), nil), function.setupErr)
	require.Zero(t, calls)

	function.setupErr = nil
	require.NoError(t, s.invoke(t.Context(), nil))
	require.NoError(t, s.invoke(t.Context(), nil))
	require.Equal(t, 2, function.setups, "one that failed, and one that is kept")
	require.Equal(t, 2, calls)
}

func TestAnUnreachableStoreIsNotAMissingArchive(t *testing.T) {
	s := &server{archive: &storetest.Faulty{Store: storetest.NewMemory(), At: 1, Fault: storetest.Refused}}
	require.ErrorIs(t, s.invoke(t.Context(), nil), storetest.ErrInjected)
}

func TestTheHandlerEndsBeforeLambdaWouldKillIt(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{
		30 * time.Second: 27 * time.Second,
		15 * time.Minute: 15*time.Minute - 10*time.Second,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &server{handler: func(ctx context.Context, _ []string) ([]emf.Value, error) {
				<-ctx.Done()
				return nil, nil
			}}
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()

			start := time.Now()
			require.NoError(t, s.invoke(ctx, nil))
			require.Equal(t, want, time.Since(start))
		})
	}
}

func TestMetricsArePublishedDespiteAFailure(t *testing.T) {
	failure := errors.New("the sink is down")
	var log bytes.Buffer
	s := &server{metricsLog: &log, cloudWatchName: "shop"}
	s.handler = func(context.Context, []string) ([]emf.Value, error) {
		return LagMetrics("Forward", lag.Lag{Seconds: 42, Bytes: 1000}), failure
	}

	require.ErrorIs(t, s.invoke(t.Context(), nil), failure)
	var published struct{ ForwardLagSeconds, ForwardLagBytes float64 }
	require.NoError(t, json.Unmarshal(log.Bytes(), &published))
	require.Equal(t, 42.0, published.ForwardLagSeconds)
	require.Equal(t, 1000.0, published.ForwardLagBytes)
}

func TestMessageBodies(t *testing.T) {
	for event, want := range map[string][]string{
		`{"Records": [{"body": "one"}, {"body": "two"}]}`: {"one", "two"},
		`{"key1": "value1"}`:                              nil,
		`"text"`:                                          nil,
		``:                                                nil,
	} {
		require.Equal(t, want, messageBodies([]byte(event)), event)
	}
}

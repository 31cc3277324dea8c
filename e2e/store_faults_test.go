//go:build integration

package e2e

import (
	"fmt"
	"log/slog"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/postgres"
)

var quiet = slog.New(slog.DiscardHandler)

// eachFault repeats a job with each fault at each of its requests in turn. The job starts afresh in a directory, and wraps it.
func eachFault(t *testing.T, job func(t *testing.T, faulty *storetest.Faulty)) {
	t.Parallel()
	for _, fault := range storetest.Faults {
		t.Run(string(fault), func(t *testing.T) {
			t.Parallel()
			for at := 1; ; at++ {
				faulty := &storetest.Faulty{At: at, Fault: fault}
				if !t.Run(fmt.Sprint(at), func(t *testing.T) { job(t, faulty) }) {
					return
				}
				if faulty.Requests() < at {
					equal(t, "the job made requests", at > 5, true)
					return
				}
			}
		})
	}
}

func TestStreamerSurvivesAFaultAtEachRequest(t *testing.T) {
	server := testenv.StartPostgres(t)
	eachFault(t, func(t *testing.T, faulty *storetest.Faulty) {
		s := siteFor(t, server.NewDatabase(t))
		s.sql("CREATE TABLE tick (n int); INSERT INTO tick SELECT generate_series(1, 100)")
		faulty.Store = s.store()
		source, err := postgres.New(
			postgres.Options{SourceOptions: streamer.SourceOptions{URL: s.db.URL(), Logger: quiet, CopyWorkers: 1}},
		)
		require.NoError(t, err)
		defer source.Close()
		catchUp := func() {
			options := streamer.Options{Once: true, BatchSize: 4 << 10, Logger: quiet}
			// A fault before the first connection ends the run, which a supervisor then starts again.
			if err := streamer.Run(t.Context(), source, faulty, options); err != nil {
				t.Log("the first run:", err)
				require.NoError(t, streamer.Run(t.Context(), source, faulty, options))
			}
		}
		catchUp()
		s.sql("INSERT INTO tick SELECT generate_series(101, 300); INSERT INTO tick VALUES (301)")
		catchUp()
		equal(
			t,
			"seq and rows",
			s.duck(`SELECT max(seq) = count(*), count(DISTINCT seq) = count(*), count(*) FILTER (op = 'g'), count(after['n']), sum(after['n']::int)
			FROM raw`),
			"true|true|0|301|45451",
		)
		require.NoError(t, source.Teardown(t.Context()))
		require.NoError(t, os.RemoveAll(s.archive))
	})
}

package streamer_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/streamertest"
)

var quiet = streamer.Options{Logger: streamertest.Logger}

func TestWhichFailuresRunRetries(t *testing.T) {
	errBroken := errors.New("the connection broke")
	errPermanent := problem.Newf("correct the row", "a value is not UTF-8")
	tests := map[string]struct {
		// The first session fails, after it has opened the log if it connects. The second succeeds.
		connects      bool
		failure, want error
	}{
		"before the first connection": {failure: errBroken, want: errBroken},
		"after it":                    {connects: true, failure: errBroken},
		"a permanent one":             {connects: true, failure: errPermanent, want: errPermanent},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			streamertest.WithFakeClock(t, func(t *testing.T) {
				sessions := 0
				stream := func(ctx context.Context, archive streamer.Archive) error {
					sessions++
					if test.connects {
						_, err := archive.Open(ctx)
						require.NoError(t, err)
					}
					if sessions == 1 {
						return test.failure
					}
					return nil
				}
				err := streamer.Run(t.Context(), streamertest.Source{StreamFunc: stream}, storetest.NewMemory(), quiet)
				require.ErrorIs(t, err, test.want)
				require.Equal(t, test.want == nil, sessions == 2)
			})
		})
	}
}

func TestAnArchiveMovesOnlyForwardToADatabaseOfItsName(t *testing.T) {
	s := storetest.NewMemory()
	streamFrom := func(id, name string) error {
		source := streamertest.Source{Identity: change.Identity{Kind: "postgres", ID: id, Name: name}}
		source.StreamFunc = func(ctx context.Context, archive streamer.Archive) error {
			log, err := archive.Open(ctx)
			require.NoError(t, err)
			if log.Moved() {
				log.Append(&change.Change{Op: change.Gap, Details: change.Marker{What: "gap"}.Details()})
			}
			return log.Flush(log.Position())
		}
		return streamer.Run(t.Context(), source, s, quiet)
	}

	require.NoError(t, streamFrom("old", "shop"))
	require.NoError(t, streamFrom("old", "renamed"))
	require.ErrorContains(t, streamFrom("new", "crm"), "belongs to another database")
	require.NoError(t, streamFrom("new", "shop"))
	require.ErrorContains(t, streamFrom("old", "shop"), "has moved on")

	batches := streamertest.Batches(t, s)
	require.Len(t, batches, 3)
	require.EqualValues(t, 2, batches[2].Epoch)
	require.Equal(t, []string{"old"}, batches[2].Former)
}

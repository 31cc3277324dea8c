// Command lambda-forward is forward as a Lambda function.
package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/forwardcmd"
	"github.com/waltrail/waltrail/cli/lambda"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/health/emf"
	"github.com/waltrail/waltrail/internal/store"
)

func main() {
	var flags forwardcmd.Flags
	os.Exit(lambda.Main(lambda.Function{
		Flags: func(_ *cli.App, set *pflag.FlagSet) { flags.Add(set) },
		New: func(_ context.Context, a *cli.App, archive store.Store) (lambda.Step, error) {
			sinks, err := flags.Sinks(a)
			return func(ctx context.Context, _ []string) ([]emf.Value, error) {
				_, failed := forwardcmd.Each(ctx, archive, sinks, (*forward.Forwarder).Run)
				// The figures matter most when a sink is down.
				var worst checkpoint.Sink
				for _, sink := range sinks {
					s, err := checkpoint.Measure(ctx, archive, sink.Name)
					if err != nil {
						return nil, errors.Join(failed, err)
					}
					worst.Seconds = max(worst.Seconds, s.Seconds)
					worst.Bytes = max(worst.Bytes, s.Bytes)
					worst.DeadLetters += s.DeadLetters
				}
				return append(
					lambda.Lag("Forward", worst.Lag),
					emf.Value{Name: "RejectedEvents", Unit: emf.Count, Value: float64(worst.DeadLetters)},
				), failed
			}, err
		},
	}))
}

// Command lambda-forward runs forward as a Lambda function.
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
	os.Exit(lambda.Main(new(function)))
}

// function implements lambda.Function.
type function struct {
	flags forwardcmd.Flags
}

func (f *function) AddFlags(_ *cli.App, flags *pflag.FlagSet) {
	f.flags.Add(flags)
}

func (f *function) NewHandler(_ context.Context, a *cli.App, archive store.Store) (lambda.Handler, error) {
	sinks, err := f.flags.Sinks(a)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, _ []string) ([]emf.Value, error) {
		_, forwardErr := forwardcmd.Each(ctx, archive, sinks, (*forward.Forwarder).Run)

		// The metrics are reported even after a failure, since they matter most when a sink is down.
		// They are the worst lag of any sink, and the dead letters of all.
		var overall checkpoint.SinkStatus
		for _, sink := range sinks {
			measured, err := checkpoint.Measure(ctx, archive, sink.Name)
			if err != nil {
				return nil, errors.Join(forwardErr, err)
			}
			overall.Seconds = max(overall.Seconds, measured.Seconds)
			overall.Bytes = max(overall.Bytes, measured.Bytes)
			overall.DeadLetters += measured.DeadLetters
		}
		rejected := emf.Value{Name: "RejectedEvents", Unit: emf.Count, Value: float64(overall.DeadLetters)}
		return append(lambda.LagMetrics("Forward", overall.Lag), rejected), forwardErr
	}, nil
}

// Command lambda-compact runs compact as a Lambda function.
package main

import (
	"context"
	"os"

	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/compactcmd"
	"github.com/waltrail/waltrail/cli/lambda"
	"github.com/waltrail/waltrail/internal/health/emf"
	"github.com/waltrail/waltrail/internal/store"
)

func main() {
	os.Exit(lambda.Main(new(function)))
}

// function implements lambda.Function.
type function struct {
	flags compactcmd.Flags
}

func (f *function) AddFlags(a *cli.App, flags *pflag.FlagSet) {
	f.flags.Add(flags)
	a.AddLock(flags)
	a.AddTierKeys(flags)
}

func (f *function) NewHandler(_ context.Context, a *cli.App, archive store.Store) (lambda.Handler, error) {
	compactor, err := compactcmd.New(a, archive, f.flags)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, _ []string) ([]emf.Value, error) {
		result, err := compactor.Run(ctx)
		if err != nil {
			return nil, err
		}
		changes := emf.Value{Name: "Changes", Unit: emf.Count, Value: float64(result.Changes), Detail: true}
		return append(lambda.LagMetrics("Compact", result.Lag), changes), nil
	}, nil
}

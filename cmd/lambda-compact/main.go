// Command lambda-compact is compact as a Lambda function.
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
	var flags compactcmd.Flags
	os.Exit(lambda.Main(lambda.Function{
		Flags: func(a *cli.App, set *pflag.FlagSet) {
			flags.Add(set)
			a.AddLock(set)
			a.AddTierKeys(set)
		},
		New: func(_ context.Context, a *cli.App, archive store.Store) (lambda.Step, error) {
			compactor, err := compactcmd.New(a, archive, flags)
			return func(ctx context.Context, _ []string) ([]emf.Value, error) {
				result, err := compactor.Run(ctx)
				if err != nil {
					return nil, err
				}
				return append(
					lambda.Lag("Compact", result.Lag),
					emf.Value{Name: "Changes", Unit: emf.Count, Value: float64(result.Changes), Detail: true},
				), nil
			}, err
		},
	}))
}

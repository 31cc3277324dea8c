// Command lambda-audit is audit as a Lambda function.
package main

import (
	"context"
	"os"

	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/auditcmd"
	"github.com/waltrail/waltrail/cli/lambda"
	"github.com/waltrail/waltrail/internal/health/emf"
	"github.com/waltrail/waltrail/internal/store"
)

func main() {
	var flags auditcmd.Flags
	os.Exit(lambda.Main(lambda.Function{
		Flags: func(a *cli.App, set *pflag.FlagSet) {
			flags.Add(set)
			a.AddLock(set)
		},
		New: func(ctx context.Context, a *cli.App, archive store.Store) (lambda.Step, error) {
			auditor, err := auditcmd.New(ctx, a, archive, flags)
			return func(ctx context.Context, _ []string) ([]emf.Value, error) {
				result, err := auditor.Run(ctx)
				if err != nil {
					return nil, err
				}
				return append(
					lambda.Lag("Audit", result.Lag),
					emf.Value{Name: "Seals", Unit: emf.Count, Value: float64(result.Sealed), Detail: true},
				), nil
			}, err
		},
	}))
}

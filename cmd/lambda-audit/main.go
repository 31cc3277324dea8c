// Command lambda-audit runs audit as a Lambda function.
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
	os.Exit(lambda.Main(new(function)))
}

// function implements lambda.Function.
type function struct {
	flags auditcmd.Flags
}

func (f *function) AddFlags(a *cli.App, flags *pflag.FlagSet) {
	f.flags.Add(flags)
	a.AddLock(flags)
}

func (f *function) NewHandler(ctx context.Context, a *cli.App, archive store.Store) (lambda.Handler, error) {
	auditor, err := auditcmd.New(ctx, a, archive, f.flags)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, _ []string) ([]emf.Value, error) {
		result, err := auditor.Run(ctx)
		if err != nil {
			return nil, err
		}
		seals := emf.Value{Name: "Seals", Unit: emf.Count, Value: float64(result.Sealed), Detail: true}
		return append(lambda.LagMetrics("Audit", result.Lag), seals), nil
	}, nil
}

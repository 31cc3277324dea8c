// Command lambda-load is load as a Lambda function.
package main

import (
	"context"
	"os"

	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/lambda"
	"github.com/waltrail/waltrail/cli/lambda/fanout"
	"github.com/waltrail/waltrail/cli/loadcmd"
	"github.com/waltrail/waltrail/internal/store"
)

func main() {
	var flags loadcmd.Flags
	var queue string
	os.Exit(lambda.Main(lambda.Function{
		Flags: func(a *cli.App, set *pflag.FlagSet) {
			flags.Add(set)
			a.AddTierKeys(set)
			set.StringVar(
				&queue,
				"table-queue",
				"",
				"the `URL` of the FIFO queue that wakes this function for each table",
			)
		},
		New: func(ctx context.Context, a *cli.App, archive store.Store) (lambda.Step, error) {
			if err := cli.Required("table-queue", queue, "URL"); err != nil {
				return nil, err
			}
			loader, err := loadcmd.New(a, archive, &flags)
			if err != nil {
				return nil, err
			}
			step, err := fanout.New(ctx, loader, queue)
			return step.Run, err
		},
	}))
}

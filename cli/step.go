package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/store"
)

// TimeLimit is the value of --time-limit, for a function that can stop before it has caught up. Zero means no limit.
type TimeLimit config.Duration

// Add defines the flag.
func (l *TimeLimit) Add(flags *pflag.FlagSet) {
	flags.Var((*config.Duration)(l), "time-limit",
		"commit what is done and stop before this much time has passed (default no limit)")
}

// Apply returns a context that ends with the limit, if there is one.
func (l TimeLimit) Apply(ctx context.Context) (context.Context, context.CancelFunc) {
	if l == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Duration(l))
}

// StepCommand makes command run one function, such as compact, on the archive and print its result.
// It adds --time-limit, and returns command.
func StepCommand[Result fmt.Stringer](
	a *App,
	command *cobra.Command,
	job func(context.Context, store.Store) (Result, error),
) *cobra.Command {
	var limit TimeLimit
	limit.Add(command.Flags())
	command.Args = cobra.NoArgs
	command.RunE = func(*cobra.Command, []string) error {
		ctx, cancel := limit.Apply(command.Context())
		defer cancel()
		archive, err := a.OpenArchive(ctx)
		if err != nil {
			return err
		}
		result, err := job(ctx, archive)
		// Being stopped is no failure: what was committed stays, and the next run goes on from there.
		if err != nil && ctx.Err() == nil {
			return err
		}
		return PrintResult(a, result)
	}
	return command
}

// AddCloudWatch defines the flag that turns CloudWatch metrics on.
func AddCloudWatch(flags *pflag.FlagSet, name *string) {
	flags.StringVar(name, "cloudwatch", "",
		"print metrics in CloudWatch's embedded format, with this `name` for the archive")
}

// StoppedEarly returns the words that end a function's result if it has not caught up, and otherwise "".
func StoppedEarly(caughtUp bool) string {
	if caughtUp {
		return ""
	}
	return "; stopped early, run it again"
}

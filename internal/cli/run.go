package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/run"
	"github.com/waltrail/waltrail/internal/store"
)

func (a *app) runCommand() *cobra.Command {
	var (
		streaming  streamFlags
		compacting compactFlags
		auditing   auditFlags
		loading    loadFlags
		interval   = time.Minute
	)
	command := &cobra.Command{
		Use:   "run",
		Short: "Archive a database: set up what is missing, then stream, compact, audit and load",
		Example: `  waltrail run --source postgres://user@localhost/shop --archive ./archive
  waltrail run --source postgres://user@db/shop --archive s3://bucket/shop --once`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if interval < time.Millisecond {
				return usagef("give at least 1ms", "--compact-interval %s is too short", interval)
			}
			return a.withStreamer(command.Context(), &streaming, func(archive store.Store, stream func(context.Context) error) error {
				compactor, err := a.newCompactor(archive, compacting)
				if err != nil {
					return err
				}
				auditor, err := a.newAuditor(command.Context(), archive, auditing)
				if err != nil {
					return err
				}
				// A run that catches up leaves no table waiting for its interval.
				loading.now = streaming.options.Once
				loader, err := a.newLoader(archive, &loading)
				if err != nil {
					return err
				}
				load := step("load", loader.Round)
				load.Finish = step("load", loader.Run).Run
				return run.Run(command.Context(), run.Options{
					Stream: stream, Steps: []run.Step{step("compact", compactor.Run), step("audit", auditor.Run), load},
					Interval: interval, Once: streaming.options.Once, Logger: a.logger,
				})
			})
		},
	}
	streaming.add(command.Flags())
	compacting.add(command.Flags())
	auditing.add(command.Flags())
	loading.add(command.Flags())
	command.Flags().Var((*config.Duration)(&interval), "compact-interval", "the pause between rounds of the steps after stream")
	return command
}

func step[Result any](name string, job func(context.Context) (Result, error)) run.Step {
	return run.Step{Name: name, Run: func(ctx context.Context) error {
		_, err := job(ctx)
		return err
	}}
}

// stepCommand completes a command that runs one step until it has caught up.
func stepCommand[Result fmt.Stringer](a *app, command *cobra.Command, job func(context.Context, store.Store) (Result, error)) *cobra.Command {
	var limit time.Duration
	command.Flags().Var((*config.Duration)(&limit), "time-limit", "commit what is done and stop before this much time has passed (default no limit)")
	command.Args = cobra.NoArgs
	command.RunE = func(*cobra.Command, []string) error {
		ctx := command.Context()
		if limit > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, limit)
			defer cancel()
		}
		archive, err := a.openArchive(ctx)
		if err != nil {
			return err
		}
		result, err := job(ctx, archive)
		// What was committed before a stop stays, and the next run goes on from there.
		if err != nil && ctx.Err() == nil {
			return err
		}
		return printResult(a, result)
	}
	return command
}

func progress(caughtUp bool) string {
	if caughtUp {
		return ""
	}
	return "; stopped early, run it again"
}

package commands

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/auditcmd"
	"github.com/waltrail/waltrail/cli/compactcmd"
	"github.com/waltrail/waltrail/cli/forwardcmd"
	"github.com/waltrail/waltrail/cli/loadcmd"
	"github.com/waltrail/waltrail/cli/run"
	"github.com/waltrail/waltrail/cli/streamcmd"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests/lag"
)

func runCommand(a *cli.App) *cobra.Command {
	var (
		streaming  streamcmd.Flags
		compacting compactcmd.Flags
		auditing   auditcmd.Flags
		loading    loadcmd.Flags
		forwarding forwardcmd.Flags
		interval   = time.Minute
	)
	command := &cobra.Command{
		Use:   "run",
		Short: "Archive a database: set up what is missing, then stream, compact, audit, load and forward",
		Example: `  waltrail run --source postgres://user@localhost/shop --archive ./archive
  waltrail run --source postgres://user@db/shop --archive s3://bucket/shop --once`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if interval < time.Millisecond {
				return cli.Usagef("give at least 1ms", "--compact-interval %s is too short", interval)
			}
			sinks, err := forwarding.Sinks(a)
			if err != nil {
				return err
			}
			return streamcmd.WithStreamer(
				command.Context(),
				a,
				&streaming,
				func(archive store.Store, stream func(context.Context) error) error {
					compactor, err := compactcmd.New(a, archive, compacting)
					if err != nil {
						return err
					}
					auditor, err := auditcmd.New(command.Context(), a, archive, auditing)
					if err != nil {
						return err
					}
					// A run that catches up leaves no table waiting for its interval.
					loading.Now = streaming.Stream.Once
					loader, err := loadcmd.New(a, archive, &loading)
					if err != nil {
						return err
					}
					steps := lag.NewSteps(archive)
					streaming.Monitor.Steps = steps.Read
					streaming.Monitor.StepsEvery = max(interval, time.Second)
					streaming.Monitor.More = forwardcmd.Metrics(archive, sinks)
					load := run.Step{Name: "load", Run: func(ctx context.Context) error {
						result, err := loader.Round(ctx)
						if err == nil && result.CaughtUp {
							steps.Loaded(result.Manifest)
						}
						return err
					}}
					load.Finish = step("load", loader.Run).Run
					poll := min(max(streaming.Stream.FlushInterval/5, 10*time.Millisecond), 500*time.Millisecond)
					forwarder := run.Step{Name: "forward", Run: func(ctx context.Context) error {
						_, err := forwardcmd.Each(
							ctx,
							archive,
							sinks,
							func(f *forward.Forwarder, ctx context.Context) (forward.Result, error) {
								return f.Follow(ctx, poll, true)
							},
						)
						return err
					}, Finish: func(ctx context.Context) error {
						_, err := forwardcmd.Each(ctx, archive, sinks, (*forward.Forwarder).Run)
						return err
					}}
					return run.Run(command.Context(), run.Options{
						Stream:   stream,
						Forward:  forwarder,
						First:    step("compact", compactor.Run),
						Others:   []run.Step{step("audit", auditor.Run), load},
						Interval: interval,
						Once:     streaming.Stream.Once,
						Logger:   a.Logger,
					})
				},
			)
		},
	}
	streaming.Add(command.Flags())
	compacting.Add(command.Flags())
	auditing.Add(command.Flags())
	loading.Add(command.Flags())
	forwarding.Add(command.Flags())
	a.AddLock(command.Flags())
	a.AddTierKeys(command.Flags())
	command.Flags().
		Var((*config.Duration)(&interval), "compact-interval", "the pause between rounds of the steps after stream")
	return command
}

func step[Result any](name string, job func(context.Context) (Result, error)) run.Step {
	return run.Step{Name: name, Run: func(ctx context.Context) error {
		_, err := job(ctx)
		return err
	}}
}

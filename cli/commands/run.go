package commands

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/auditcmd"
	"github.com/waltrail/waltrail/cli/compactcmd"
	"github.com/waltrail/waltrail/cli/forwardcmd"
	"github.com/waltrail/waltrail/cli/loadcmd"
	"github.com/waltrail/waltrail/cli/loss"
	"github.com/waltrail/waltrail/cli/run"
	"github.com/waltrail/waltrail/cli/streamcmd"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/functions/load"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/health/memory"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests/lag"
	"github.com/waltrail/waltrail/streamer"
)

// stepsInOneProcess is how many steps may each hold a large value at once: stream, audit, load and forward.
const stepsInOneProcess = 4

// runFlags are the flags of the streamer and of all four functions.
type runFlags struct {
	streaming  streamcmd.Flags
	compacting compactcmd.Flags
	auditing   auditcmd.Flags
	loading    loadcmd.Flags
	forwarding forwardcmd.Flags
	interval   time.Duration
}

func runCommand(a *cli.App) *cobra.Command {
	f := &runFlags{streaming: streamcmd.Flags{SourceFlags: newSourceFlags()}, interval: time.Minute}
	command := &cobra.Command{
		Use:   "run",
		Short: "Archive a database: set up what is missing, then stream, compact, audit, load and forward",
		Example: `  waltrail run --source postgres://user@localhost/shop --archive ./archive
  waltrail run --source postgres://user@db/shop --archive s3://bucket/shop --once`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return f.run(command.Context(), a) },
	}
	flags := command.Flags()
	f.streaming.Add(flags)
	f.compacting.Add(flags)
	f.auditing.Add(flags)
	f.loading.Add(flags)
	f.forwarding.Add(flags)
	a.AddLock(flags)
	a.AddTierKeys(flags)
	flags.Var((*config.Duration)(&f.interval), "compact-interval", "the pause between rounds of the steps after stream")
	return command
}

func (f *runFlags) run(ctx context.Context, a *cli.App) error {
	if f.interval < time.Millisecond {
		return cli.Usagef("give at least 1ms", "--compact-interval %s is too short", f.interval)
	}
	sinks, err := f.forwarding.Sinks(a)
	if err != nil {
		return err
	}

	streamerShare := memory.Budget() / stepsInOneProcess
	f.streaming.MaxValueSize = cmp.Or(f.streaming.MaxValueSize, streamer.DefaultMaxValueSize(streamerShare))

	runAll := func(archive store.Store, stream func(context.Context) error) error {
		if err := loss.CheckEnd(ctx, archive); err != nil {
			return err
		}
		options, err := f.jobs(ctx, a, archive, sinks)
		if err != nil {
			return err
		}
		options.Stream = stream
		return run.Run(ctx, options)
	}
	return streamcmd.WithStreamer(ctx, a, &f.streaming, runAll)
}

// jobs makes the four functions, and adds their lag to what the streamer's monitor reports.
func (f *runFlags) jobs(
	ctx context.Context,
	a *cli.App,
	archive store.Store,
	sinks []forwardcmd.Sink,
) (run.Options, error) {
	once := f.streaming.Stream.Once
	compactor, err := compactcmd.New(a, archive, f.compacting)
	if err != nil {
		return run.Options{}, err
	}
	auditor, err := auditcmd.New(ctx, a, archive, f.auditing)
	if err != nil {
		return run.Options{}, err
	}
	// A run that only catches up leaves no table waiting for its load interval.
	f.loading.Now = once
	loader, err := loadcmd.New(a, archive, &f.loading)
	if err != nil {
		return run.Options{}, err
	}

	lags := lag.NewMeter(archive)
	f.streaming.Monitor.Steps = lags.Read
	f.streaming.Monitor.StepsEvery = max(f.interval, time.Second)
	f.streaming.Monitor.More = forwardcmd.Metrics(archive, sinks)

	return run.Options{
		Forward: forwardJob(archive, sinks, f.streaming.Stream.FlushInterval),
		First:   run.Job{Name: "compact", Run: withoutResult(compactor.Run)},
		Others: []run.Job{
			{Name: "audit", Run: withoutResult(auditor.Run)},
			loadJob(loader, lags),
		},
		Interval: f.interval,
		Once:     once,
		Logger:   a.Logger,
	}, nil
}

// loadJob loads for one round at a time, and tells lags whenever the warehouse has caught up.
func loadJob(loader *load.Loader, lags *lag.Meter) run.Job {
	round := func(ctx context.Context) error {
		result, err := loader.RunOneStep(ctx)
		if err == nil && result.CaughtUp {
			lags.Loaded(result.Manifest)
		}
		return err
	}
	return run.Job{Name: "load", Run: round, Finish: withoutResult(loader.Run)}
}

// forwardJob follows the archive for every sink. It looks for new batches several times in each flush interval.
func forwardJob(archive store.Store, sinks []forwardcmd.Sink, flushInterval time.Duration) run.Job {
	poll := min(max(flushInterval/5, 10*time.Millisecond), 500*time.Millisecond)
	follow := func(forwarder *forward.Forwarder, ctx context.Context) (forward.Result, error) {
		return forwarder.Follow(ctx, poll, true)
	}
	return run.Job{
		Name: "forward",
		Run: func(ctx context.Context) error {
			_, err := forwardcmd.Each(ctx, archive, sinks, follow)
			return err
		},
		Finish: func(ctx context.Context) error {
			_, err := forwardcmd.Each(ctx, archive, sinks, (*forward.Forwarder).Run)
			return err
		},
	}
}

// withoutResult adapts a function to a caller that only needs its error.
func withoutResult[Result any](function func(context.Context) (Result, error)) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := function(ctx)
		return err
	}
}

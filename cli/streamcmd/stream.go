// Package streamcmd has the commands that work on the source: stream, init, teardown and health.
// They make up the container's program. cli/commands lists them too, and opens the source for its own commands
// through SourceFlags.
package streamcmd

import (
	"context"
	"os"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/monitor"
	"github.com/waltrail/waltrail/streamer/postgres"
)

// Flags are those of a command that streams.
type Flags struct {
	SourceFlags
	Stream  streamer.Options
	Monitor monitor.Options
	onGap   string
}

// Add defines the flags.
func (f *Flags) Add(flags *pflag.FlagSet) {
	f.AddCapture(flags)
	f.Stream.FlushInterval = streamer.DefaultFlushInterval
	f.Stream.BatchSize = streamer.DefaultBatchSize
	flags.BoolVar(&f.Stream.Once, "once", false, "catch up to now, then exit")
	flags.Var((*config.Duration)(&f.Stream.FlushInterval), "flush-interval",
		"the longest that a change waits for its batch")
	flags.Var((*config.Size)(&f.Stream.BatchSize), "batch-size", "the size of a full batch, before compression")
	flags.StringVar(&f.Monitor.Listen, "listen", "",
		"serve /metrics and /healthz at this `address`, such as 127.0.0.1:9477")
	cli.AddCloudWatch(flags, &f.Monitor.CloudWatch)
	flags.IntVar(&f.CopyWorkers, "copy-workers", streamer.DefaultCopyWorkers, "connections that copy existing rows")
	flags.Var((*config.Size)(&f.CopyRate), "copy-rate",
		"the most bytes a second that copies read, such as 20MB (default no limit)")
	f.SnapshotAge = postgres.DefaultSnapshotAge
	flags.Var((*config.Duration)(&f.SnapshotAge), "copy-snapshot-age",
		"how long a copy keeps one snapshot, which holds vacuum back")
	f.onGap = "copy"
	flags.Var(config.OneOf(&f.onGap, "copy", "stop"), "on-gap",
		"when changes were lost: copy (record the gap and copy every table again) or stop")
}

// check refuses values that are out of range.
func (f *Flags) check() error {
	switch {
	case f.Stream.FlushInterval < time.Millisecond || f.Stream.FlushInterval > time.Hour:
		return cli.Usagef("give one from 1ms to 1h", "--flush-interval %s is out of range", f.Stream.FlushInterval)
	case f.Stream.BatchSize < 1<<10 || f.Stream.BatchSize > 128<<20:
		return cli.Usagef("give one from 1KiB to 128MiB", "--batch-size %d is out of range", f.Stream.BatchSize)
	case f.CopyWorkers < 1 || f.CopyWorkers > 64:
		return cli.Usagef("give a number from 1 to 64", "--copy-workers %d is out of range", f.CopyWorkers)
	case f.SnapshotAge < 100*time.Millisecond:
		return cli.Usagef("give at least 100ms, such as 15m", "--copy-snapshot-age %s is too short", f.SnapshotAge)
	}
	return nil
}

// slotSource is a source that has a replication slot, whose state the monitor reports.
type slotSource interface {
	Slot(ctx context.Context) (vitals.Slot, error)
}

// WithStreamer opens the source and the archive, and calls action with the archive and a function that streams into it.
// That function also serves the metrics for as long as it runs.
func WithStreamer(
	ctx context.Context,
	a *cli.App,
	f *Flags,
	action func(archive store.Store, stream func(context.Context) error) error,
) error {
	if err := f.check(); err != nil {
		return err
	}

	a.EndProgress()
	f.Stream.Logger = a.Logger
	f.Stream.Vitals = vitals.New()
	f.StopAtGap = f.onGap == "stop"
	f.PollInterval = min(max(f.Stream.FlushInterval, 100*time.Millisecond), postgres.DefaultPollInterval)

	return f.With(ctx, a, func(source Source) error {
		archive, err := a.OpenStore(ctx)
		if err != nil {
			return err
		}
		f.Monitor.Stream = f.Stream.Vitals
		f.Monitor.Log = os.Stdout
		if source, hasSlot := source.(slotSource); hasSlot {
			f.Monitor.Slot = source.Slot
		}
		if source, isPostgres := source.(*postgres.Source); isPostgres {
			defer source.WarnOfSlotLeft(ctx)
		}
		return action(archive, func(ctx context.Context) error {
			stop, err := monitor.Start(ctx, f.Monitor)
			if err != nil {
				return err
			}
			defer stop()
			return streamer.Run(ctx, source, archive, f.Stream)
		})
	})
}

// All returns the commands. others is nil for a program that reads only PostgreSQL.
func All(a *cli.App, others Openers) []*cobra.Command {
	return []*cobra.Command{
		streamCommand(a, others),
		initCommand(a, others),
		teardownCommand(a, others),
		healthCommand(),
	}
}

func streamCommand(a *cli.App, others Openers) *cobra.Command {
	var flags Flags
	flags.OtherSources = others
	command := &cobra.Command{
		Use:   "stream",
		Short: "Set up what is missing, and write the database's changes as batches",
		Example: `  waltrail stream --source postgres://user@localhost/shop --archive s3://bucket/shop
  waltrail stream --config waltrail.yaml --exclude 'public.tmp_*' --once`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			// The heap is mostly buffers that are reused, so collecting early costs little and keeps a container small.
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(25)
			}
			ctx := command.Context()
			return WithStreamer(ctx, a, &flags, func(_ store.Store, stream func(context.Context) error) error {
				return stream(ctx)
			})
		},
	}
	flags.Add(command.Flags())
	return command
}

package cli

import (
	"context"
	"os"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/postgres"
)

type streamFlags struct {
	sourceFlags
	options streamer.Options
}

func (f *streamFlags) add(flags *pflag.FlagSet) {
	f.addCapture(flags)
	f.options.FlushInterval, f.options.BatchSize = streamer.DefaultFlushInterval, streamer.DefaultBatchSize
	flags.BoolVar(&f.options.Once, "once", false, "catch up to now, then exit")
	flags.Var((*config.Duration)(&f.options.FlushInterval), "flush-interval", "the longest that a change waits for its batch")
	flags.Var((*config.Size)(&f.options.BatchSize), "batch-size", "the size of a full batch, before compression")
	flags.IntVar(&f.CopyWorkers, "copy-workers", postgres.DefaultCopyWorkers, "connections that copy existing rows")
	flags.Var((*config.Size)(&f.CopyRate), "copy-rate", "the most bytes a second that copies read, such as 20MB (default no limit)")
}

func (f *streamFlags) check() error {
	switch {
	case f.options.FlushInterval < time.Millisecond || f.options.FlushInterval > time.Hour:
		return usagef("give one from 1ms to 1h", "--flush-interval %s is out of range", f.options.FlushInterval)
	case f.options.BatchSize < 1<<10 || f.options.BatchSize > 128<<20:
		return usagef("give one from 1KiB to 128MiB", "--batch-size %d is out of range", f.options.BatchSize)
	case f.CopyWorkers < 1 || f.CopyWorkers > 64:
		return usagef("give a number from 1 to 64", "--copy-workers %d is out of range", f.CopyWorkers)
	case f.CopyRate != 0 && f.CopyRate < 1000:
		return usagef("give at least 1KB, with its unit, or 0 for no limit", "--copy-rate %d bytes a second is too low", f.CopyRate)
	}
	return nil
}

// withStreamer passes an action the archive, and a function that streams into it.
func (a *app) withStreamer(ctx context.Context, f *streamFlags, action func(store.Store, func(context.Context) error) error) error {
	if err := f.check(); err != nil {
		return err
	}
	f.options.Logger = a.logger
	f.PollInterval = min(max(f.options.FlushInterval, 100*time.Millisecond), postgres.DefaultPollInterval)
	return a.withSource(&f.sourceFlags, func(source *postgres.Source) error {
		archive, err := a.openStore(ctx)
		if err != nil {
			return err
		}
		return action(archive, func(ctx context.Context) error { return streamer.Run(ctx, source, archive, f.options) })
	})
}

func (a *app) streamCommand() *cobra.Command {
	var flags streamFlags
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
			return a.withStreamer(ctx, &flags, func(_ store.Store, stream func(context.Context) error) error { return stream(ctx) })
		},
	}
	flags.add(command.Flags())
	return command
}

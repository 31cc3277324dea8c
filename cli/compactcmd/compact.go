// Package compactcmd has the command compact, and its Flags.
// The commands run and erase, and cmd/lambda-compact, use those flags to make a compactor of their own.
package compactcmd

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/compact"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/store"
)

// Flags are those of a command that compacts.
type Flags compact.Options

// Add defines the flags.
func (f *Flags) Add(flags *pflag.FlagSet) {
	f.KeepBatches = compact.DefaultKeepBatches
	f.KeepMerged = compact.DefaultKeepMerged
	f.FileSize = compact.DefaultFileSize
	flags.Var((*config.Duration)(&f.KeepBatches), "keep-batches",
		"how long batches stay; they go only once history is proved to hold them")
	flags.Var((*config.Duration)(&f.KeepMerged), "keep-merged",
		"how long history files stay after a merge, for readers under way")
	flags.Var((*config.Size)(&f.FileSize), "file-size", "the size that merges of history files aim for")
}

// New checks the flags, and returns the compactor that they describe.
func New(a *cli.App, archive store.Store, f Flags) (*compact.Compactor, error) {
	switch {
	case f.KeepBatches < time.Millisecond || f.KeepMerged < time.Millisecond:
		return nil, cli.Usagef(
			"give 1ms for as soon as possible, or 36500d for never",
			"0 is ambiguous for --keep-batches and --keep-merged",
		)
	case f.FileSize < 1<<10 || f.FileSize > 4<<30:
		return nil, cli.Usagef("give one from 1KiB to 4GiB", "--file-size %d is out of range", f.FileSize)
	}
	f.Logger = a.Logger
	return compact.New(archive, compact.Options(f)), nil
}

type compactResult compact.Result

func (r compactResult) String() string {
	read := fmt.Sprintf("compacted %d changes from %d batches in %d manifests", r.Changes, r.Batches, r.Manifests)
	files := fmt.Sprintf("%d files added, %d merged, %d deleted, %d batches expired",
		r.FilesAdded, r.FilesMerged, r.FilesDeleted, r.BatchesDeleted)
	return read + ": " + files + cli.StoppedEarly(r.CaughtUp)
}

// Command returns the command compact.
func Command(a *cli.App) *cobra.Command {
	var flags Flags
	command := &cobra.Command{
		Use:   "compact",
		Short: "Turn batches into typed history, merge small files, and expire what is sealed",
		Example: `  waltrail compact --archive ./archive
  waltrail compact --archive s3://bucket/shop --keep-batches 30d --time-limit 10m`,
	}
	flags.Add(command.Flags())
	a.AddLock(command.Flags())
	a.AddTierKeys(command.Flags())
	return cli.StepCommand(a, command, func(ctx context.Context, archive store.Store) (compactResult, error) {
		compactor, err := New(a, archive, flags)
		if err != nil {
			return compactResult{}, err
		}
		result, err := compactor.Run(ctx)
		return compactResult(result), err
	})
}

package commands

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/diff"
	"github.com/waltrail/waltrail/cli/output"
	"github.com/waltrail/waltrail/cli/streamcmd"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/postgres"
)

type handoverResult struct {
	Done bool `json:"done"`
	// Gap means that --force recorded one.
	Gap bool `json:"gap"`
	diff.Result
}

func (r handoverResult) String() string {
	text := output.Diff(r.Result)
	if r.Gap {
		text += "\na gap is recorded, and every table will be copied again"
	}
	if r.Done {
		text += "\nhanded over: start the streamer on the new server, and run `waltrail teardown` on the old one"
	}
	return text
}

// handover has the new server, and the old one if it can still be asked.
type handover struct {
	next, previous *postgres.Source
	archive        store.Store
	keys           *mask.Keyring
	force          bool
	result         handoverResult
}

func (h *handover) run(ctx context.Context, a *cli.App) error {
	options := streamer.Options{Once: true, Logger: a.Logger}
	// A wrong --source must show before anything else is done.
	if _, err := h.next.Identify(ctx); err != nil {
		return err
	}
	if h.previous != nil {
		if err := streamer.Run(ctx, h.previous, h.archive, options); err != nil {
			return fmt.Errorf("drain the old server: %w", err)
		}
	}
	err := streamer.Handover(
		ctx,
		h.next,
		h.archive,
		options,
		func(snapshot streamer.Snapshot, end streamer.Position) (change.Marker, error) {
			return h.prove(ctx, snapshot, end)
		},
	)
	if h.result.Done = err == nil; h.result.Done || len(h.result.Tables) > 0 {
		if printErr := cli.PrintResult(a, h.result); err == nil {
			err = printErr
		}
	}
	return err
}

func (h *handover) prove(
	ctx context.Context,
	snapshot streamer.Snapshot,
	end streamer.Position,
) (marker change.Marker, err error) {
	if h.result.Result, err = diff.AtEnd(ctx, snapshot, h.archive, h.keys); err != nil {
		return marker, err
	}
	marker.What = fmt.Sprintf("handover: the rows of %d tables were compared", len(h.result.Tables))
	if slices.ContainsFunc(h.result.Tables, isUnexplained) {
		err = fmt.Errorf("the new server's rows are not the archive's")
	} else if h.previous != nil {
		if err = h.previous.Drained(ctx, end, 0); err != nil {
			err = fmt.Errorf("on the old server, %w", err)
		}
		marker.What += ", and the old server had no further change"
	}
	switch {
	case err != nil && h.force && ctx.Err() == nil:
		h.result.Gap = true
		return change.Marker{Stale: "a handover was forced although " + err.Error()}, nil
	case err != nil:
		return marker, problem.New(
			"stop the writes to both, let the new server catch up, and hand over again; or add --force to record a gap and copy every table",
			err,
		)
	}
	// An insert-only table's deletes could hide inserts that were missed.
	if copies := h.result.Repairs(); len(copies) > 0 {
		_, err = request.Send(ctx, h.archive, copies)
	}
	return marker, err
}

// isUnexplained allows an insert-only table what its updates and deletes could have caused, which is never more rows.
func isUnexplained(t diff.Table) bool {
	return t.Problem != "" || t.Missing > t.Extra || !t.Equal() && !t.InsertOnly
}

func handoverCommand(a *cli.App) *cobra.Command {
	var (
		flags, old                streamcmd.SourceFlags
		previous, previousStandby string
		h                         handover
	)
	command := &cobra.Command{
		Use:   "handover",
		Short: "Continue the archive on a new server, with no gap and no copy",
		Long: `Continue the archive on a new server, after a major upgrade or a blue/green switch.
Stop the application's writes and the streamer first. This drains the old server, proves that the new one has
the archive's rows, and records the handover. Writes may resume on the new server once it logs "snapshot taken".`,
		Example: "  waltrail handover --archive s3://bucket/shop --previous postgres://user@blue/shop --source postgres://user@green/shop",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			old = flags
			old.URL = previous
			old.Standby = previousStandby
			old.StopAtGap = true
			return flags.WithPostgres(ctx, a, func(next *postgres.Source) (err error) {
				if h.archive, err = a.OpenArchive(ctx); err != nil {
					return err
				}
				h.next = next
				h.keys = flags.Keys
				if previous == "" {
					return h.run(ctx, a)
				}
				return old.WithPostgres(ctx, a, func(previous *postgres.Source) error {
					h.previous = previous
					return h.run(ctx, a)
				})
			})
		},
	}
	addComparison(command.Flags(), &flags)
	command.Flags().
		StringVar(&previous, "previous", "", "the old database's `URL`; leave it out if that is gone, as after pg_upgrade")
	command.Flags().
		StringVar(&previousStandby, "previous-standby", "", "the `URL` of the old database's standby, if that has the slot")
	command.Flags().BoolVar(&h.force, "force", false, "if the proof fails, record a gap and go on")
	return command
}

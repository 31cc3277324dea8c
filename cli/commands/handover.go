package commands

import (
	"context"
	"errors"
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
	// Done means that the archive now continues on the new server.
	Done bool `json:"done"`
	// Gap means that the proof failed, and that --force recorded a gap in place of a handover.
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

// handover moves an archive from one PostgreSQL server to another.
type handover struct {
	next *postgres.Source
	// previous is nil if the old server is gone.
	previous *postgres.Source
	archive  store.Store
	keys     *mask.Keyring
	force    bool
	result   handoverResult
}

// run archives the old server's last changes, hands over, and prints how far that got.
func (h *handover) run(ctx context.Context, a *cli.App) error {
	// A wrong --source must show before anything else is done.
	if _, err := h.next.Identify(ctx); err != nil {
		return err
	}
	options := streamer.Options{Once: true, Logger: a.Logger}
	if h.previous != nil {
		if err := streamer.Run(ctx, h.previous, h.archive, options); err != nil {
			return fmt.Errorf("drain the old server: %w", err)
		}
	}

	prove := func(snapshot streamer.Snapshot, end streamer.Position) (change.Marker, error) {
		return h.prove(ctx, snapshot, end)
	}
	if err := streamer.Handover(ctx, h.next, h.archive, options, prove); err != nil {
		// If the comparison was made, it shows what differs. The handover's error matters more than one of printing.
		if len(h.result.Tables) > 0 {
			_ = cli.PrintResult(a, h.result)
		}
		return err
	}
	h.result.Done = true
	return cli.PrintResult(a, h.result)
}

// prove checks that the archive, which ends at end, lacks nothing that the new server's snapshot has.
// It returns the marker to record: that of a handover or, with --force after a failed proof, that of a gap.
func (h *handover) prove(
	ctx context.Context,
	snapshot streamer.Snapshot,
	end streamer.Position,
) (marker change.Marker, err error) {
	if h.result.Result, err = diff.AtEnd(ctx, snapshot, h.archive, h.keys); err != nil {
		return marker, err
	}

	if doubt := h.checkNothingMissed(ctx, end); doubt != nil {
		if h.force && ctx.Err() == nil {
			h.result.Gap = true
			return change.Marker{Stale: "a handover was forced although " + doubt.Error()}, nil
		}
		const fix = "stop the writes to both, let the new server catch up, and hand over again; " +
			"or add --force to record a gap and copy every table"
		return marker, problem.New(fix, doubt)
	}

	marker.What = fmt.Sprintf("handover: the rows of %d tables were compared", len(h.result.Tables))
	if h.previous != nil {
		marker.What += ", and the old server had no further change"
	}
	// Only insert-only tables can differ here. They are repaired, since their deletes could hide missed inserts.
	if repairs := h.result.Repairs(); len(repairs) > 0 {
		_, err = request.Send(ctx, h.archive, repairs)
	}
	return marker, err
}

// checkNothingMissed fails if the comparison has found a real difference, or if the old server has changes after end.
func (h *handover) checkNothingMissed(ctx context.Context, end streamer.Position) error {
	if slices.ContainsFunc(h.result.Tables, isUnexplained) {
		return errors.New("the new server's rows are not the archive's")
	}
	if h.previous == nil {
		return nil
	}
	if err := h.previous.Drained(ctx, end, 0); err != nil {
		return fmt.Errorf("on the old server, %w", err)
	}
	return nil
}

// isUnexplained reports whether a table's comparison shows that changes were missed. An insert-only table may differ,
// since its updates and deletes are not archived. But those can never leave the server with more rows than the archive.
func isUnexplained(table diff.Table) bool {
	if table.Problem != "" || table.Missing > table.Extra {
		return true
	}
	return !table.Equal() && !table.InsertOnly
}

type handoverFlags struct {
	source          streamcmd.SourceFlags
	previous        string
	previousStandby string
	force           bool
}

func handoverCommand(a *cli.App) *cobra.Command {
	f := &handoverFlags{source: newSourceFlags()}
	command := &cobra.Command{
		Use:   "handover",
		Short: "Continue the archive on a new server, with no gap and no copy",
		Long: `Continue the archive on a new server, after a major upgrade or a blue/green switch.
Stop the application's writes and the streamer first. This drains the old server, proves that the new one has
the archive's rows, and records the handover. Writes may resume on the new server once it logs "snapshot taken".`,
		Example: "  waltrail handover --archive s3://bucket/shop " +
			"--previous postgres://user@blue/shop --source postgres://user@green/shop",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return f.run(command.Context(), a) },
	}
	flags := command.Flags()
	addComparisonFlags(flags, &f.source)
	flags.StringVar(&f.previous, "previous", "",
		"the old database's `URL`; leave it out if that is gone, as after pg_upgrade")
	flags.StringVar(&f.previousStandby, "previous-standby", "",
		"the `URL` of the old database's standby, if that has the slot")
	flags.BoolVar(&f.force, "force", false, "if the proof fails, record a gap and go on")
	return command
}

// run opens the new server, the archive and the old server, and hands over.
func (f *handoverFlags) run(ctx context.Context, a *cli.App) error {
	// Apart from its addresses, the old server has the same settings as the new one.
	oldSource := f.source
	oldSource.URL = f.previous
	oldSource.Standby = f.previousStandby
	oldSource.StopAtGap = true

	return f.source.WithPostgres(ctx, a, func(next *postgres.Source) error {
		archive, err := a.OpenArchive(ctx)
		if err != nil {
			return err
		}
		h := &handover{next: next, archive: archive, keys: f.source.Keys, force: f.force}
		if f.previous == "" {
			return h.run(ctx, a)
		}
		return oldSource.WithPostgres(ctx, a, func(previous *postgres.Source) error {
			h.previous = previous
			return h.run(ctx, a)
		})
	})
}

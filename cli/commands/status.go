package commands

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/loadcmd"
	"github.com/waltrail/waltrail/cli/output"
	"github.com/waltrail/waltrail/cli/status"
	"github.com/waltrail/waltrail/cli/streamcmd"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/streamer/postgres"
)

type statusResult struct{ status.Status }

func (r statusResult) String() string { return output.Status(r.Status) }

type statusFlags struct {
	warehouse loadcmd.WarehouseFlags
	source    streamcmd.SourceFlags
}

func statusCommand(a *cli.App) *cobra.Command {
	f := &statusFlags{source: newSourceFlags()}
	command := &cobra.Command{
		Use:   "status",
		Short: "Show how far each step has got, what is wrong, and what to do next",
		Long: "Show how far each step has got, what is wrong, and what to do next. " +
			"It needs only the archive; with --source it also asks for the slot's state now.\n" +
			"The first line is the verdict. The exit status is 1 if a finding is a failure.",
		Example: "  waltrail status --archive ./archive",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return f.run(command.Context(), a) },
	}
	f.warehouse.AddCatalog(command.Flags())
	f.source.AddConnection(command.Flags())
	return command
}

func (f *statusFlags) run(ctx context.Context, a *cli.App) error {
	archive, err := a.OpenArchive(ctx)
	if err != nil {
		return err
	}

	options := status.Options{Catalog: f.warehouse.Catalog, UpgradeScript: postgres.UpgradeScript}
	// Only PostgreSQL has a slot.
	if f.source.URL != "" && cli.Scheme(f.source.URL) == "" {
		options.Slot = func(ctx context.Context) (vitals.Slot, error) { return f.readSlot(ctx, a) }
	}
	current, err := status.Read(ctx, archive, options)
	if err != nil {
		return err
	}
	if err := cli.PrintResult(a, statusResult{Status: current}); err != nil {
		return err
	}
	return current.Failure()
}

func (f *statusFlags) readSlot(ctx context.Context, a *cli.App) (vitals.Slot, error) {
	var slot vitals.Slot
	f.source.AllowPooler = true
	err := f.source.WithPostgres(ctx, a, func(source *postgres.Source) (err error) {
		slot, err = source.Slot(ctx)
		return err
	})
	return slot, err
}

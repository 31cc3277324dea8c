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

func statusCommand(a *cli.App) *cobra.Command {
	var flags loadcmd.WarehouseFlags
	var source streamcmd.SourceFlags
	command := &cobra.Command{
		Use:     "status",
		Short:   "Show how far each step has got, what is wrong, and what to do next",
		Long:    "Show how far each step has got, what is wrong, and what to do next. It needs only the archive; with --source it also asks for the slot's state now.",
		Example: "  waltrail status --archive ./archive",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			archive, err := a.OpenArchive(command.Context())
			if err != nil {
				return err
			}
			options := status.Options{Catalog: flags.Catalog}
			if source.URL != "" && cli.Scheme(source.URL) == "" {
				options.Slot = func(ctx context.Context) (slot vitals.Slot, err error) {
					err = source.WithPostgres(ctx, a, func(source *postgres.Source) (err error) {
						slot, err = source.Slot(ctx)
						return err
					})
					return slot, err
				}
			}
			seen, err := status.Read(command.Context(), archive, options)
			if err != nil {
				return err
			}
			return cli.PrintResult(a, statusResult{seen})
		},
	}
	flags.AddCatalog(command.Flags())
	source.AddConnection(command.Flags())
	return command
}

package commands

import (
	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/internal/cli"
	"github.com/waltrail/waltrail/internal/cli/loadcmd"
	"github.com/waltrail/waltrail/internal/report"
	"github.com/waltrail/waltrail/internal/status"
)

type statusResult struct{ status.Status }

func (r statusResult) String() string { return report.Status(r.Status) }

func statusCommand(a *cli.App) *cobra.Command {
	var flags loadcmd.WarehouseFlags
	command := &cobra.Command{
		Use:     "status",
		Short:   "Show how far each step has got, and which tables are stale or insert-only",
		Example: "  waltrail status --archive ./archive",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			archive, err := a.OpenArchive(command.Context())
			if err != nil {
				return err
			}
			seen, err := status.Read(command.Context(), archive, flags.Catalog)
			if err != nil {
				return err
			}
			return cli.PrintResult(a, statusResult{seen})
		},
	}
	flags.AddCatalog(command.Flags())
	return command
}

package cli

import (
	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/internal/report"
	"github.com/waltrail/waltrail/internal/status"
)

type statusResult struct{ status.Status }

func (r statusResult) String() string { return report.Status(r.Status) }

func (a *app) statusCommand() *cobra.Command {
	var flags warehouseFlags
	command := &cobra.Command{
		Use:     "status",
		Short:   "Show how far each step has got, and which tables are stale or insert-only",
		Example: "  waltrail status --archive ./archive",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			archive, err := a.openArchive(command.Context())
			if err != nil {
				return err
			}
			seen, err := status.Read(command.Context(), archive, flags.catalog)
			if err != nil {
				return err
			}
			return printResult(a, statusResult{seen})
		},
	}
	flags.addCatalog(command.Flags())
	return command
}

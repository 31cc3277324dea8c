package cli

import (
	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/internal/query"
)

func (a *app) queryCommand() *cobra.Command {
	var options query.Options
	var csv bool
	command := &cobra.Command{
		Use:   "query [SQL]",
		Short: "Query the archive with DuckDB",
		Long: `Run SQL in your duckdb, or open its shell, with this view:

  changes    every change in the batches, in order of seq`,
		Example: `  waltrail query --archive ./archive "SELECT table_name, op, count(*) FROM changes GROUP BY ALL"
  waltrail query --archive ./archive --csv "SELECT commit_time, after['email'] FROM changes WHERE table_name = 'users'"`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			switch {
			case csv && a.json:
				return usagef("choose one", "--csv and --json are both given")
			case csv:
				options.Format = query.CSV
			case a.json:
				options.Format = query.JSON
			}
			if len(args) > 0 {
				options.SQL = args[0]
			}
			archive, err := a.openArchive(command.Context())
			if err != nil {
				return err
			}
			return query.Run(command.Context(), archive, options)
		},
	}
	command.Flags().BoolVar(&csv, "csv", false, "write the result as CSV")
	command.Flags().StringVar(&options.DuckDB, "duckdb", "duckdb", "the DuckDB `program`")
	return command
}

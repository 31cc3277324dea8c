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
		Long: `Run SQL in your duckdb, or open its shell, with these views:

  <schema>.<table>_history   every change of a table, typed
  schema_changes             every change of a table's definition
  changes                    the changes of all tables as text, while their batches are kept`,
		Example: `  waltrail query --archive ./archive "SELECT table_name, op, count(*) FROM changes GROUP BY ALL"
  waltrail query --archive ./archive --csv "SELECT _commit_time, _op, email FROM public.users_history WHERE id = 7 ORDER BY _seq"`,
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

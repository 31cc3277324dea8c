package commands

import (
	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/loadcmd"
	"github.com/waltrail/waltrail/cli/query"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/rowfiles"
)

func queryCommand(a *cli.App) *cobra.Command {
	options := query.Options{Ready: a.EndProgress}
	var csv, printViews bool
	var at string
	var loading loadcmd.WarehouseFlags
	command := &cobra.Command{
		Use:   "query [SQL]",
		Short: "Query the archive with DuckDB",
		Long: `Run SQL in your duckdb, or open its shell, with these views:

  <schema>.<table>           a table's rows; all tables are at the same commit
  <schema>.<table>_history   every change of a table, typed
  <schema>.<table>_versions  each version of each row, with valid_from and valid_to
  schema_changes             every change of a table's definition
  changes                    the changes of all tables as text, while their batches are kept`,
		Example: `  waltrail query --archive ./archive "SELECT status, count(*) FROM orders GROUP BY ALL"
  waltrail query --archive ./archive --at "yesterday 15:00" "SELECT * FROM orders WHERE id = 7"
  waltrail query --archive ./archive --csv "SELECT _commit_time, _op, email FROM public.users_history WHERE id = 7 ORDER BY _seq"`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			switch {
			case csv && a.JSON:
				return cli.Usagef("choose one", "--csv and --json are both given")
			case csv:
				options.Format = query.CSV
			case a.JSON:
				options.Format = query.JSON
			}
			if len(args) > 0 {
				options.SQL = args[0]
			}
			if options.At, err = parseAt(at); err != nil {
				return err
			}
			archive, err := a.OpenArchive(command.Context())
			if err != nil {
				return err
			}
			options.Catalog = loading.Catalog
			options.Tables = func(name change.Name) rowfiles.Options { return loading.Of(name).Rows() }
			if printViews {
				views, err := query.Views(command.Context(), archive, options)
				if err != nil {
					return err
				}
				return cli.PrintResult(a, cli.Script{SQL: views})
			}
			return query.Run(command.Context(), archive, options)
		},
	}
	command.Flags().BoolVar(&csv, "csv", false, "write the result as CSV")
	command.Flags().StringVar(&options.DuckDB, "duckdb", "duckdb", "the DuckDB `program`")
	command.Flags().StringVar(&at, "at", "", "show everything as it was at a time or an LSN")
	command.Flags().
		BoolVar(&printViews, "print-views", false, "print the SQL that defines the views, for your own DuckDB")
	loading.Add(command.Flags())
	return command
}

package commands

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/loadcmd"
	"github.com/waltrail/waltrail/cli/query"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/rowfiles"
)

type queryFlags struct {
	csv        bool
	printViews bool
	duckDB     string
	at         string
	warehouse  loadcmd.WarehouseFlags
}

func queryCommand(a *cli.App) *cobra.Command {
	var f queryFlags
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
  waltrail query --archive ./archive --csv ` +
			`"SELECT _commit_time, _op, email FROM public.users_history WHERE id = 7 ORDER BY _seq"`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error { return f.run(command.Context(), a, args) },
	}
	flags := command.Flags()
	flags.BoolVar(&f.csv, "csv", false, "write the result as CSV")
	flags.StringVar(&f.duckDB, "duckdb", "duckdb", "the DuckDB `program`")
	flags.StringVar(&f.at, "at", "", "show everything as it was at a time or an LSN")
	flags.BoolVar(&f.printViews, "print-views", false, "print the SQL that defines the views, for your own DuckDB")
	f.warehouse.Add(flags)
	return command
}

func (f *queryFlags) run(ctx context.Context, a *cli.App, args []string) error {
	options, err := f.options(a, args)
	if err != nil {
		return err
	}
	archive, err := a.OpenArchive(ctx)
	if err != nil {
		return err
	}
	if !f.printViews {
		return query.Run(ctx, archive, options)
	}

	views, err := query.Views(ctx, archive, options)
	if err != nil {
		return err
	}
	return cli.PrintResult(a, cli.Script{SQL: views})
}

func (f *queryFlags) options(a *cli.App, args []string) (options query.Options, err error) {
	options = query.Options{
		DuckDB:  f.duckDB,
		Catalog: f.warehouse.Catalog,
		Tables:  func(name change.Name) rowfiles.Options { return f.warehouse.TableOptions(name).Rows() },
		Ready:   a.EndProgress,
	}
	switch {
	case f.csv && a.JSON:
		return options, cli.Usagef("choose one", "--csv and --json are both given")
	case f.csv:
		options.Format = query.CSV
	case a.JSON:
		options.Format = query.JSON
	}
	if len(args) > 0 {
		options.SQL = args[0]
	}
	options.At, err = parseAt(f.at)
	return options, err
}

package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/functions/load"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/warehouse"
)

// warehouseFlags are for every command that looks at the warehouse.
type warehouseFlags struct {
	catalog warehouse.Options
	tables  tableSettings
}

func (f *warehouseFlags) add(flags *pflag.FlagSet) {
	f.addCatalog(flags)
	f.tables.add(flags)
}

func (f *warehouseFlags) addCatalog(flags *pflag.FlagSet) {
	flags.StringVar(&f.catalog.Catalog, "catalog", "none", "the Iceberg catalog: none, glue, or a REST catalog's URL")
	flags.StringVar(&f.catalog.Namespace, "namespace", "", "the catalog's database for the schema public (default the source database's `name`)")
	flags.StringVar(&f.catalog.Token, "catalog-token", "", "a REST catalog's bearer `token`")
	flags.StringVar(&f.catalog.Credential, "catalog-credential", "", "a REST catalog's OAuth `client_id:secret`")
	flags.StringVar(&f.catalog.Name, "catalog-warehouse", "", "a REST catalog's `name` for the warehouse")
}

type loadFlags struct {
	warehouseFlags
	options load.Options
	now     bool
}

func (f *loadFlags) add(flags *pflag.FlagSet) {
	f.warehouseFlags.add(flags)
	f.options.Piece = load.DefaultPiece
	flags.Var((*config.Duration)(&f.options.Piece), "load-piece", "how long a table is loaded before that is committed and the others get their turn")
}

func (a *app) newLoader(archive store.Store, f *loadFlags) (*load.Loader, error) {
	if err := f.catalog.Check(archive); err != nil {
		return nil, usageError{err}
	}
	options, c := f.options, f.catalog
	options.Catalog, options.Namespace, options.CatalogToken, options.CatalogCredential, options.CatalogWarehouse = c.Catalog, c.Namespace, c.Token, c.Credential, c.Name
	options.Logger, options.Tables = a.logger, func(name change.Name) load.TableOptions {
		settings := f.tables.of(name)
		if f.now {
			settings.Interval = 0
		}
		return settings
	}
	return load.New(archive, options), nil
}

type loadResult load.Result

func (r loadResult) String() string {
	return fmt.Sprintf("loaded the warehouse up to seq %d in %d commits%s", r.Seq, r.Commits, progress(r.CaughtUp))
}

func (a *app) loadCommand() *cobra.Command {
	var flags loadFlags
	command := &cobra.Command{
		Use:   "load",
		Short: "Bring the Iceberg tables <table> and <table>_history up to date",
		Example: `  waltrail load --archive ./archive
  waltrail load --archive s3://bucket/shop --catalog glue --tables '{events: {current: view}}'`,
	}
	flags.add(command.Flags())
	command.Flags().BoolVar(&flags.now, "now", false, "load every table, whatever its interval")
	return stepCommand(a, command, func(ctx context.Context, archive store.Store) (loadResult, error) {
		loader, err := a.newLoader(archive, &flags)
		if err != nil {
			return loadResult{}, err
		}
		result, err := loader.Run(ctx)
		return loadResult(result), err
	})
}

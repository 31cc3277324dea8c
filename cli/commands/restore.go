package commands

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/restore"
	"github.com/waltrail/waltrail/internal/connect/mongoconnect"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
)

type restoreResult struct {
	At string `json:"at"`
	restore.Result
}

func (r restoreResult) String() string {
	var text strings.Builder
	for _, table := range r.Tables {
		fmt.Fprintf(&text, "%10d  %s", table.Rows, table.Name)
		if table.Created {
			text.WriteString(" (created)")
		}
		text.WriteByte('\n')
	}
	return fmt.Sprintf("%srestored %d tables as of %s (seq %d)", &text, len(r.Tables), r.At, r.Seq)
}

// loaders are the targets other than PostgreSQL, by their URLs' schemes.
var loaders = map[string]func(ctx context.Context, url string, force bool) (restore.Loader, error){
	"mysql": func(ctx context.Context, url string, force bool) (restore.Loader, error) {
		return mysqldb.OpenTarget(ctx, url, force)
	},
	"mongodb": func(_ context.Context, url string, _ bool) (restore.Loader, error) {
		return mongoconnect.OpenTarget(url)
	},
}

func restoreCommand(a *cli.App) *cobra.Command {
	var (
		to, at               string
		tables, where, whole []string
		follow, once         bool
		keys                 cli.KeyFlags
		options              restore.Options
	)
	command := &cobra.Command{
		Use:   "restore",
		Short: "Fill empty tables with the rows that the source held at a moment",
		Long: `Fill empty tables with the rows that the source held at a moment, and create those that are missing.
After an error the target is as it was. A time with no zone is in this machine's.`,
		Example: `  waltrail restore --archive ./archive --to postgres://user@localhost/shop_copy
  waltrail restore --archive ./archive --to postgres://user@localhost/scratch --table orders --at "2026-03-04 15:00 UTC"
  waltrail restore --archive ./archive --to postgres://user@new/shop --where tenant_id=7 --whole plans --follow`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if err := cli.Required("to", to, "postgres://user@localhost/shop_copy"); err != nil {
				return err
			}
			openLoader := loaders[cli.Scheme(to)]
			if openLoader != nil && follow {
				return cli.Usagef("leave it out, or use `waltrail forward`", "--follow is for PostgreSQL")
			} else if openLoader == nil {
				if options.Target, err = pgconnect.Parse(to, "--to"); err != nil {
					return cli.Usage(err)
				}
			}
			if options.Tables, err = tablefilter.Parse(tables); err != nil {
				return cli.Usage(err)
			}
			if options.Whole, err = tablefilter.Parse(whole); err != nil {
				return cli.Usage(err)
			}
			if options.Where, err = rowfilter.Parse(where); err != nil {
				return cli.Usage(err)
			}
			if options.At, err = parseAt(at); err != nil {
				return err
			}
			if follow && at != "" {
				return cli.Usagef("choose one", "--follow and --at are both given")
			}
			if options.Keys, err = keys.Open(command.Context()); err != nil {
				return err
			}
			archive, err := a.OpenArchive(command.Context())
			if err != nil {
				return err
			}
			options.Logger = a.Logger
			var result restore.Result
			switch {
			case openLoader != nil:
				var loader restore.Loader
				if loader, err = openLoader(command.Context(), to, options.Force); err == nil {
					defer loader.Close()
					result, err = restore.Load(command.Context(), archive, loader, options)
				}
			case follow:
				a.EndProgress()
				result, err = restore.Follow(command.Context(), archive, options, once)
			default:
				result, err = restore.Run(command.Context(), archive, options)
			}
			if err != nil {
				return err
			}
			return cli.PrintResult(a, restoreResult{options.At.String(), result})
		},
	}
	flags := command.Flags()
	flags.StringVar(&to, "to", "", "the target database's `URL`")
	flags.StringVar(&at, "at", "", "a time or an LSN (default the archive's end)")
	flags.StringArrayVar(&tables, "table", nil, "restore only tables that match a `pattern`")
	flags.StringArrayVar(&where, "where", nil, "restore only rows with `COLUMN=VALUE`")
	flags.StringArrayVar(&whole, "whole", nil, "spare tables that match a `pattern` from --where")
	flags.BoolVar(&follow, "follow", false, "then keep the target up to date, and go on from there when started again")
	flags.BoolVar(&once, "once", false, "with --follow: catch up with the archive, then exit")
	flags.BoolVar(
		&options.Force,
		"force",
		false,
		"accept rows that may be wrong: of stale tables, still encrypted, or in columns of other types",
	)
	keys.Add(flags)
	return command
}

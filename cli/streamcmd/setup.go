package streamcmd

import (
	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/streamer/postgres"
)

func initCommand(a *cli.App, others Openers) *cobra.Command {
	flags := SourceFlags{OtherSources: others}
	var printOnly, suggest bool
	command := &cobra.Command{
		Use:   "init",
		Short: "Prepare PostgreSQL: publications, event trigger and replication slot",
		Long: `Prepare the database. "run" does this by itself; use init to do it under another role or ahead of time.
From then on the server keeps its WAL until waltrail has archived it.`,
		Example: `  waltrail init --source postgres://postgres@localhost/shop
  waltrail init --print --source postgres://archiver@db/shop > for-the-administrator.sql
  waltrail init --suggest-config --source postgres://postgres@localhost/shop > suggested.yaml`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			if suggest {
				return flags.With(ctx, a, func(source Source) error { return suggestConfig(ctx, a, source) })
			}
			return flags.WithPostgres(ctx, a, func(source *postgres.Source) error {
				if printOnly {
					return cli.PrintResult(a, cli.Script{SQL: source.Script()})
				}
				defer source.WarnOfSlotLeft(ctx)
				return source.Init(ctx)
			})
		},
	}
	flags.AddCapture(command.Flags())
	command.Flags().BoolVar(&printOnly, "print", false, "print the SQL instead of running it")
	command.Flags().BoolVar(&suggest, "suggest-config", false,
		"change nothing, and print privacy rules and links for the tables, as a file for --config")
	command.MarkFlagsMutuallyExclusive("print", "suggest-config")
	return command
}

func teardownCommand(a *cli.App, others Openers) *cobra.Command {
	flags := SourceFlags{OtherSources: others}
	command := &cobra.Command{
		Use:   "teardown",
		Short: "Undo init; the archive is not touched",
		Long: `Remove the replication slot, the event trigger and the publications.
Changes that are not archived yet are given up; a later run records that as a gap.`,
		Example: "  waltrail teardown --source postgres://postgres@localhost/shop",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			return flags.WithPostgres(ctx, a, func(source *postgres.Source) error {
				return source.Teardown(ctx)
			})
		},
	}
	flags.AddConnection(command.Flags())
	return command
}

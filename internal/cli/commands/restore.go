package commands

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/internal/cli"
	"github.com/waltrail/waltrail/internal/moment"
	"github.com/waltrail/waltrail/internal/pgconnect"
	"github.com/waltrail/waltrail/internal/restore"
	"github.com/waltrail/waltrail/internal/tablefilter"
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

func parseAt(text string) (moment.Moment, error) {
	if text == "" {
		return moment.Moment{}, nil
	}
	at, err := moment.Parse(text, time.Now())
	if err != nil {
		return at, cli.Usage(fmt.Errorf("--at: %w", err))
	}
	return at, nil
}

func restoreCommand(a *cli.App) *cobra.Command {
	var (
		to, at  string
		tables  []string
		options restore.Options
	)
	command := &cobra.Command{
		Use:   "restore",
		Short: "Fill empty tables with the rows that the source held at a moment",
		Long: `Fill empty tables with the rows that the source held at a moment, and create those that are missing.
It is one transaction: after an error the target is as it was. A time with no zone is in this machine's.`,
		Example: `  waltrail restore --archive ./archive --to postgres://user@localhost/shop_copy
  waltrail restore --archive ./archive --to postgres://user@localhost/scratch --table orders --at "2026-03-04 15:00 UTC"`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if err := cli.Required("to", to, "postgres://user@localhost/shop_copy"); err != nil {
				return err
			}
			if options.Target, err = pgconnect.Parse(to, "--to"); err != nil {
				return cli.Usage(err)
			}
			if options.Tables, err = tablefilter.Parse(tables); err != nil {
				return cli.Usage(err)
			}
			if options.At, err = parseAt(at); err != nil {
				return err
			}
			archive, err := a.OpenArchive(command.Context())
			if err != nil {
				return err
			}
			options.Logger = a.Logger
			result, err := restore.Run(command.Context(), archive, options)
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
	flags.BoolVar(&options.Force, "force", false, "accept rows that may be wrong: of stale tables, or in columns of other types")
	return command
}

package commands

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/diff"
	"github.com/waltrail/waltrail/cli/output"
	"github.com/waltrail/waltrail/cli/streamcmd"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
)

type diffResult struct {
	diff.Result
	// Request is the object that asks for the repairs.
	Request string `json:"request,omitempty"`
}

func (r diffResult) String() string { return output.Diff(r.Result) }

// addComparison defines the flags of a command that reads the source's rows.
func addComparison(flags *pflag.FlagSet, source *streamcmd.SourceFlags) {
	source.AddCapture(flags)
	source.CopyRate = 50 << 20
	flags.Var(
		(*config.Size)(&source.CopyRate),
		"copy-rate",
		"the most bytes a second to read from the source, or 0 for no limit",
	)
}

func parseShare(text string) (float64, error) {
	percent, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), "%")), 64)
	if err != nil || !(percent > 0 && percent <= 100) || percent <= 1 && !strings.Contains(text, "%") {
		return 0, cli.Usagef(
			"give a percentage with its sign, such as 5% or 0.1%",
			"--sample %q is not between 0%% and 100%%, or could be a fraction",
			text,
		)
	}
	return percent / 100, nil
}

func diffCommand(a *cli.App) *cobra.Command {
	var (
		flags   streamcmd.SourceFlags
		options diff.Options
		tables  []string
		sample  string
		repair  bool
	)
	command := &cobra.Command{
		Use:   "diff",
		Short: "Compare the archive's rows with the live source's",
		Long: `Compare the archive's rows with the source's at one exact position, while the application goes on writing.
The exit status is 1 if any differ. With --repair the streamer copies those rows again; run diff once more to confirm.`,
		Example: `  waltrail diff --source postgres://user@localhost/shop --archive ./archive
  waltrail diff --config waltrail.yaml --table orders --sample 5% --repair`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			ctx := command.Context()
			if options.Tables, err = tablefilter.Parse(tables); err != nil {
				return cli.Usage(err)
			}
			if options.Share, err = parseShare(sample); err != nil {
				return err
			}
			return flags.With(ctx, a, func(source cli.Source) error {
				database, hasRows := source.(diff.Source)
				if !hasRows {
					return cli.Usagef(
						"`waltrail verify` checks the archive itself",
						"topics have no rows to compare with",
					)
				}
				archive, err := a.OpenArchive(ctx)
				if err != nil {
					return err
				}
				var result diffResult
				options.Keys = flags.Keys
				if result.Result, err = diff.Run(ctx, database, archive, options); err != nil {
					return err
				}
				fix := "see `waltrail status`, and run diff again"
				if copies := result.Repairs(); len(copies) > 0 && repair {
					if result.Request, err = request.Send(ctx, archive, copies); err != nil {
						return err
					}
					// The streamer also looks by itself.
					if source, canHurry := source.(interface{ Hurry(context.Context) error }); canHurry {
						_ = source.Hurry(ctx)
					}
					fix = "the streamer is asked to copy those rows: run diff again to confirm"
				} else if len(copies) > 0 {
					fix = "run diff with --repair"
				}
				if err := cli.PrintResult(a, result); err != nil || result.Equal {
					return err
				}
				return problem.New(fix, errors.New("the archive is not shown to equal the source"))
			})
		},
	}
	addComparison(command.Flags(), &flags)
	command.Flags().StringArrayVar(&tables, "table", nil, "compare only tables that match a `pattern`")
	command.Flags().
		StringVar(&sample, "sample", "100%", "read only this `percentage` of each table, in random ranges of 4 MB")
	command.Flags().BoolVar(&repair, "repair", false, "ask the streamer to copy the rows that differ")
	return command
}

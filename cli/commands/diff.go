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
	// Request is the key of the object that asks the streamer for the repairs.
	Request string `json:"request,omitempty"`
}

func (r diffResult) String() string { return output.Diff(r.Result) }

// defaultCompareRate is the most bytes a second that diff and handover read from the source, unless told otherwise.
const defaultCompareRate = 50 << 20

// addComparisonFlags defines the flags of a command that compares the source's rows with the archive's.
func addComparisonFlags(flags *pflag.FlagSet, source *streamcmd.SourceFlags) {
	source.AddCapture(flags)
	source.CopyRate = defaultCompareRate
	flags.Var((*config.Size)(&source.CopyRate), "copy-rate",
		"the most bytes a second to read from the source, or 0 for no limit")
}

// parseSample turns the percentage in --sample into a share, above 0 and up to 1.
func parseSample(text string) (float64, error) {
	number, hasSign := strings.CutSuffix(strings.TrimSpace(text), "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	valid := err == nil && percent > 0 && percent <= 100
	// Someone who types 0.5 may mean a half.
	ambiguous := percent <= 1 && !hasSign
	if !valid || ambiguous {
		return 0, cli.Usagef(
			"give a percentage with its sign, such as 5% or 0.1%",
			"--sample %q is not between 0%% and 100%%, or could be a fraction", text,
		)
	}
	return percent / 100, nil
}

type diffFlags struct {
	source streamcmd.SourceFlags
	tables []string
	sample string
	repair bool
}

func diffCommand(a *cli.App) *cobra.Command {
	f := &diffFlags{source: newSourceFlags()}
	command := &cobra.Command{
		Use:   "diff",
		Short: "Compare the archive's rows with the live source's",
		Long: "Compare the archive's rows with the source's at one exact position, " +
			"while the application goes on writing.\n" +
			"The exit status is 1 if any differ. " +
			"With --repair the streamer copies those rows again; run diff once more to confirm.",
		Example: `  waltrail diff --source postgres://user@localhost/shop --archive ./archive
  waltrail diff --config waltrail.yaml --table orders --sample 5% --repair`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return f.run(command.Context(), a) },
	}
	flags := command.Flags()
	addComparisonFlags(flags, &f.source)
	flags.StringArrayVar(&f.tables, "table", nil, "compare only tables that match a `pattern`")
	flags.StringVar(&f.sample, "sample", "100%", "read only this `percentage` of each table, in random ranges of 4 MB")
	flags.BoolVar(&f.repair, "repair", false, "ask the streamer to copy the rows that differ")
	return command
}

func (f *diffFlags) run(ctx context.Context, a *cli.App) error {
	tables, err := tablefilter.Parse(f.tables)
	if err != nil {
		return cli.Usage(err)
	}
	share, err := parseSample(f.sample)
	if err != nil {
		return err
	}
	return f.source.With(ctx, a, func(source streamcmd.Source) error {
		return f.compare(ctx, a, source, diff.Options{Tables: tables, Share: share, Keys: f.source.Keys})
	})
}

// hurriedSource is a source through which the streamer can be told to look for requests at once.
type hurriedSource interface {
	Hurry(ctx context.Context) error
}

// compare prints the differences, and asks for their repair if that is wanted. It fails unless there are none.
func (f *diffFlags) compare(ctx context.Context, a *cli.App, source streamcmd.Source, options diff.Options) error {
	database, hasRows := source.(diff.Source)
	if !hasRows {
		return cli.Usagef("`waltrail verify` checks the archive itself", "topics have no rows to compare with")
	}
	archive, err := a.OpenArchive(ctx)
	if err != nil {
		return err
	}
	var result diffResult
	if result.Result, err = diff.Run(ctx, database, archive, options); err != nil {
		return err
	}

	var fix string
	switch repairs := result.Repairs(); {
	case len(repairs) == 0:
		fix = "see `waltrail status`, and run diff again"
	case !f.repair:
		fix = "run diff with --repair"
	default:
		if result.Request, err = request.Send(ctx, archive, repairs); err != nil {
			return err
		}
		if hurried, canHurry := source.(hurriedSource); canHurry {
			// If this fails, the streamer finds the request a little later by itself.
			_ = hurried.Hurry(ctx)
		}
		fix = "the streamer is asked to copy those rows: run diff again to confirm"
	}

	if err := cli.PrintResult(a, result); err != nil {
		return err
	}
	if !result.Equal {
		return problem.New(fix, errors.New("the archive is not shown to equal the source"))
	}
	return nil
}

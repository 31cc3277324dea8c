package commands

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/auditcmd"
	"github.com/waltrail/waltrail/cli/compactcmd"
	"github.com/waltrail/waltrail/cli/erase"
	"github.com/waltrail/waltrail/cli/loadcmd"
	"github.com/waltrail/waltrail/cli/query"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/warehouse"
)

type eraseFlags struct {
	tables    []string
	where     []string
	whereFile string
	columns   []string
	texts     []string
	spare     []string
	dryRun    bool
	remote    bool
	resume    bool
	force     bool

	keys       cli.KeyFlags
	compacting compactcmd.Flags
	auditing   auditcmd.Flags
	loading    loadcmd.Flags
}

func eraseCommand(a *cli.App) *cobra.Command {
	var f eraseFlags
	command := &cobra.Command{
		Use:   "erase",
		Short: "Remove every version of some rows, or a column's past, with a signed receipt",
		Long: "Remove every version of some rows, and of those that cascade from them or link to them, " +
			"from history, batches, the warehouse and old S3 versions.\n" +
			"Delete them in the source first. " +
			"Values of one column are alternatives, and different columns must all match.\n" +
			"Messages, contexts and DDL lose the identifying values, and it fails if one remains anywhere else.\n" +
			"It runs compact, audit and load itself, so give it the same configuration as those, or add --remote.",
		Example: `  waltrail erase --config waltrail.yaml --table users --where email=ann@example.com --dry-run
  waltrail erase --config waltrail.yaml --table users --where id=7 --where id=8 --json > receipt.json
  waltrail erase --config waltrail.yaml --table users --column password`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return f.run(command.Context(), a) },
	}
	flags := command.Flags()
	flags.StringArrayVar(&f.tables, "table", nil, "the `table` that has the subjects")
	flags.StringArrayVar(&f.where, "where", nil, "erase rows that have ever had `COLUMN=VALUE`")
	flags.StringVar(&f.whereFile, "where-file", "", "a `file` with one COLUMN=VALUE on each line")
	flags.StringSliceVar(&f.columns, "column", nil, "erase the past values of a `column` from all rows")
	flags.StringArrayVar(&f.texts, "text", nil, "another `value` that identifies the subjects, wherever it is")
	flags.StringArrayVar(&f.spare, "spare", nil, "a `table` that keeps its rows, although they refer to the subjects")
	// The setting column is meant for a sink.
	cli.OnlyFromCommandLine(flags, "column")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only count what would be erased")
	flags.BoolVar(&f.remote, "remote", false, "leave the work to the steps that run elsewhere, and wait for them")
	flags.BoolVar(&f.resume, "resume", false, "only finish the erasures that were asked for earlier")
	flags.BoolVar(&f.force, "force", false, "go on although some versions may be missed")
	f.keys.Add(flags)
	f.compacting.Add(flags)
	f.auditing.Add(flags)
	f.loading.Add(flags)
	a.AddLock(flags)
	a.AddTierKeys(flags)
	return command
}

func (f *eraseFlags) run(ctx context.Context, a *cli.App) error {
	subjects, err := f.subjects(ctx)
	if err != nil {
		return err
	}
	archive, err := a.OpenArchive(ctx)
	if err != nil {
		return err
	}
	result, err := f.erase(ctx, a, archive, subjects)
	if err != nil {
		return err
	}
	if !f.dryRun {
		if err := query.RemoveCache(archive); err != nil {
			return problem.New("delete that folder, in which `query --print-views` keeps rows", err)
		}
	}
	if err := cli.PrintResult(a, result); err != nil {
		return err
	}
	return result.check()
}

// subjects checks the flags, and returns what they choose.
func (f *eraseFlags) subjects(ctx context.Context) (erase.Subjects, error) {
	subjects := erase.Subjects{Columns: f.columns, Texts: f.texts, Settings: f.loading.Tables, Force: f.force}
	conditions, err := f.conditions()
	if err != nil {
		return subjects, cli.Usage(err)
	}
	if subjects.Tables, err = tablefilter.Parse(f.tables); err != nil {
		return subjects, cli.Usage(err)
	}
	if subjects.Where, err = rowfilter.Parse(conditions); err != nil {
		return subjects, cli.Usage(err)
	}
	if subjects.Spare, err = tablefilter.Parse(f.spare); err != nil {
		return subjects, cli.Usage(err)
	}
	if err := f.checkChoice(subjects); err != nil {
		return subjects, err
	}

	subjects.Keys, err = f.keys.Open(ctx)
	return subjects, err
}

// checkChoice fails unless the flags ask for one kind of erasure.
func (f *eraseFlags) checkChoice(subjects erase.Subjects) error {
	hasTables := len(subjects.Tables) > 0
	hasRows := len(subjects.Where) > 0
	hasColumns := len(f.columns) > 0
	hasTexts := len(f.texts) > 0
	isTooShort := func(text string) bool { return len(strings.TrimSpace(text)) < erase.MinTextLength }
	switch {
	case f.resume && (hasRows || hasColumns || hasTexts || f.dryRun):
		return cli.Usagef("leave it out: a new erasure finishes the earlier ones too",
			"--resume takes no --where, --column, --text or --dry-run")
	case f.resume:
		return nil
	case hasColumns && (hasRows || hasTexts):
		return cli.Usagef("run one erasure for each", "--column applies to all rows, and takes no --where or --text")
	case slices.ContainsFunc(f.texts, isTooShort):
		return cli.Usagef("give one that identifies the subject", "a --text is too short")
	case hasTables != (hasRows || hasColumns), !hasTables && !hasTexts:
		return cli.Usagef("give both, such as --table users --where id=7, or a --column in place of --where",
			"--table or --where is missing")
	}
	return nil
}

// conditions returns the values of --where, and the lines of --where-file that are not blank.
func (f *eraseFlags) conditions() ([]string, error) {
	if f.whereFile == "" {
		return f.where, nil
	}
	content, err := os.ReadFile(f.whereFile)
	if err != nil {
		return nil, problem.New("check --where-file", err)
	}

	conditions := slices.Clone(f.where)
	for line := range strings.Lines(strings.TrimPrefix(string(content), byteOrderMark)) {
		if strings.TrimSpace(line) != "" {
			conditions = append(conditions, line)
		}
	}
	return conditions, nil
}

// localFunctions returns compact, audit and load for the erasure to run, or nil if this process is not to run them.
func (f *eraseFlags) localFunctions(ctx context.Context, a *cli.App, archive store.Store) (*erase.Functions, error) {
	if f.remote || f.dryRun {
		return nil, nil
	}
	compactor, err := compactcmd.New(a, archive, f.compacting)
	if err != nil {
		return nil, err
	}
	auditor, err := auditcmd.New(ctx, a, archive, f.auditing)
	if err != nil {
		return nil, err
	}
	loader, err := loadcmd.New(a, archive, &f.loading)
	if err != nil {
		return nil, err
	}

	// An archive that has no warehouse does not get one from an erasure.
	loadIfPresent := func(ctx context.Context) error {
		exists, err := warehouse.Exists(ctx, archive)
		if exists {
			_, err = loader.Run(ctx)
		}
		return err
	}
	return &erase.Functions{Compact: compactor.Run, Audit: withoutResult(auditor.Run), Load: loadIfPresent}, nil
}

// erase finishes the earlier erasures, and then finds and erases the subjects.
// --resume does only the first, and --dry-run only finds them.
func (f *eraseFlags) erase(
	ctx context.Context,
	a *cli.App,
	archive store.Store,
	subjects erase.Subjects,
) (eraseResult, error) {
	result := eraseResult{DryRun: f.dryRun, Receipts: []erase.Receipt{}}
	functions, err := f.localFunctions(ctx, a, archive)
	if err != nil {
		return result, err
	}
	if !f.dryRun {
		if result.Receipts, err = erase.Finish(ctx, archive, functions, a.Logger); err != nil {
			return result, err
		}
	}
	if f.resume {
		return result, nil
	}

	if result.Plan, err = erase.Search(ctx, archive, subjects); err != nil {
		return result, err
	}
	if f.dryRun || len(result.Tables) == 0 {
		return result, nil
	}

	if err := result.Plan.Send(ctx, archive); err != nil {
		return result, err
	}
	receipts, err := erase.Finish(ctx, archive, functions, a.Logger)
	if err != nil {
		return result, err
	}
	result.Receipts = mergeReceipts(result.Receipts, receipts)
	return result, result.SearchAgain(ctx, archive)
}

// mergeReceipts appends the later receipts to the earlier ones. Of an erasure that both have, the later one stays.
func mergeReceipts(earlier, later []erase.Receipt) []erase.Receipt {
	repeated := map[string]bool{}
	for _, receipt := range later {
		repeated[receipt.ID] = true
	}
	earlier = slices.DeleteFunc(earlier, func(receipt erase.Receipt) bool { return repeated[receipt.ID] })
	return append(earlier, later...)
}

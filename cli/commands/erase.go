package commands

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/auditcmd"
	"github.com/waltrail/waltrail/cli/compactcmd"
	"github.com/waltrail/waltrail/cli/erase"
	"github.com/waltrail/waltrail/cli/loadcmd"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/warehouse"
)

type eraseResult struct {
	DryRun bool `json:"dry_run"`
	*erase.Plan
	// Receipts also has those of earlier erasures that were finished first.
	Receipts []erase.Receipt `json:"receipts"`
}

func (r eraseResult) String() string {
	var lines []string
	if r.Plan != nil {
		lines = r.planLines()
	}
	for _, receipt := range r.Receipts {
		lines = append(
			lines,
			fmt.Sprintf(
				"erasure %s is finished; its receipt is %s, signed in %s",
				receipt.ID,
				receipt.Manifest,
				store.Seals.Key(receipt.Finished),
			),
		)
	}
	if len(lines) == 0 {
		return "no erasure is waiting"
	}
	return strings.Join(lines, "\n")
}

func (r eraseResult) planLines() (lines []string) {
	for _, t := range r.Tables {
		lines = append(lines, fmt.Sprintf("%s: %d rows, %d changes", t.Name, t.Rows, t.Changes))
		if t.Live > 0 {
			lines = append(
				lines,
				fmt.Sprintf(
					"  %d still live in the source, and will return: delete them there, and erase them by their own or their parent's key",
					t.Live,
				),
			)
		}
	}
	for _, note := range r.Notes {
		lines = append(lines, "note: "+note)
	}
	switch {
	case len(r.Tables) == 0:
		lines = append(lines, "no row of the archive matches")
	case r.DryRun:
		lines = append(lines, "dry run: nothing was erased")
	}
	return lines
}

type eraseFlags struct {
	tables, where                 []string
	whereFile                     string
	dryRun, remote, resume, force bool

	keys       cli.KeyFlags
	compacting compactcmd.Flags
	auditing   auditcmd.Flags
	loading    loadcmd.Flags
}

func eraseCommand(a *cli.App) *cobra.Command {
	var f eraseFlags
	command := &cobra.Command{
		Use:   "erase",
		Short: "Remove every version of some rows from the archive, with a signed receipt",
		Long: `Remove every version of some rows, and of those that link to them, from history, batches, the warehouse and old S3 versions.
Delete them in the source first. Values of one column are alternatives, and different columns must all match.
It runs compact, audit and load itself, so give it the same configuration as those, or add --remote.`,
		Example: `  waltrail erase --config waltrail.yaml --table users --where email=ann@example.com --dry-run
  waltrail erase --config waltrail.yaml --table users --where id=7 --where id=8 --json > receipt.json`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return f.run(command.Context(), a) },
	}
	flags := command.Flags()
	flags.StringArrayVar(&f.tables, "table", nil, "the `table` that has the subjects")
	flags.StringArrayVar(&f.where, "where", nil, "erase rows that have ever had `COLUMN=VALUE`")
	flags.StringVar(&f.whereFile, "where-file", "", "a `file` with one COLUMN=VALUE on each line")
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

func (f *eraseFlags) subjects(ctx context.Context) (s erase.Subjects, err error) {
	conditions := f.where
	if f.whereFile != "" {
		content, err := os.ReadFile(f.whereFile)
		if err != nil {
			return s, cli.Usage(problem.New("check --where-file", err))
		}
		for line := range strings.Lines(strings.TrimPrefix(string(content), "\uFEFF")) {
			if strings.TrimSpace(line) != "" {
				conditions = append(conditions, line)
			}
		}
	}
	if s.Tables, err = tablefilter.Parse(f.tables); err == nil {
		s.Where, err = rowfilter.Parse(conditions)
	}
	switch {
	case err != nil:
		return s, cli.Usage(err)
	case f.resume && (len(s.Where) > 0 || f.dryRun):
		return s, cli.Usagef(
			"leave it out: a new erasure finishes the earlier ones too",
			"--resume takes no --where and no --dry-run",
		)
	case !f.resume && (len(s.Tables) == 0 || len(s.Where) == 0):
		return s, cli.Usagef("give both, such as --table users --where id=7", "--table or --where is missing")
	}
	s.Settings = f.loading.Tables
	s.Force = f.force
	s.Keys, err = f.keys.Open(ctx)
	return s, err
}

func (f *eraseFlags) steps(ctx context.Context, a *cli.App, archive store.Store) (*erase.Steps, error) {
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
	return &erase.Steps{
		Compact: compactor.Run,
		Audit:   step("audit", auditor.Run).Run,
		Load: func(ctx context.Context) error {
			exists, err := warehouse.Exists(ctx, archive)
			if exists {
				_, err = loader.Run(ctx)
			}
			return err
		},
	}, err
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
	steps, err := f.steps(ctx, a, archive)
	result := eraseResult{DryRun: f.dryRun, Receipts: []erase.Receipt{}}
	if err == nil && !f.dryRun {
		result.Receipts, err = erase.Finish(ctx, archive, steps, a.Logger)
	}
	if err == nil && !f.resume {
		result.Plan, err = erase.Search(ctx, archive, subjects)
	}
	if err == nil && !f.resume && !f.dryRun && len(result.Tables) > 0 {
		var receipts []erase.Receipt
		if err = result.Send(ctx, archive); err == nil {
			receipts, err = erase.Finish(ctx, archive, steps, a.Logger)
		}
		result.Receipts = append(slices.DeleteFunc(result.Receipts, func(earlier erase.Receipt) bool {
			return slices.ContainsFunc(receipts, func(r erase.Receipt) bool { return r.ID == earlier.ID })
		}), receipts...)
	}
	if err != nil {
		return err
	}
	return cli.PrintResult(a, result)
}

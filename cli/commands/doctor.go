package commands

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/output"
	"github.com/waltrail/waltrail/cli/streamcmd"
	"github.com/waltrail/waltrail/internal/health/cost"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

type doctorResult struct {
	Findings []problem.Finding `json:"findings"`
	Bill     *cost.Bill        `json:"monthly_bill,omitempty"`
}

func (r doctorResult) String() string { return output.Findings(r.Findings) }

func doctorCommand(a *cli.App) *cobra.Command {
	flags := newSourceFlags()
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check the database and the store, and print a fix for each finding",
		Long: "Check the database and the store, and estimate the monthly bill on AWS. " +
			"The exit status is 1 if something would make waltrail fail.\n" +
			"It changes nothing in the database. In the archive it writes waltrail.json, if that is missing.",
		Example: "  waltrail doctor --source postgres://user@localhost/shop --archive s3://bucket/shop",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			return flags.With(ctx, a, func(source streamcmd.Source) error { return doctor(ctx, a, source) })
		},
	}
	flags.AddCapture(command.Flags())
	return command
}

// doctor prints the findings about the source and the store, and fails if any of them is a failure.
func doctor(ctx context.Context, a *cli.App, source streamcmd.Source) error {
	findings, workload := source.Examine(ctx)
	result := doctorResult{Findings: append(findings, checkStore(ctx, a))}
	if workload != nil {
		result.Bill = new(cost.Monthly(*workload))
		result.Findings = append(result.Findings, problem.Finding{
			Check:    "bill",
			Severity: problem.Fine,
			Detail:   fmt.Sprintf("%s, for %s", result.Bill, workload),
		})
	}

	if err := cli.PrintResult(a, result); err != nil {
		return err
	}
	for _, finding := range result.Findings {
		if finding.Severity == problem.Failure {
			return problem.New("follow their fixes, and run doctor again", errors.New("some checks failed"))
		}
	}
	return nil
}

// checkStore finds out whether --archive can be written, by preparing it as the streamer would.
func checkStore(ctx context.Context, a *cli.App) problem.Finding {
	const check = "store"
	const fix = "check --archive, and the rights to it"
	if a.Archive == "" {
		return problem.Finding{Check: check, Severity: problem.Warning, Detail: "not checked", Fix: "give --archive"}
	}

	archive, err := a.OpenStore(ctx)
	if err != nil {
		return problem.Found(check, err, fix)
	}
	if err := store.PrepareArchive(ctx, archive); err != nil {
		return problem.Found(check, err, fix)
	}
	detail := archive.Location("") + " can be written, and refuses to overwrite"
	return problem.Finding{Check: check, Severity: problem.Fine, Detail: detail}
}

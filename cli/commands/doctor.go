package commands

import (
	"context"
	"errors"
	"fmt"
	"slices"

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

func checkStore(ctx context.Context, a *cli.App) problem.Finding {
	if a.Archive == "" {
		return problem.Finding{Check: "store", Severity: problem.Warning, Detail: "not checked", Fix: "give --archive"}
	}
	archive, err := a.OpenStore(ctx)
	if err == nil {
		err = store.PrepareArchive(ctx, archive)
	}
	if err != nil {
		return problem.Found("store", err, "check --archive, and the rights to it")
	}
	return problem.Finding{
		Check:    "store",
		Severity: problem.Fine,
		Detail:   archive.Location("") + " can be written, and refuses to overwrite",
	}
}

func doctorCommand(a *cli.App) *cobra.Command {
	var flags streamcmd.SourceFlags
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check the database and the store, and print a fix for each finding",
		Long: `Check the database and the store, and estimate the monthly bill on AWS. The exit status is 1 if something would make waltrail fail.
It changes nothing in the database. In the archive it writes waltrail.json, if that is missing.`,
		Example: "  waltrail doctor --source postgres://user@localhost/shop --archive s3://bucket/shop",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return flags.With(command.Context(), a, func(source cli.Source) error {
				findings, workload := source.Examine(command.Context())
				result := doctorResult{Findings: append(findings, checkStore(command.Context(), a))}
				if workload != nil {
					result.Bill = new(cost.Monthly(*workload))
					result.Findings = append(
						result.Findings,
						problem.Finding{
							Check:    "bill",
							Severity: problem.Fine,
							Detail:   fmt.Sprintf("%s, for %s", result.Bill, workload),
						},
					)
				}
				if err := cli.PrintResult(
					a,
					result,
				); err != nil ||
					!slices.ContainsFunc(
						result.Findings,
						func(f problem.Finding) bool { return f.Severity == problem.Failure },
					) {
					return err
				}
				return problem.New("follow their fixes, and run doctor again", errors.New("some checks failed"))
			})
		},
	}
	flags.AddCapture(command.Flags())
	return command
}

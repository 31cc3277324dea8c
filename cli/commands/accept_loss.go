package commands

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/loss"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
)

type acceptLossResult struct {
	Losses manifests.Losses `json:"losses"`
}

func (r acceptLossResult) String() string {
	var lines []string
	for _, accepted := range r.Losses {
		lines = append(lines, "accepted the loss of "+accepted.String())
	}
	lines = append(lines,
		"next: check that the configuration has every privacy rule that was added while those batches were written",
		"then: waltrail run, which seals this and, where it must, copies every table again",
		"if the source is topics, then for each stale table "+change.SnapshotAdvice)
	return strings.Join(lines, "\n")
}

func acceptLossCommand(a *cli.App) *cobra.Command {
	command := &cobra.Command{
		Use:   "accept-loss",
		Short: "Give up lost or damaged batches as a recorded gap, so that the archive goes on",
		Long: `Record every batch that is missing or damaged as lost, for good.
Try a backup first: verify names the batches.
The intact batches stay in history, the streamer copies every table again if it must, and nothing is deleted.`,
		Example: "  waltrail accept-loss --archive s3://bucket/shop",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			archive, err := a.OpenArchive(ctx)
			if err != nil {
				return err
			}
			losses, err := loss.Accept(ctx, archive, a.Logger)
			if err != nil {
				return err
			}
			return cli.PrintResult(a, acceptLossResult{Losses: losses})
		},
	}
	a.AddLock(command.Flags())
	a.AddTierKeys(command.Flags())
	return command
}

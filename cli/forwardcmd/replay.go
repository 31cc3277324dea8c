package forwardcmd

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/forward"
)

func replayCommand(a *cli.App) *cobra.Command {
	var (
		flags       Flags
		from, until string
		snapshot    bool
		eventRate   int
	)
	command := &cobra.Command{
		Use:   "replay",
		Short: "Send a past range of changes, or the current rows, to a sink",
		Long:  "Send a past range of changes, or with --snapshot the rows at its end, to a sink. The sink's checkpoint stays as it is.",
		Example: `  waltrail replay --archive ./archive --to kafka://localhost:9092 --from "2026-03-04 15:00" --until "2026-03-04 16:00"
  waltrail replay --archive ./archive --to opensearch://localhost:9200 --table products --snapshot --event-rate 5000`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			sinks, err := flags.chosen(a, true)
			if err != nil {
				return err
			}
			first, firstErr := parsePoint("--from", from, false)
			last, lastErr := parsePoint("--until", until, true)
			switch err := cmp.Or(firstErr, lastErr); {
			case err != nil:
				return cli.Usage(err)
			case snapshot && from != "":
				return cli.Usagef("choose its moment with --until", "--snapshot takes no --from")
			case eventRate < 0:
				return cli.Usagef(
					"give a positive number, or 0 for no limit",
					"--event-rate %d is out of range",
					eventRate,
				)
			case snapshot:
				first, first.Snapshot = last, true
			}
			sinks[0].Rate = eventRate
			return report(
				command.Context(),
				a,
				sinks,
				func(f *forward.Forwarder, ctx context.Context) (forward.Result, error) {
					return f.Replay(ctx, first, last)
				},
			)
		},
	}
	flags.addAll(command.Flags())
	command.Flags().StringVar(&from, "from", "", "the first time or seq (default the archive's beginning)")
	command.Flags().StringVar(&until, "until", "", "the last time or seq (default the archive's end)")
	command.Flags().BoolVar(&snapshot, "snapshot", false, "send the rows instead of the changes")
	command.Flags().IntVar(&eventRate, "event-rate", 0, "the most events a second (default no limit)")
	return command
}

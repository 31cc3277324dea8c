package forwardcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/forward"
)

// replayCommand holds the flags of `replay`.
type replayCommand struct {
	Flags
	from      string
	until     string
	snapshot  bool
	eventRate int
}

func newReplayCommand(a *cli.App) *cobra.Command {
	c := &replayCommand{}
	command := &cobra.Command{
		Use:   "replay",
		Short: "Send a past range of changes, or the current rows, to a sink",
		Long: "Send a past range of changes, or with --snapshot the rows at its end, to a sink. " +
			"The sink's checkpoint stays as it is.",
		Example: `  waltrail replay --archive ./archive --to kafka://localhost:9092 ` +
			`--from "2026-03-04 15:00" --until "2026-03-04 16:00"
  waltrail replay --archive ./archive --to opensearch://localhost:9200 --table products --snapshot --event-rate 5000`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return c.run(command.Context(), a) },
	}

	flags := command.Flags()
	c.addWithSinkSettings(flags)
	flags.StringVar(&c.from, "from", "", "the first time or seq (default the archive's beginning)")
	flags.StringVar(&c.until, "until", "", "the last time or seq (default the archive's end)")
	flags.BoolVar(&c.snapshot, "snapshot", false, "send the rows instead of the changes")
	flags.IntVar(&c.eventRate, "event-rate", 0, "the most events a second (default no limit)")
	return command
}

func (c *replayCommand) run(ctx context.Context, a *cli.App) error {
	sinks, err := c.requireSinks(a)
	if err != nil {
		return err
	}
	if len(sinks) > 1 {
		return cli.Usagef("choose one with --sink", "there are %d sinks", len(sinks))
	}

	from, err := parsePoint("--from", c.from, rangeStart)
	if err != nil {
		return cli.Usage(err)
	}
	until, err := parsePoint("--until", c.until, rangeEnd)
	if err != nil {
		return cli.Usage(err)
	}
	if c.snapshot && c.from != "" {
		return cli.Usagef("choose its moment with --until", "--snapshot takes no --from")
	}
	if c.eventRate < 0 {
		return cli.Usagef("give a positive number, or 0 for no limit", "--event-rate %d is out of range", c.eventRate)
	}

	if c.snapshot {
		from = until
		from.Snapshot = true
	}
	sinks[0].Rate = c.eventRate
	return runAndReport(ctx, a, sinks, func(f *forward.Forwarder, ctx context.Context) (forward.Result, error) {
		return f.Replay(ctx, from, until)
	})
}

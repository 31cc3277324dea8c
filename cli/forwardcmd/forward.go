package forwardcmd

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/problem"
)

// forwardCommand holds the flags of `forward`.
type forwardCommand struct {
	Flags
	follow       bool
	remove       bool
	timeLimit    cli.TimeLimit
	pollInterval time.Duration
}

func newForwardCommand(a *cli.App) *cobra.Command {
	c := &forwardCommand{pollInterval: 500 * time.Millisecond}
	command := &cobra.Command{
		Use:   "forward",
		Short: "Send the changes to Kafka, search, caches and other sinks",
		Long: `Send the changes that a sink does not have yet: at least once, and in order for each key.
Each sink's checkpoint is in the archive. With no --to or --sink, all sinks of the --config file are fed.`,
		Example: `  waltrail forward --archive ./archive --to - | jq .after
  waltrail forward --archive s3://bucket/shop --to kafka://localhost:9092 --key tenant_id --follow
  waltrail forward --archive ./archive --to redis://localhost --invalidate 'users=user:{id}' --start now`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if c.remove {
				return c.removeSink(command.Context(), a)
			}
			return c.send(command.Context(), a)
		},
	}

	flags := command.Flags()
	c.addWithSinkSettings(flags)
	flags.BoolVar(&c.follow, "follow", false, "then send each new batch, and outlast any outage")
	flags.Var((*config.Duration)(&c.pollInterval), "poll-interval", "how often --follow looks for a new batch")
	c.timeLimit.Add(flags)
	flags.BoolVar(&c.remove, "remove", false, "send nothing, but delete the sink's checkpoint and dead letters")
	return command
}

func (c *forwardCommand) send(ctx context.Context, a *cli.App) error {
	sinks, err := c.requireSinks(a)
	if err != nil {
		return err
	}
	if c.pollInterval < time.Millisecond {
		return cli.Usagef("give at least 1ms", "--poll-interval %s is too short", c.pollInterval)
	}
	if c.follow {
		a.EndProgress()
	}

	// The command goes on for the other sinks, so one of several that gave up would go unnoticed.
	persist := len(sinks) > 1
	return runAndReport(ctx, a, sinks, func(f *forward.Forwarder, ctx context.Context) (forward.Result, error) {
		ctx, cancel := c.timeLimit.Apply(ctx)
		defer cancel()
		if c.follow {
			return f.Follow(ctx, c.pollInterval, persist)
		}
		return f.Run(ctx)
	})
}

// removalReport is the output of --remove.
type removalReport struct {
	Sink string `json:"removed"`
}

func (r removalReport) String() string { return "sink " + r.Sink + " is removed, and would start anew" }

func (c *forwardCommand) removeSink(ctx context.Context, a *cli.App) error {
	name, err := c.sinkName(a)
	if err != nil {
		return err
	}
	if name == "" {
		return cli.Usagef("`waltrail status` lists them", "--remove needs --sink or --to")
	}
	archive, err := a.OpenArchive(ctx)
	if err != nil {
		return err
	}

	found, err := checkpoint.Remove(ctx, archive, name)
	if err != nil {
		return err
	}
	if !found {
		return problem.Newf("`waltrail status` lists them", "the archive knows no sink %s", name)
	}
	return cli.PrintResult(a, removalReport{Sink: name})
}

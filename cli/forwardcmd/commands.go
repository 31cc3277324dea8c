package forwardcmd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/problem"
)

// All returns the commands.
func All(a *cli.App) []*cobra.Command {
	return []*cobra.Command{forwardCommand(a), replayCommand(a), deadLettersCommand(a)}
}

type results struct {
	Sinks []forward.Result `json:"sinks"`
}

func (r results) String() string {
	var text strings.Builder
	for _, s := range r.Sinks {
		fmt.Fprintf(
			&text,
			"%s: sent %d events, up to seq %d%s\n",
			s.Sink,
			s.Events,
			s.Seq,
			cli.StoppedEarly(s.CaughtUp),
		)
	}
	return text.String()
}

// report does a job for each sink, and reports on it. Rejected events are a finding.
func report(
	ctx context.Context,
	a *cli.App,
	sinks []Sink,
	job func(*forward.Forwarder, context.Context) (forward.Result, error),
) error {
	prints := slices.ContainsFunc(sinks, func(s Sink) bool { return s.prints })
	if prints {
		a.EndProgress()
	}
	archive, err := a.OpenArchive(ctx)
	if err != nil {
		return err
	}
	done, err := Each(ctx, archive, sinks, job)
	if err != nil && ctx.Err() == nil {
		return err
	}
	if prints {
		for _, r := range done {
			a.Logger.Info("sent", "sink", r.Sink, "events", r.Events, "seq", r.Seq, "caught_up", r.CaughtUp)
		}
	} else if err := cli.PrintResult(a, results{done}); err != nil {
		return err
	}
	for _, r := range done {
		if r.Rejected > 0 && ctx.Err() == nil {
			return problem.Newf(
				"`waltrail dead-letters` says why, and sends them again with --resend",
				"sink %s rejected %d events",
				r.Sink,
				r.Rejected,
			)
		}
	}
	return nil
}

func forwardCommand(a *cli.App) *cobra.Command {
	var (
		flags          Flags
		follow, remove bool
		limit          cli.TimeLimit
		poll           = 500 * time.Millisecond
	)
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
			ctx := command.Context()
			if remove {
				return flags.remove(ctx, a)
			}
			sinks, err := flags.chosen(a, false)
			if err != nil {
				return err
			}
			if poll < time.Millisecond {
				return cli.Usagef("give at least 1ms", "--poll-interval %s is too short", poll)
			}
			if follow {
				a.EndProgress()
			}
			return report(ctx, a, sinks, func(f *forward.Forwarder, ctx context.Context) (forward.Result, error) {
				ctx, cancel := limit.Apply(ctx)
				defer cancel()
				if follow {
					return f.Follow(ctx, poll, len(sinks) > 1)
				}
				return f.Run(ctx)
			})
		},
	}
	flags.addAll(command.Flags())
	command.Flags().BoolVar(&follow, "follow", false, "then send each new batch, and outlast any outage")
	command.Flags().Var((*config.Duration)(&poll), "poll-interval", "how often --follow looks for a new batch")
	limit.Add(command.Flags())
	command.Flags().BoolVar(&remove, "remove", false, "send nothing, but delete the sink's checkpoint and dead letters")
	return command
}

// named returns the name of the one sink that is meant, which need not be configured, or "".
func (f *Flags) named(a *cli.App) (string, error) {
	sinks, err := f.Sinks(a)
	if err == nil && f.spec.to != "" {
		return sinks[0].Name, nil
	}
	return f.name, err
}

type removed struct {
	Sink string `json:"removed"`
}

func (r removed) String() string { return "sink " + r.Sink + " is removed, and would start anew" }

func (f *Flags) remove(ctx context.Context, a *cli.App) error {
	name, err := f.named(a)
	if err == nil && name == "" {
		err = cli.Usagef("`waltrail status` lists them", "--remove needs --sink or --to")
	}
	if err != nil {
		return err
	}
	archive, err := a.OpenArchive(ctx)
	if err != nil {
		return err
	}
	if found, err := checkpoint.Remove(ctx, archive, name); err != nil {
		return err
	} else if !found {
		return problem.Newf("`waltrail status` lists them", "the archive knows no sink %s", name)
	}
	return cli.PrintResult(a, removed{name})
}

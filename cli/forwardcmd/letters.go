package forwardcmd

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/safetext"
)

// deadLettersCommand holds the flags of `dead-letters`.
type deadLettersCommand struct {
	Flags
	resend  bool
	discard bool
	limit   int
}

func newDeadLettersCommand(a *cli.App) *cobra.Command {
	c := &deadLettersCommand{}
	command := &cobra.Command{
		Use:   "dead-letters",
		Short: "List the events that sinks have rejected, send them again, or discard them",
		Long: "List the events that sinks have rejected for good. " +
			"--resend makes each anew from the archive, under the sink's present settings,\n" +
			"and follows it with the later events of its key. It waits while a forwarder is busy with that sink.",
		Example: `  waltrail dead-letters --archive ./archive
  waltrail dead-letters --config waltrail.yaml --sink search --resend`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return c.run(command.Context(), a) },
	}

	flags := command.Flags()
	c.addWithSinkSettings(flags)
	flags.BoolVar(&c.resend, "resend", false, "send them again")
	flags.BoolVar(&c.discard, "discard", false, "delete all of one sink's")
	flags.IntVar(&c.limit, "limit", 1000, "the most to list, or 0 for all")
	return command
}

func (c *deadLettersCommand) run(ctx context.Context, a *cli.App) error {
	if c.resend && c.discard {
		return cli.Usagef("choose one", "--resend and --discard are both given")
	}
	if c.limit < 0 {
		return cli.Usagef("give a positive number, or 0 for all", "--limit %d is out of range", c.limit)
	}
	if !c.resend {
		return c.listOrDiscard(ctx, a)
	}

	sinks, err := c.requireSinks(a)
	if err != nil {
		return err
	}
	return runAndReport(ctx, a, sinks, (*forward.Forwarder).Resend)
}

func (c *deadLettersCommand) listOrDiscard(ctx context.Context, a *cli.App) error {
	name, err := c.sinkName(a)
	if err != nil {
		return err
	}
	limit := c.limit
	if c.discard {
		if name == "" {
			return cli.Usagef("`waltrail dead-letters` shows the sinks", "--discard needs --sink or --to")
		}
		limit = 0
	}
	archive, err := a.OpenArchive(ctx)
	if err != nil {
		return err
	}

	letters, err := checkpoint.Letters(ctx, archive, name, limit)
	if err != nil {
		return err
	}
	if c.discard {
		if err := checkpoint.DiscardLetters(ctx, archive, letters); err != nil {
			return err
		}
	}
	return cli.PrintResult(a, letterReport{Letters: letters, Discarded: c.discard})
}

// letterReport is the output of listing or discarding.
type letterReport struct {
	Letters   []checkpoint.Letter `json:"dead_letters"`
	Discarded bool                `json:"discarded"`
}

func (r letterReport) String() string {
	if r.Discarded {
		return fmt.Sprintf("discarded %d dead letters", len(r.Letters))
	}
	if len(r.Letters) == 0 {
		return "there are no dead letters"
	}
	var text strings.Builder
	for _, l := range r.Letters {
		reason := safetext.Quote(l.Reason)
		fmt.Fprintf(&text, "%s  seq %d step %d  %s %q: %s\n", l.Sink, l.Seq, l.Step, l.Op, l.Table, reason)
	}
	return text.String()
}

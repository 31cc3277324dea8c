package forwardcmd

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
)

type letterList struct {
	Letters   []checkpoint.Letter `json:"dead_letters"`
	Discarded bool                `json:"discarded"`
}

func (l letterList) String() string {
	if l.Discarded {
		return fmt.Sprintf("discarded %d dead letters", len(l.Letters))
	}
	var text strings.Builder
	for _, letter := range l.Letters {
		fmt.Fprintf(
			&text,
			"%s  seq %d step %d  %s %q: %s\n",
			letter.Sink,
			letter.Seq,
			letter.Step,
			letter.Op,
			letter.Table,
			letter.Reason,
		)
	}
	return cmp.Or(text.String(), "there are no dead letters")
}

func deadLettersCommand(a *cli.App) *cobra.Command {
	var (
		flags           Flags
		resend, discard bool
		limit           int
	)
	command := &cobra.Command{
		Use:   "dead-letters",
		Short: "List the events that sinks have rejected, send them again, or discard them",
		Long: `List the events that sinks have rejected for good. --resend makes each anew from the archive, under the sink's present settings,
and follows it with the later events of its key. It waits while a forwarder is busy with that sink.`,
		Example: `  waltrail dead-letters --archive ./archive
  waltrail dead-letters --config waltrail.yaml --sink search --resend`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			if resend && discard {
				return cli.Usagef("choose one", "--resend and --discard are both given")
			} else if limit < 0 {
				return cli.Usagef("give a positive number, or 0 for all", "--limit %d is out of range", limit)
			} else if resend {
				sinks, err := flags.chosen(a, false)
				if err != nil {
					return err
				}
				return report(ctx, a, sinks, (*forward.Forwarder).Resend)
			}
			name, err := flags.named(a)
			if err != nil {
				return err
			}
			if discard && name == "" {
				return cli.Usagef("`waltrail dead-letters` shows the sinks", "--discard needs --sink or --to")
			} else if discard {
				limit = 0
			}
			archive, err := a.OpenArchive(ctx)
			list := letterList{Discarded: discard}
			if err == nil {
				list.Letters, err = checkpoint.Letters(ctx, archive, name, limit)
			}
			if err == nil && discard {
				err = checkpoint.Discard(ctx, archive, list.Letters)
			}
			if err != nil {
				return err
			}
			return cli.PrintResult(a, list)
		},
	}
	flags.addAll(command.Flags())
	command.Flags().BoolVar(&resend, "resend", false, "send them again")
	command.Flags().BoolVar(&discard, "discard", false, "delete all of one sink's")
	command.Flags().IntVar(&limit, "limit", 1000, "the most to list, or 0 for all")
	return command
}

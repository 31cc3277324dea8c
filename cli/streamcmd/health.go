package streamcmd

import (
	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/streamer/monitor"
)

func healthCommand() *cobra.Command {
	var listen string
	command := &cobra.Command{
		Use:     "health",
		Short:   "Exit 0 if the streamer at --listen is healthy",
		Example: "  waltrail health --listen 127.0.0.1:9477",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := cli.Required("listen", listen, "127.0.0.1:9477"); err != nil {
				return err
			}
			return monitor.Check(command.Context(), listen)
		},
	}
	command.Flags().StringVar(&listen, "listen", "", "the streamer's `address`")
	return command
}

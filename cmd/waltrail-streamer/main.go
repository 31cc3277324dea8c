// Command waltrail-streamer is the container's program. It has the commands that work on the source,
// reads only PostgreSQL, and links none of the functions.
package main

import (
	"os"

	"github.com/spf13/cobra"
	// The image has no certificate files.
	_ "golang.org/x/crypto/x509roots/fallback"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/streamcmd"
)

func main() {
	os.Exit(cli.Main("waltrail-streamer", os.Args[1:], func(a *cli.App) []*cobra.Command {
		return streamcmd.All(a, nil)
	}))
}

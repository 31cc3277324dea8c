// Command waltrail-streamer is the container's program: waltrail's commands for PostgreSQL, and none of the later steps.
package main

import (
	"os"

	// The image has no certificate files.
	_ "golang.org/x/crypto/x509roots/fallback"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/streamcmd"
)

func main() {
	os.Exit(cli.Main("waltrail-streamer", os.Args[1:], streamcmd.All))
}

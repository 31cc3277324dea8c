// Command waltrail archives a database's changes as Parquet.
package main

import (
	"os"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/commands"
)

func main() {
	os.Exit(cli.Main("waltrail", os.Args[1:], commands.All))
}

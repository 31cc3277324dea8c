// Command waltrail archives a database's changes as Parquet.
package main

import (
	"os"

	"github.com/waltrail/waltrail/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}

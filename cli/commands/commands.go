// Package commands has the commands that read an archive or join several steps, and lists them all.
package commands

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/auditcmd"
	"github.com/waltrail/waltrail/cli/compactcmd"
	"github.com/waltrail/waltrail/cli/forwardcmd"
	"github.com/waltrail/waltrail/cli/loadcmd"
	"github.com/waltrail/waltrail/cli/sources"
	"github.com/waltrail/waltrail/cli/streamcmd"
)

// All returns every command of the waltrail program.
func All(a *cli.App) []*cobra.Command {
	a.Sources = sources.Others
	return slices.Concat([]*cobra.Command{
		runCommand(a), compactcmd.Command(a), auditcmd.Command(a), auditcmd.PublicKey(a), loadcmd.Command(a),
		statusCommand(a), queryCommand(a), restoreCommand(a), verifyCommand(a),
		historyCommand(a), transactionsCommand(a), undoCommand(a), eraseCommand(a), holdCommand(a),
		diffCommand(a), copyCommand(a), doctorCommand(a), handoverCommand(a),
	}, forwardcmd.All(a), streamcmd.All(a))
}

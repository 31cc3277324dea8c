package cli

import "github.com/spf13/cobra"

func (a *app) runCommand() *cobra.Command {
	command := a.streamCommand()
	command.Use, command.Short = "run", "Archive a database"
	command.Example = "  waltrail run --source postgres://user@localhost/shop --archive ./archive"
	return command
}

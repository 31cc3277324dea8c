package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// choiceValue is the value of a flag that takes one of a few words.
type choiceValue interface {
	Words() []string
}

// addCompletions lets a shell complete the values of such flags, in a command and all of its subcommands.
func addCompletions(command *cobra.Command) {
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		choice, isChoice := flag.Value.(choiceValue)
		if !isChoice {
			return
		}
		complete := cobra.FixedCompletions(choice.Words(), cobra.ShellCompDirectiveNoFileComp)
		// This fails only for a flag that is unknown or registered twice.
		_ = command.RegisterFlagCompletionFunc(flag.Name, complete)
	})
	for _, child := range command.Commands() {
		addCompletions(child)
	}
}

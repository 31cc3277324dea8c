package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// addCompletions has a shell offer the words that a flag takes.
func addCompletions(command *cobra.Command) {
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if choice, isChoice := flag.Value.(interface{ Words() []string }); isChoice {
			_ = command.RegisterFlagCompletionFunc(
				flag.Name,
				cobra.FixedCompletions(choice.Words(), cobra.ShellCompDirectiveNoFileComp),
			) // each flag comes once
		}
	})
	for _, child := range command.Commands() {
		addCompletions(child)
	}
}

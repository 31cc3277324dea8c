package commands

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cli"
)

func TestEveryCommandHasAnExampleAndSharedFlagsAgree(t *testing.T) {
	types := map[string]string{}
	for _, command := range All(new(cli.App)) {
		if !strings.HasPrefix(command.Example, "  waltrail "+command.Name()) {
			t.Errorf("%s has no example", command.Name())
		}
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			here := flag.Value.Type()
			elsewhere, seen := types[flag.Name]
			if !seen {
				types[flag.Name] = here
			} else if here != elsewhere {
				t.Errorf("--%s takes a %s in %s, and a %s elsewhere", flag.Name, here, command.Name(), elsewhere)
			}
		})
	}
}

func sortedCommands() []*cobra.Command {
	commands := All(new(cli.App))
	slices.SortFunc(commands, func(a, b *cobra.Command) int { return strings.Compare(a.Name(), b.Name()) })
	return commands
}

func TestSettingsAreTheFlagsOfAllCommands(t *testing.T) {
	names := []string{"archive", "cpu-profile", "json", "log-level"}
	for _, command := range All(new(cli.App)) {
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if !slices.Contains(cli.NotInFile, flag.Name) {
				names = append(names, flag.Name)
			}
		})
	}
	slices.Sort(names)
	require.Equal(t, slices.Compact(names), cli.Settings, "cli.Settings should list every flag")
}

// A command that lacked the other sources would claim that the program reads only PostgreSQL.
func TestEveryCommandWithASourceKnowsAllKinds(t *testing.T) {
	for _, name := range []string{"run", "stream", "init", "teardown", "diff", "doctor", "handover"} {
		t.Run(name, func(t *testing.T) {
			var failure error
			cli.Main("waltrail", []string{name, "--source", "unheard-of://x"}, func(a *cli.App) []*cobra.Command {
				commands := All(a)
				command := commands[slices.IndexFunc(commands, func(c *cobra.Command) bool { return c.Name() == name })]
				run := command.RunE
				command.RunE = func(command *cobra.Command, args []string) error {
					failure = run(command, args)
					return nil
				}
				return commands
			})
			require.ErrorContains(t, failure, `unknown scheme "unheard-of"`)
		})
	}
}

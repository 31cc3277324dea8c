package commands

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
)

func TestEveryCommandHasAnExampleAndSharedFlagsAgree(t *testing.T) {
	types := map[string]string{}
	for _, command := range All(new(cli.App)) {
		if !strings.HasPrefix(command.Example, "  waltrail "+command.Name()) {
			t.Errorf("%s has no example", command.Name())
		}
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if types[flag.Name] = cmp.Or(types[flag.Name], flag.Value.Type()); types[flag.Name] != flag.Value.Type() {
				t.Errorf(
					"--%s takes a %s in %s, and a %s elsewhere",
					flag.Name,
					flag.Value.Type(),
					command.Name(),
					types[flag.Name],
				)
			}
		})
	}
}

func TestSettingsAreTheFlagsOfAllCommands(t *testing.T) {
	names := []string{"archive", "cpu-profile", "json", "log-level"}
	for _, command := range All(new(cli.App)) {
		command.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	}
	slices.Sort(names)
	if names = slices.DeleteFunc(
		slices.Compact(names),
		func(name string) bool { return slices.Contains(cli.NotInFile, name) },
	); !slices.Equal(
		names,
		cli.Settings,
	) {
		t.Fatalf("cli.Settings should be %#v", names)
	}
}

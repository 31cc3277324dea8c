package commands

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
)

// parseOnly runs a command line up to where its command would start. It returns that command, or nil if the line was
// refused, and what was written to standard error.
func parseOnly(t *testing.T, args ...string) (started *cobra.Command, stderr string) {
	log, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	defer log.Close()
	original := os.Stderr
	os.Stderr = log
	defer func() { os.Stderr = original }()

	cli.Main("waltrail", args, func(a *cli.App) []*cobra.Command {
		commands := All(a)
		for _, command := range commands {
			command.Args = cobra.ArbitraryArgs
			command.RunE = func(command *cobra.Command, _ []string) error {
				started = command
				return nil
			}
		}
		return commands
	})
	written, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	return started, string(written)
}

// twoValues returns two different values that a flag accepts.
func twoValues(flag *pflag.Flag) []string {
	if choice, isChoice := flag.Value.(interface{ Words() []string }); isChoice {
		return choice.Words()[:2]
	}
	switch flag.Value.Type() {
	case "bool":
		return []string{"true", "false"}
	case "duration":
		return []string{"1s", "2s"}
	case "yaml":
		if flag.Name == "sinks" {
			return []string{"{a: '-'}", "{b: '-'}"}
		}
		return []string{"{a: {current: view}}", "{b: {current: view}}"}
	}
	return []string{"1", "2"}
}

func TestEveryFlagThatIsGivenTwiceIsHonouredOrRefused(t *testing.T) {
	for _, command := range All(new(cli.App)) {
		// Once it has been parsed, a command also has the flags that all commands share.
		parsed, _ := parseOnly(t, command.Name())
		parsed.Flags().VisitAll(func(flag *pflag.Flag) {
			values := twoValues(flag)
			name := "--" + flag.Name
			if flag.Name == "help" {
				return
			}
			started, stderr := parseOnly(t, command.Name(), name+"="+values[0], name+"="+values[1])
			if started == nil {
				require.Contains(t, stderr, "is given twice", "%s %s", command.Name(), name)
				return
			}
			switch value := started.Flags().Lookup(flag.Name).Value.(type) {
			case pflag.SliceValue:
				require.Equal(t, values, value.GetSlice(), "%s %s", command.Name(), name)
			case *tableconfig.Settings:
				require.Len(t, value.Entries, 2)
			default:
				require.Equal(t, "--sinks", name, "%s keeps only one value", command.Name())
			}
		})
	}
}

func TestARepeatIsFoundInAnySpellingAndShowsNoValue(t *testing.T) {
	for _, args := range [][]string{
		{"--archive", "hunter2", "status", "--archive=b"},
		{"stream", "--flush-interval", "1s", "--FLUSH_INTERVAL", "2s"},
		{"transactions", "--until", "today", "--to", "yesterday"},
	} {
		_, stderr := parseOnly(t, args...)
		require.Contains(t, stderr, "is given twice", args)
		require.NotContains(t, stderr, "hunter2")
	}
	started, _ := parseOnly(t, "status", "--json", "--archive", "a", "--json", "--archive", "a")
	require.NotNil(t, started, "the same value twice is honoured")
}

package commands

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/internal/config"
)

var (
	// typedCommand matches a command line in the docs, and captures its command and its arguments.
	typedCommand = regexp.MustCompile("(?m)(?:^|`|&& |\\$ )waltrail ([a-z-]+)((?:\\\\\n|[^`#|>&\n])*)")
	typedFlag    = regexp.MustCompile(` --([a-z-]+)`)
	// link matches a link within the repository, and captures its file and its anchor.
	link        = regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\w-]`)
	yamlBlock   = regexp.MustCompile("(?s)```yaml\n(.*?)```")
)

// readDocs returns the text of each page under docs, and of the further files named, by path.
func readDocs(t *testing.T, further ...string) map[string]string {
	paths, err := filepath.Glob(root + "docs/*.md")
	require.NoError(t, err)
	for _, name := range further {
		paths = append(paths, root+name)
	}

	pages := map[string]string{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		pages[path] = string(content)
	}
	return pages
}

func TestDocsNameWhatExists(t *testing.T) {
	commands := map[string]*cobra.Command{}
	for _, command := range All(new(cli.App)) {
		commands[command.Name()] = command
	}

	flagsFound := 0
	for page, text := range readDocs(t, "README.md", "CONTRIBUTING.md") {
		flagsFound += checkCommandLines(t, page, text, commands)
		checkLinks(t, page, text)
	}
	require.GreaterOrEqual(t, flagsFound, 50)
}

// checkCommandLines checks the commands and flags that a page shows, and returns the number of flags.
func checkCommandLines(t *testing.T, page, text string, commands map[string]*cobra.Command) (flagsFound int) {
	globalFlags := []string{"archive", "config", "json", "help"}
	for _, match := range typedCommand.FindAllStringSubmatch(text, -1) {
		name := match[1]
		typedFlags := typedFlag.FindAllStringSubmatch(match[2], -1)
		flagsFound += len(typedFlags)

		command := commands[name]
		if command == nil {
			// Outside backquotes it may be a sentence that starts with the program's name.
			isCode := strings.HasPrefix(match[0], "`")
			if isCode && name != "version" && name != "completion" {
				t.Errorf("%s: %s is no command", page, match[0])
			}
			continue
		}
		for _, typed := range typedFlags {
			if command.Flags().Lookup(typed[1]) == nil && !slices.Contains(globalFlags, typed[1]) {
				t.Errorf("%s: %s has no flag --%s", page, name, typed[1])
			}
		}
	}
	return flagsFound
}

func checkLinks(t *testing.T, page, text string) {
	for _, match := range link.FindAllStringSubmatch(text, -1) {
		file := cmp.Or(match[1], filepath.Base(page))
		if !linkTargetExists(filepath.Join(filepath.Dir(page), file), match[2]) {
			t.Errorf("%s: the link %s leads nowhere", page, match[0])
		}
	}
}

func linkTargetExists(path, anchor string) bool {
	if anchor == "" {
		_, err := os.Stat(path)
		return err == nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return false
	}
	for _, match := range heading.FindAllStringSubmatch(string(content), -1) {
		hyphenated := strings.ReplaceAll(strings.ToLower(match[1]), " ", "-")
		if notInAnchor.ReplaceAllString(hyphenated, "") == anchor {
			return true
		}
	}
	return false
}

func TestTheDocsConfigurationIsUnderstood(t *testing.T) {
	checked := 0
	for page, text := range readDocs(t) {
		for _, block := range yamlBlock.FindAllStringSubmatch(text, -1) {
			file := filepath.Join(t.TempDir(), filepath.Base(page))
			require.NoError(t, os.WriteFile(file, []byte(block[1]), 0o600))
			flags := runCommand(new(cli.App)).Flags()
			require.NoError(t, config.ApplyFile(flags, file, cli.Settings, cli.NotInFile))
			checked++
		}
	}
	require.GreaterOrEqual(t, checked, 4)
}

//go:build integration

package commands

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/internal/testenv"
)

// moduleName matches the start of a Terraform input or output, or else an attribute of an input's type.
var moduleName = regexp.MustCompile(
	`(?m)^(variable|output) "(\w+)"|(\w+) += (?:optional\(|string$|number$|bool$|list\(string\)$)`,
)

func TestPromisedNamesStay(t *testing.T) {
	var present []string
	for _, command := range sortedCommands() {
		name := "command " + command.Name()
		present = append(present, name)
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			present = append(present, name+" --"+flag.Name)
		})
	}
	for _, key := range cli.Settings {
		present = append(present, "setting "+key)
	}
	present = append(present, terraformNames(t)...)
	testenv.KeepPromises(t, "testdata/promises.txt", present)
}

// terraformNames lists the Terraform module's inputs, their attributes, and its outputs.
func terraformNames(t *testing.T) []string {
	paths, err := filepath.Glob(root + "infra/*.tf")
	require.NoError(t, err)

	var names []string
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		var block string
		for _, match := range moduleName.FindAllStringSubmatch(string(content), -1) {
			blockKind := match[1]
			blockName := match[2]
			attribute := match[3]
			if blockKind != "" {
				block = "module " + blockKind + " " + blockName
				names = append(names, block)
			} else if attribute != "type" {
				names = append(names, block+" "+attribute)
			}
		}
	}
	return names
}

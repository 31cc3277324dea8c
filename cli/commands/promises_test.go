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

func TestPromisedNamesStay(t *testing.T) {
	var present []string
	for _, command := range sortedCommands() {
		present = append(present, "command "+command.Name())
		command.Flags().
			VisitAll(func(flag *pflag.Flag) { present = append(present, "command "+command.Name()+" --"+flag.Name) })
	}
	for _, key := range cli.Settings {
		present = append(present, "setting "+key)
	}
	modules, _ := filepath.Glob(root + "infra/*.tf")
	for _, path := range modules {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		var block string
		for _, match := range moduleName.FindAllStringSubmatch(string(content), -1) {
			if match[1] != "" {
				block = "module " + match[1] + " " + match[2]
				present = append(present, block)
			} else if match[3] != "type" {
				present = append(present, block+" "+match[3])
			}
		}
	}
	testenv.KeepPromises(t, "testdata/promises.txt", present)
}

// moduleName matches an input or an output, or an attribute of an input's type.
var moduleName = regexp.MustCompile(
	`(?m)^(variable|output) "(\w+)"|(\w+) += (?:optional\(|string$|number$|bool$|list\(string\)$)`,
)

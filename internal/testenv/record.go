package testenv

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var record = flag.Bool("record", false, "add what is new to the lists of promises")

// KeepPromises compares the names that a file promises with the present ones. It fails if a promised name is gone,
// or a present one is not in the file. The flag -record adds the new names, and never removes one.
func KeepPromises(t testing.TB, path string, present []string) {
	t.Helper()
	content, _ := os.ReadFile(path)
	promised := strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range promised {
		if !slices.Contains(present, line) {
			t.Errorf("a release has promised %q, which is gone", line)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, present))))
	if *record {
		require.NoError(t, os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o666))
	} else if len(all) > len(promised) {
		t.Errorf("%s lacks %.500q; run `make promises`", path,
			slices.DeleteFunc(all, func(line string) bool { return slices.Contains(promised, line) }))
	}
}

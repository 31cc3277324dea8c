package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/internal/store"
)

// Version returns the module version that this program was built from, or "(devel)".
func Version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}

type versionResult struct {
	Version string `json:"version"`
	Format  int    `json:"format"`
	Go      string `json:"go"`
}

func (v versionResult) String() string {
	return fmt.Sprintf("waltrail %s, archive format %d, %s", v.Version, v.Format, v.Go)
}

func (a *App) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version, and the archive format that it writes",
		Example: "  waltrail version --json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return PrintResult(a, versionResult{Version: Version(), Format: store.Format, Go: runtime.Version()})
		},
	}
}

package restore

import (
	"fmt"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/tables/state"
)

// checkMasks refuses to pass hashes and placeholders off as the source's values, unless the options accept that.
func checkMasks(tables []state.Table, options Options) error {
	var masked []string
	for _, table := range tables {
		for _, column := range table.Columns {
			if column.Mask == change.Hash || column.Mask == change.Redact {
				masked = append(masked, fmt.Sprintf("%s.%s (%s)", table.Name, column.Name, column.Mask))
			}
		}
	}
	if len(masked) == 0 {
		return nil
	}

	columns := strings.Join(masked, ", ")
	if !options.Masked && !options.Force {
		const fix = "restore their hashes and placeholders with --masked, or choose other tables with --table"
		return problem.Newf(fix, "the archive does not have the real values of %s", columns)
	}
	options.Logger.Warn("some columns get hashes or placeholders, and not their real values", "columns", columns)
	return nil
}

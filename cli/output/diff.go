package output

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/cli/diff"
)

// maxKeysShown is the most differing rows that are listed for one table.
const maxKeysShown = 20

// Diff returns the differences in each table that has any, and last the verdict.
func Diff(result diff.Result) string {
	var text strings.Builder
	var rows, unequalTables int64
	for _, table := range result.Tables {
		rows += table.Rows
		if !table.Equal() {
			unequalTables++
			writeDifferences(&text, table)
		}
	}

	if result.Equal {
		fmt.Fprintf(&text, "EQUAL: %d tables, %d rows", len(result.Tables), rows)
	} else {
		fmt.Fprintf(&text, "NOT EQUAL: %d of %d tables", unequalTables, len(result.Tables))
	}
	if result.Uncaptured != "" {
		text.WriteString(", and some are not archived: " + printable(result.Uncaptured))
	}
	if result.Sampled {
		text.WriteString(" (a sample, which cannot show extra rows)")
	}
	return text.String()
}

func writeDifferences(text *strings.Builder, table diff.Table) {
	name := printable(table.String())
	if table.Problem != "" {
		fmt.Fprintf(text, "%s: %s\n", name, printable(table.Problem))
	}
	differing := table.Missing + table.Extra + table.Different
	if differing > 0 {
		fmt.Fprintf(text, "%s: %d missing from the archive, %d extra, %d different\n",
			name, table.Missing, table.Extra, table.Different)
	}

	shown := table.Keys[:min(len(table.Keys), maxKeysShown)]
	for _, row := range shown {
		fmt.Fprintf(text, "  %-9s", row.How)
		for _, column := range slices.Sorted(maps.Keys(row.Key)) {
			fmt.Fprintf(text, " %s=%s", printable(column), strconv.Quote(row.Key[column]))
		}
		text.WriteByte('\n')
	}
	if len(table.Keys) > maxKeysShown {
		fmt.Fprintf(text, "  and %d more; --json lists up to 1,000\n", differing-maxKeysShown)
	}

	if table.InsertOnly {
		text.WriteString("  It is insert-only, so its updates and deletes are not archived. " +
			"`waltrail doctor` prints the fix.\n")
	}
}

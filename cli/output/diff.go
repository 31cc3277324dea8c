package output

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/cli/diff"
)

const keysShown = 20

// Diff names each table that differs, and ends with the verdict.
func Diff(r diff.Result) string {
	var text strings.Builder
	var rows, unequal int64
	for _, t := range r.Tables {
		rows += t.Rows
		if t.Equal() {
			continue
		}
		unequal++
		differing := t.Missing + t.Extra + t.Different
		if t.Problem != "" {
			fmt.Fprintf(&text, "%s: %s\n", plain(t.String()), plain(t.Problem))
		}
		if differing > 0 {
			fmt.Fprintf(
				&text,
				"%s: %d missing from the archive, %d extra, %d different\n",
				plain(t.String()),
				t.Missing,
				t.Extra,
				t.Different,
			)
		}
		for _, d := range t.Keys[:min(len(t.Keys), keysShown)] {
			fmt.Fprintf(&text, "  %-9s", d.How)
			for _, column := range slices.Sorted(maps.Keys(d.Key)) {
				fmt.Fprintf(&text, " %s=%s", plain(column), strconv.Quote(d.Key[column]))
			}
			text.WriteByte('\n')
		}
		if len(t.Keys) > keysShown {
			fmt.Fprintf(&text, "  and %d more; --json lists up to 1,000\n", differing-keysShown)
		}
		if t.InsertOnly {
			text.WriteString(
				"  It is insert-only, so its updates and deletes are not archived. `waltrail doctor` prints the fix.\n",
			)
		}
	}
	verdict := fmt.Sprintf("EQUAL: %d tables, %d rows", len(r.Tables), rows)
	if !r.Equal {
		verdict = fmt.Sprintf("NOT EQUAL: %d of %d tables", unequal, len(r.Tables))
	}
	if r.Uncaptured != "" {
		verdict += ", and some are not archived: " + plain(r.Uncaptured)
	}
	if r.Sampled {
		verdict += " (a sample, which cannot show extra rows)"
	}
	return text.String() + verdict
}

package scaffold

import (
	"cmp"
	"reflect"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// Reasons why a table of any source is stale. They are stored in markers.
const (
	StaleDiffers = "diff found rows that differ"
	StaleRules   = "its rules changed"
)

// SummarizeChange returns the What of the marker that takes a captured table from one schema to the next.
// RuleChanges comes from privacy.RuleChanges, and stale is the marker's reason, if it has one.
func SummarizeChange(old, table *change.Table, ruleChanges []string, stale string) string {
	changes := append(privacy.SchemaChanges(old, table), ruleChanges...)
	if stale == "" && len(changes) == 0 && change.OnlyRelativesDiffer(old, table) {
		changes = append(changes, summarizeRelatives(old, table))
	}
	return cmp.Or(strings.Join(changes, "; "), stale, "alter table")
}

func summarizeRelatives(old, table *change.Table) string {
	if !reflect.DeepEqual(old.Enums, table.Enums) {
		return "record enum labels"
	}
	return "record foreign keys"
}

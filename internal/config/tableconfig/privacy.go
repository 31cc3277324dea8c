package tableconfig

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
)

// Keep is the rule of a column that has been reviewed, and is archived as it is.
const Keep change.Mask = "keep"

// NoTier is the setting that takes a table out of its tier.
const NoTier = "none"

// Privacy has an entry's settings for personal data. A zero field means that the entry does not have that setting.
type Privacy struct {
	// Columns has the rules by column name.
	Columns map[string]change.Mask
	// NewColumns is the rule for columns that are added later: Keep or change.Withhold.
	NewColumns change.Mask
	// Rows is the row filter. It is empty, and not nil, for `rows: all`.
	Rows rowfilter.Filter
	Tier string
	// Retention points to 0 for `retention: forever`.
	Retention *time.Duration
	Links     []Link
}

// Link says that Column has values of a parent table's column, so that erasing a parent row erases this table's too.
type Link struct {
	Column       string
	Parent       tablefilter.Patterns
	ParentColumn string
}

// Merge combines the entries that match a table, with later ones overriding earlier ones. The result has the column
// rules under the table's own spelling of the names, and no Links.
func Merge(entries []*Entry, table *change.Table) Privacy {
	merged := Privacy{Columns: map[string]change.Mask{}}
	for _, entry := range entries {
		maps.Copy(merged.Columns, entry.rulesFor(table))
		if entry.Rows != nil {
			merged.Rows = entry.Rows
		}
		merged.NewColumns = cmp.Or(entry.NewColumns, merged.NewColumns)
		merged.Tier = cmp.Or(entry.Tier, merged.Tier)
		merged.Retention = cmp.Or(entry.Retention, merged.Retention)
	}
	return merged
}

// rulesFor returns the column rules that match a table's columns, under the table's spelling of their names. A rule
// with exactly that spelling wins over one that differs in letter case.
func (p *Privacy) rulesFor(table *change.Table) map[string]change.Mask {
	rules := map[string]change.Mask{}
	for _, typed := range slices.Sorted(maps.Keys(p.Columns)) {
		for _, position := range table.FindColumns(typed) {
			name := table.Columns[position].Name
			rule, exact := p.Columns[name]
			if !exact {
				rule = p.Columns[typed]
			}
			rules[name] = rule
		}
	}
	return rules
}

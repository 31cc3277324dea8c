package privacy

// This file puts the difference between two table schemas into phrases, which are archived in schema markers.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
)

// phrases is a list of short descriptions, such as "drop column ssn".
type phrases []string

func (p *phrases) addf(format string, args ...any) {
	*p = append(*p, fmt.Sprintf(format, args...))
}

// columnRule is a column's name and its mask, if any.
type columnRule struct {
	name string
	mask change.Mask
}

// columnRules returns every column of the source by id, including those that are left out of the archive.
func columnRules(table *change.Table) map[int32]columnRule {
	rules := map[int32]columnRule{}
	for _, c := range table.Columns {
		rules[c.ID] = columnRule{name: c.Name, mask: c.Mask}
	}
	for _, c := range table.Omitted {
		rules[c.ID] = columnRule{name: c.Name, mask: c.Mask}
	}
	return rules
}

// filterFingerprint returns a text for comparing row filters. It goes by column id, so a rename does not change it.
func filterFingerprint(table *change.Table) string {
	byID := map[int32][]string{}
	for _, name := range rowfilter.Filter(table.Filter).Columns() {
		for _, position := range table.FindColumns(name) {
			byID[table.Columns[position].ID] = table.Filter[name]
		}
	}
	return fmt.Sprintf("%d %q", len(table.Filter), byID)
}

// RuleChanges describes how the rules differ between two protected schemas of a table. needsCopy reports that the rows
// archived so far no longer fit the rules. old is nil for a new table.
func RuleChanges(old, table *change.Table) (changes []string, needsCopy bool) {
	if old == nil {
		old = &change.Table{}
	}
	found, needsCopy := maskChanges(old, table)

	if mask.BreaksKeys(old, table) && len(old.Columns) > 0 {
		found.addf("encrypt the rows anew")
		needsCopy = true
	} else if startsSalting(old, table) {
		found.addf("encrypt by row")
	}
	if filterFingerprint(old) != filterFingerprint(table) {
		columns := strings.Join(rowfilter.Filter(table.Filter).Columns(), ", ")
		found.addf("rule for rows: %s", cmp.Or(columns, "all"))
		needsCopy = true
	}
	if (old.Incomplete == "") != (table.Incomplete == "") {
		found = append(found, cmp.Or(table.Incomplete, "the rules fit again"))
		needsCopy = true
	}
	if old.Tier != table.Tier {
		found.addf("tier: %s", cmp.Or(table.Tier, tableconfig.NoTier))
	}
	if old.RetentionMillis != table.RetentionMillis {
		found.addf("retention: %s", retentionText(table.RetentionMillis))
	}
	return found, needsCopy
}

func maskChanges(old, table *change.Table) (found phrases, needsCopy bool) {
	oldRules := columnRules(old)
	newRules := columnRules(table)
	for _, id := range slices.Sorted(maps.Keys(newRules)) {
		before, existed := oldRules[id]
		after := newRules[id]
		if before.mask == after.mask {
			continue
		}

		found.addf("rule for column %s: %s", after.name, cmp.Or(after.mask, tableconfig.Keep))
		staysLeftOut := before.mask.LeavesOut() && after.mask.LeavesOut()
		if existed && !staysLeftOut {
			needsCopy = true
		}
	}
	return found, needsCopy
}

// startsSalting reports whether a column that was encrypted without a salt has one now.
func startsSalting(old, table *change.Table) bool {
	return slices.ContainsFunc(old.Columns, func(c change.Column) bool {
		position := table.ColumnIndex(c.ID)
		return c.Mask == change.Encrypt && !c.Salted && position >= 0 && table.Columns[position].Salted
	})
}

func retentionText(millis int64) string {
	retention := config.Duration(time.Duration(millis) * time.Millisecond)
	if retention == 0 {
		return "forever"
	}
	return retention.String()
}

// SchemaChanges describes how a table's name, columns and keys differ between two of its schemas. A column that a rule
// hides or uncovers does not count as dropped or added.
func SchemaChanges(old, table *change.Table) []string {
	found := nameChanges(old, table)
	// Attaching or detaching a partition changes its column ids, so the columns cannot be compared.
	if old.RootTable().ID != table.RootTable().ID {
		return found
	}

	if !slices.Equal(old.Ancestors, table.Ancestors) {
		found = append(found, "change inheritance")
	}
	found = append(found, columnChanges(old, table)...)
	if !slices.Equal(old.PrimaryKey, table.PrimaryKey) || old.Deferrable != table.Deferrable {
		found = append(found, "change primary key")
	}
	if !slices.Equal(old.Key, table.Key) || old.InsertOnly != table.InsertOnly || old.FullBefore != table.FullBefore {
		found = append(found, "change replica identity")
	}
	return found
}

// nameChanges describes renames, and moves to another namespace or partitioned table.
func nameChanges(old, table *change.Table) (found phrases) {
	if old.Name.Name != table.Name.Name {
		found.addf("rename table %s to %s", old.Name.Name, table.Name.Name)
	}
	if old.Schema != table.Schema {
		found.addf("move table from schema %s to %s", old.Schema, table.Schema)
	}

	oldRoot := old.RootTable()
	newRoot := table.RootTable()
	sameRoot := oldRoot.ID == newRoot.ID
	if !sameRoot && old.Root != nil {
		found.addf("detach partition %s from %s", table.Name, oldRoot.Name)
	}
	if !sameRoot && table.Root != nil {
		found.addf("attach partition %s to %s", table.Name, newRoot.Name)
	}
	if sameRoot && table.Root != nil && oldRoot.Name != newRoot.Name {
		found.addf("rename partitioned table %s to %s", oldRoot.Name, newRoot.Name)
	}
	return found
}

func columnChanges(old, table *change.Table) (found phrases) {
	newRules := columnRules(table)
	for _, c := range old.Columns {
		if _, stays := newRules[c.ID]; !stays {
			found.addf("drop column %s", c.Name)
		}
	}

	oldRules := columnRules(old)
	for _, c := range table.Columns {
		position := old.ColumnIndex(c.ID)
		if position < 0 {
			if wasOmitted := oldRules[c.ID].mask != ""; !wasOmitted {
				found.addf("add column %s %s", c.Name, c.TypeName())
			}
			continue
		}

		before := old.Columns[position]
		if before.Name != c.Name {
			found.addf("rename column %s to %s", before.Name, c.Name)
		}
		if before.SourceType != c.SourceType {
			found.addf("retype column %s from %s to %s", c.Name, before.TypeName(), c.TypeName())
		}
		if before.NotNull != c.NotNull || before.Generated != c.Generated {
			found.addf("alter column %s", c.Name)
		}
	}
	return found
}

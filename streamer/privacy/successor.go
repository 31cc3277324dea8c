package privacy

// Online migrations replace a table or a column by a new one, which then takes its name. This file passes the rules
// on, where PassToSuccessor passes only the names of hidden columns.

import (
	"cmp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
)

// bequest is what a table that gives up its name leaves to the next one with that name.
type bequest struct {
	From uint32 `json:"from"`
	// Shown has, by name in lowercase, the rules of the columns that are not hidden.
	Shown      map[string]change.Mask `json:"shown,omitempty"`
	NewColumns change.Mask            `json:"new_columns,omitempty"`
	// Rows has no column numbers, so its columns are looked up by name.
	Rows []rowCondition `json:"rows,omitempty"`
	Tier string         `json:"tier,omitempty"`
}

// bequeath leaves a table's rules to the next table that is called name.
func (b *Rulebook) bequeath(name change.Name, facts *Facts) {
	rules := b.tables[facts.ID]
	if rules == nil || facts.Root != nil {
		return
	}
	b.takeBequest(name)
	left := &bequest{From: facts.ID, Shown: map[string]change.Mask{}, NewColumns: rules.NewColumns}
	// A pattern may give very many tables a tier, and gives it to their successors too.
	if rules.Tier != tableconfig.Merge(b.settings.Matching(name), facts.Describe()).Tier {
		left.Tier = rules.Tier
	}
	for _, c := range facts.Columns {
		if rule := rules.Columns[c.Num]; rule != "" && !hides(rule) {
			left.Shown[strings.ToLower(c.Name)] = rule
		}
	}
	left.Rows = withoutNumbers(rules.Rows)
	if len(left.Shown) == 0 && len(left.Rows) == 0 && left.NewColumns == "" && left.Tier == "" {
		return
	}

	if b.Bequests == nil {
		b.Bequests = map[string]*bequest{}
	}
	b.Bequests[name.String()] = left
	b.saveArchiveWide()
}

// takeBequest removes and returns what was left under a name, or nil.
func (b *Rulebook) takeBequest(name change.Name) *bequest {
	left := b.Bequests[name.String()]
	if left != nil {
		delete(b.Bequests, name.String())
		b.saveArchiveWide()
	}
	return left
}

// claimBequest gives a table the rules that its predecessor has left, where it has none of its own.
func (b *Rulebook) claimBequest(facts *Facts) {
	name := facts.rootOrOwnName()
	id := facts.rootOrOwnID()
	if left := b.Bequests[name.String()]; left == nil || left.From == id {
		return
	}

	left := b.takeBequest(name)
	rules := b.rulesOf(id)
	rules.NewColumns = cmp.Or(rules.NewColumns, left.NewColumns)
	rules.Tier = cmp.Or(rules.Tier, left.Tier)
	if rules.Rows == nil {
		rules.Rows = left.Rows
	}
	for _, c := range facts.Columns {
		lowercase := strings.ToLower(c.Name)
		if rule := left.Shown[lowercase]; rule != "" && rules.Columns[c.ID] == "" && rules.Names[lowercase] == "" {
			rules.setColumn(c.ID, c.Name, rule)
		}
	}
}

// ExpectRenames hides the names that a table's hidden columns are to have in its successor.
// Renamed has the new names by the old ones in lowercase.
func (b *Rulebook) ExpectRenames(id uint32, renamed map[string]string) {
	rules := b.tables[id]
	if rules == nil {
		return
	}
	for old, name := range renamed {
		if rule := rules.Names[old]; rule != "" {
			name = strings.ToLower(name)
			rules.Names[name] = strongest(rules.Names[name], rule)
		}
	}
	b.saveTables(id)
}

// ruleOfOriginal returns, for a work column, the rule of the column that it is to replace.
func (r resolver) ruleOfOriginal(c Column) change.Mask {
	name := change.FinalColumnName(c.Name)
	if name == c.Name {
		return ""
	}
	if i := slices.IndexFunc(r.facts.Columns, func(other Column) bool { return other.Name == name }); i >= 0 {
		return strongest(r.configured.Columns[name], r.shared.Columns[r.facts.Columns[i].ID])
	}
	return strongest(r.configured.Columns[name], r.shared.Names[strings.ToLower(name)])
}

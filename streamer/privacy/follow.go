package privacy

// Rules follow a rename by themselves, since ids survive it. This file covers the cases in which ids do not help: a
// change that the source could not observe, a table that is replaced by another, and a move to another server.

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
)

// WithholdNew withholds every column of a table that has no rule. It is for a table of unknown origin, which may be
// one with hidden columns under a new name.
func (b *Rulebook) WithholdNew(id uint32) {
	b.rulesOf(id).NewColumns = change.Withhold
}

// Withhold withholds one column, unless the configuration has a rule for it.
func (b *Rulebook) Withhold(facts *Facts, c Column) {
	configured := tableconfig.Merge(b.settings.Matching(facts.Name), facts.Describe())
	if _, hasRule := configured.Columns[c.Name]; !hasRule {
		b.rulesOf(facts.ID).setColumn(c.Num, c.Name, change.Withhold)
	}
}

// CoverRenames protects the backlog of a source whose columns go by name. then is the table at the stream's position,
// and now is the table in the source's catalog. A column that only then has may since have been renamed to a hidden
// column that only now has, so it gets the strongest rule among those.
func (b *Rulebook) CoverRenames(then, now *Facts) {
	var rule change.Mask
	for _, c := range now.Columns {
		if b.HidesColumn(now.ID, c.Num) && !then.hasColumn(c.ID) {
			rule = strongest(rule, b.tables[now.ID].Columns[c.Num])
		}
	}
	if rule == "" {
		return
	}

	for _, c := range then.Columns {
		if !now.hasColumn(c.ID) && !b.HidesColumn(then.ID, c.Num) {
			b.rulesOf(then.ID).setColumn(c.Num, c.Name, rule)
			b.saveTables(then.ID)
		}
	}
}

// PassToSuccessor makes the next table to be called name hide the columns that the table with this id hides.
// It is called when a table gives up its name, because online migration tools alter a table by replacing it.
func (b *Rulebook) PassToSuccessor(id uint32, name change.Name) {
	rules := b.tables[id]
	if rules == nil || len(rules.ownNames()) == 0 {
		return
	}

	if b.Former == nil {
		b.Former = map[string]map[string]change.Mask{}
	}
	b.Former[name.String()] = rules.ownNames()
	b.saveArchiveWide()
}

// ExportedRules carries a table's rules through a handover, in which its id and column numbers may change.
type ExportedRules struct {
	rules *tableRules
	// facts describes the table on the old server.
	facts *Facts
}

// ExportRules returns the remembered rules of a table on the old server, for ImportRules.
func (b *Rulebook) ExportRules(facts *Facts) ExportedRules {
	return ExportedRules{rules: b.tables[facts.ID], facts: facts}
}

// ImportRules applies exported rules to the table of the same name on the new server.
func (b *Rulebook) ImportRules(exported ExportedRules, facts *Facts) {
	if exported.rules == nil {
		return
	}
	b.tables[facts.ID] = exported.rules.renumbered(exported.facts, facts)
	b.saveTables(facts.ID)
}

// renumbered returns the rules of one table under the column numbers of another, matching the columns by name.
func (r *tableRules) renumbered(from, to *Facts) *tableRules {
	moved := *r

	// Without numbers, the filter's columns are looked up by name the next time that the table is protected.
	moved.Rows = slices.Clone(r.Rows)
	for i := range moved.Rows {
		moved.Rows[i].Num = 0
	}

	moved.Columns = map[int32]change.Mask{}
	for _, c := range to.Columns {
		position := slices.IndexFunc(from.Columns, func(old Column) bool { return old.Name == c.Name })
		if position < 0 {
			continue
		}
		if rule := r.Columns[from.Columns[position].Num]; rule != "" {
			moved.Columns[c.Num] = rule
		}
	}
	return &moved
}

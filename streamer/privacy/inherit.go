package privacy

// A parent under INHERITS shows its heirs' rows, so its rules cover them. Settings do so by its name, and the rules
// that are remembered for it are passed down here. An heir remembers them as its own, and keeps them when it leaves.

import (
	"cmp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

// Ancestor is a table that another inherits from.
type Ancestor struct {
	// ID is as in Facts.
	ID uint32
	change.Name
	// Columns has its columns' numbers by name.
	Columns map[string]int32
}

func (f *Facts) ancestorNames() (names []change.Name) {
	for _, ancestor := range f.Ancestors {
		names = append(names, ancestor.Name)
	}
	return names
}

// inherit makes a table's remembered rules at least as strong as those of its ancestors.
func (b *Rulebook) inherit(facts *Facts) {
	for _, ancestor := range facts.Ancestors {
		theirs := b.tables[ancestor.ID]
		if theirs == nil {
			continue
		}
		own := b.rulesOf(facts.ID)
		for _, c := range facts.Columns {
			if rule := strongest(own.Columns[c.Num], theirs.ruleForHeir(ancestor, c.Name)); rule != "" {
				own.setColumn(c.Num, c.Name, rule)
			}
		}
		for _, condition := range theirs.Rows {
			own.inheritCondition(condition, facts)
		}
		if theirs.NewColumns == change.Withhold {
			own.NewColumns = change.Withhold
		}
		own.Tier = cmp.Or(own.Tier, theirs.Tier)
	}
}

// ruleForHeir returns the rule that an ancestor with these rules passes on to a column of an heir.
func (r *tableRules) ruleForHeir(ancestor Ancestor, column string) change.Mask {
	rule := r.Columns[ancestor.Columns[column]]
	switch {
	case rule == "":
		return r.Names[strings.ToLower(column)]
	case hides(rule):
		return rule
	}
	// The column does not count as new, but whatever else would hide it in the heir still does.
	return preexisting
}

// inheritCondition adds a condition of an ancestor's row filter, unless there is one for that column.
func (r *tableRules) inheritCondition(condition rowCondition, facts *Facts) {
	position := slices.IndexFunc(facts.Columns, func(c Column) bool { return c.Name == condition.Name })
	if position < 0 && len(r.Rows) > 0 {
		// The column is being renamed, and only one of the two tables has been observed since.
		return
	}
	condition.Num = 0
	if position >= 0 {
		condition.Num = facts.Columns[position].Num
	}
	sameColumn := func(c rowCondition) bool { return c.Name == condition.Name || c.Num != 0 && c.Num == condition.Num }
	if !slices.ContainsFunc(r.Rows, sameColumn) {
		r.Rows = append(r.Rows, condition)
	}
}

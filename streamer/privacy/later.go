package privacy

// Maintenance copies values into new tables: backups, shadow tables and audit logs. So a table that is made after a
// column was hidden inherits that rule for its own column of the name, and has the columns withheld that can hold whole
// rows. An inherited rule is a guess, and gives way to any rule that is meant for the column.

import (
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

// hiddenName is the name of a hidden column, and the strongest rule that it has in any table.
type hiddenName struct {
	Name string `json:"name"`
	// Rule is empty once it has been lifted. The entry stays, since tables count the entries before them.
	Rule change.Mask `json:"rule,omitempty"`
}

// indexOfHidden returns the position of a name whose rule has not been lifted, or -1.
func indexOfHidden(names []hiddenName, name string) int {
	return slices.IndexFunc(names, func(h hiddenName) bool { return h.Rule != "" && strings.EqualFold(h.Name, name) })
}

func anyHidden(names []hiddenName) bool {
	return slices.ContainsFunc(names, func(h hiddenName) bool { return h.Rule != "" })
}

// noteHidden has the tables that are made from now on inherit a column's rule.
func (b *Rulebook) noteHidden(name string, rule change.Mask) {
	position := indexOfHidden(b.Hidden, name)
	switch {
	case position < 0:
		b.Hidden = append(b.Hidden, hiddenName{Name: name, Rule: rule})
	case strength(rule) > strength(b.Hidden[position].Rule):
		b.Hidden[position].Rule = rule
	default:
		return
	}
	b.saveArchiveWide()
}

// noteRemembered is noteNames for every table.
func (b *Rulebook) noteRemembered() {
	for _, id := range slices.Sorted(maps.Keys(b.tables)) {
		b.noteNames(b.tables[id])
	}
}

// noteNames is noteHidden for a table's remembered rules. It skips the withheld columns, which may be all that it has.
func (b *Rulebook) noteNames(rules *tableRules) {
	names := rules.ownNames()
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if names[name] != change.Withhold {
			b.noteHidden(name, names[name])
		}
	}
}

// noteResolved is noteHidden for the rules that a table has of its own.
func (b *Rulebook) noteResolved(r resolver) {
	for _, c := range r.facts.Columns {
		rule := r.shared.Columns[c.ID]
		if !hides(rule) || r.shared.inherits(c.Name) {
			continue
		}
		// A table of unknown origin has even its key withheld, and that says nothing about the columns' names.
		awaitsReview := r.configured.NewColumns == change.Withhold && !slices.Contains(r.facts.Identity, c.Name)
		if rule != change.Withhold || awaitsReview {
			b.noteHidden(c.Name, rule)
		}
	}
}

// liftHidden stops new tables from inheriting the rules of these names, unless some table still has such a rule.
func (b *Rulebook) liftHidden(names map[string]bool) {
	if len(names) == 0 {
		return
	}
	for name := range names {
		if position := indexOfHidden(b.Hidden, name); position >= 0 {
			b.Hidden[position].Rule = ""
		}
	}
	b.noteRemembered()
	b.saveArchiveWide()
}

// hiddenBefore returns the names that were hidden when a table was made. The first call for a table that the archive
// does not have fixes that moment. A partition is as old as its root.
func (b *Rulebook) hiddenBefore(facts *Facts) []hiddenName {
	id := facts.rootOrOwnID()
	rules := b.rulesOf(id)
	if rules.HiddenBefore == nil {
		rules.HiddenBefore = new(len(b.Hidden))
		if facts.Preexisting || b.IsArchived(id) || b.IsArchived(facts.ID) {
			rules.HiddenBefore = new(0)
		}
	}

	count := min(*rules.HiddenBefore, len(b.Hidden))
	// Most tables are older than the rules, and so take no room in the state.
	if count == 0 && b.IsArchived(id) {
		rules.HiddenBefore = nil
	}
	return b.Hidden[:count]
}

// InheritedNames returns the names of the columns that a table would inherit a rule for, if it had them.
func (b *Rulebook) InheritedNames(facts *Facts) (names []string) {
	if !b.InUse() {
		return nil
	}
	for _, hidden := range b.hiddenBefore(facts) {
		if hidden.Rule != "" {
			names = append(names, hidden.Name)
		}
	}
	for _, condition := range b.filterOfOriginal(facts) {
		names = append(names, condition.Name)
	}
	return names
}

// inheritedRule returns the rule that a column inherits from these names, or "".
func inheritedRule(names []hiddenName, c Column) change.Mask {
	if position := indexOfHidden(names, c.Name); position >= 0 {
		return names[position].Rule
	}
	if c.HoldsRows && anyHidden(names) {
		return change.Withhold
	}
	return ""
}

// vacancy is a name that a table has given up.
type vacancy struct {
	// Number orders the vacancies, from 1.
	Number int `json:"number"`
	// Columns are in lowercase.
	Columns []string `json:"columns"`
}

// Vacate notes that a table gives up a name. One that is there by then and is renamed to it is the same table rebuilt,
// so it inherits no rule for the columns that were archived as they are.
func (b *Rulebook) Vacate(name change.Name, facts *Facts) {
	b.bequeath(name, facts)
	if !anyHidden(b.Hidden) || facts.Root != nil {
		return
	}
	var plain []string
	for _, c := range facts.Columns {
		if inheritedRule(b.Hidden, c) != "" && !b.HidesColumn(facts.ID, c.Num) {
			plain = append(plain, strings.ToLower(c.Name))
		}
	}

	delete(b.Plain, name.String())
	if len(plain) > 0 {
		b.Vacancies++
		b.Plain[name.String()] = vacancy{Number: b.Vacancies, Columns: plain}
	}
	b.saveArchiveWide()
}

// Created notes that a table was made under a name, and so is not the one that had the name before.
func (b *Rulebook) Created(id uint32, name change.Name) {
	b.takeBequest(name)
	if _, wasVacated := b.Plain[name.String()]; wasVacated {
		delete(b.Plain, name.String())
		b.saveArchiveWide()
	}

	// Only by its name can a table that is made after a vacancy be told to be meant for that.
	wasVacated := func(original change.Name) bool { return b.Plain[original.String()].Number != 0 }
	if b.Vacancies > 0 && !b.IsArchived(id) && !slices.ContainsFunc(originalsOf(name), wasVacated) {
		b.rulesOf(id).VacanciesBefore = b.Vacancies
		b.saveTables(id)
	}
}

// plainColumns returns the lowercase names for which a table inherits no rule, because the table that it replaces, or
// one of its ancestors, has such a column in the clear.
func (b *Rulebook) plainColumns(facts *Facts) (plain []string) {
	if left := b.Plain[facts.Name.String()]; left.Number > b.rulesOf(facts.ID).VacanciesBefore {
		plain = slices.Clone(left.Columns)
	}
	for _, ancestor := range facts.Ancestors {
		rules := b.tables[ancestor.ID]
		if wasSeen := rules != nil && rules.HiddenBefore != nil; !wasSeen && !b.IsArchived(ancestor.ID) {
			continue
		}
		for name, num := range ancestor.Columns {
			if !b.HidesColumn(ancestor.ID, num) {
				plain = append(plain, strings.ToLower(name))
			}
		}
	}
	return plain
}

// inheritRule returns the rule that a column with none of its own inherits, or "".
func (r resolver) inheritRule(c Column) change.Mask {
	name := strings.ToLower(c.Name)
	rule := inheritedRule(r.hiddenBefore, c)
	if rule == "" || slices.Contains(r.plain, name) {
		return ""
	}
	if !r.shared.inherits(name) {
		r.shared.Inherited = append(r.shared.Inherited, name)
	}
	return rule
}

// releaseInherited forgets the inherited rules that something better known replaces.
func (r resolver) releaseInherited() {
	for _, c := range r.facts.Columns {
		// A table that is attached as a partition takes its root's rules, and must not pass its guesses on to that.
		if r.own != r.shared {
			r.own.release(c.Num, c.Name)
		}
		name := strings.ToLower(c.Name)
		if r.configured.Columns[c.Name] != "" || r.former[name] != "" || slices.Contains(r.plain, name) {
			r.shared.release(c.ID, c.Name)
		}
	}
}

// inheritedColumns returns the names of the table's columns whose rules are inherited.
func (r resolver) inheritedColumns() (names []string) {
	for _, c := range r.facts.Columns {
		if r.shared.inherits(c.Name) {
			names = append(names, c.Name)
		}
	}
	return names
}

func (r *tableRules) inherits(name string) bool {
	return slices.Contains(r.Inherited, strings.ToLower(name))
}

// release forgets a column's rule, if that is inherited.
func (r *tableRules) release(num int32, name string) {
	if !r.inherits(name) {
		return
	}
	name = strings.ToLower(name)
	delete(r.Columns, num)
	delete(r.Names, name)
	r.Inherited = slices.DeleteFunc(r.Inherited, func(other string) bool { return other == name })
}

// ownNames returns Names without the inherited rules.
func (r *tableRules) ownNames() map[string]change.Mask {
	names := maps.Clone(r.Names)
	maps.DeleteFunc(names, func(name string, _ change.Mask) bool { return r.inherits(name) })
	return names
}

// WarnOfInherited logs the columns that a new table schema hides by inheritance, unless the old one did so too.
// old is nil for a new table.
func WarnOfInherited(logger *slog.Logger, old, table *change.Table) {
	unchanged := old != nil && slices.Equal(old.Inherited, table.Inherited)
	if len(table.Inherited) == 0 || unchanged || table.Root != nil {
		return
	}
	logger.Warn("a new table has columns hidden, since they may hold copies of hidden values",
		"table", table.Name.String(),
		"columns", strings.Join(table.Inherited, ", "),
		"fix", "give each a rule of its own, or keep if it may be archived")
}

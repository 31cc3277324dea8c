package privacy

// This file works out which rules apply to a table now. A column's rule is the strongest of the configured one and the
// remembered ones, and the result is remembered in turn, so rules only ever tighten here.

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
)

// resolver has everything that decides one table's rules.
type resolver struct {
	facts      *Facts
	configured tableconfig.Privacy
	// own and shared are remembered, and are updated in place. See ownAndShared.
	own, shared *tableRules
	// former has the column names that were hidden in the table which had this table's name before.
	former map[string]change.Mask
	// plain is from plainColumns, and hiddenBefore has the names that were hidden anywhere when this table was made.
	plain        []string
	hiddenBefore []hiddenName
}

// resolve returns the rule of each column of an unprotected table schema, and fills in the schema's row filter, tier
// and retention.
func (b *Rulebook) resolve(table *change.Table, facts *Facts) []change.Mask {
	defer b.saveTables(facts.ID, facts.RootID)
	b.inherit(facts)
	b.claimBequest(facts)
	own, shared := b.ownAndShared(facts)
	r := resolver{
		facts:        facts,
		configured:   tableconfig.Merge(b.settings.Matching(facts.names()...), table),
		own:          own,
		shared:       shared,
		former:       b.Former[facts.Name.String()],
		plain:        b.plainColumns(facts),
		hiddenBefore: b.hiddenBefore(facts),
	}

	r.releaseInherited()
	r.resolveNewColumns()
	if tier := r.resolveTier(); tier != tableconfig.NoTier {
		table.Tier = tier
	}
	// Retention deletes data, so it is not remembered: it lasts only as long as it is configured.
	if r.configured.Retention != nil {
		table.RetentionMillis = r.configured.Retention.Milliseconds()
	}
	rules := r.resolveColumns()
	own.Inherited = slices.Clone(shared.Inherited)
	table.Inherited = r.inheritedColumns()
	b.noteResolved(r)
	r.inheritFilter(b.filterOfOriginal(facts))
	table.Filter = r.resolveRows(table)
	r.noteFiltered()
	return rules
}

func (r resolver) resolveNewColumns() {
	rule := cmp.Or(r.shared.NewColumns, r.own.NewColumns)
	if r.configured.NewColumns == change.Withhold {
		rule = change.Withhold
	}
	r.shared.NewColumns = rule
	r.own.NewColumns = rule
}

// resolveTier takes the configured tier only for a table that is in none yet.
func (r resolver) resolveTier() string {
	tier := cmp.Or(r.shared.Tier, r.own.Tier)
	if tier == "" || tier == tableconfig.NoTier {
		tier = cmp.Or(r.configured.Tier, tier)
	}
	r.shared.Tier = tier
	r.own.Tier = tier
	return tier
}

// resolveColumns returns each column's rule. Generated columns come last, since they depend on the others' rules.
func (r resolver) resolveColumns() []change.Mask {
	rules := make([]change.Mask, len(r.facts.Columns))
	for i, c := range r.facts.Columns {
		if c.Generated == "" {
			rules[i] = r.resolveColumn(c, rules)
		}
	}
	for i, c := range r.facts.Columns {
		if c.Generated != "" {
			rules[i] = r.resolveColumn(c, rules)
		}
	}
	return rules
}

// resolveColumn returns and remembers one column's rule, given the rules of the columns resolved so far.
func (r resolver) resolveColumn(c Column, resolved []change.Mask) change.Mask {
	remembered := r.shared.Columns[c.ID]
	rule := strongest(remembered, r.configured.Columns[c.Name])
	if !isClassified(remembered) {
		// A hidden column may have come back under a new number, or in a new table.
		name := strings.ToLower(c.Name)
		rule = strongest(rule, r.own.Columns[c.Num], r.own.Names[name], r.shared.Names[name], r.former[name])
		rule = strongest(rule, r.ruleOfOriginal(c))
	}
	if rule == "" && r.shared.NewColumns == change.Withhold {
		rule = change.Withhold
	}
	if !isClassified(rule) && readsHidden(c, r.facts, resolved) {
		rule = change.Drop
	}
	if !isClassified(rule) {
		rule = strongest(rule, r.inheritRule(c))
	}

	// It may really be one of the hidden columns. The doubt may pass, so this is not remembered.
	if c.Unsure && r.shared.hidesValues() {
		return change.Withhold
	}
	if rule != "" {
		r.own.setColumn(c.Num, c.Name, rule)
		r.shared.setColumn(c.ID, c.Name, rule)
	}
	return rule
}

// resolveRows returns the row filter under the columns' present names, or nil if there is none.
func (r resolver) resolveRows(table *change.Table) rowfilter.Filter {
	conditions := r.shared.Rows
	numberOf := func(c Column) int32 { return c.ID }
	if conditions == nil {
		conditions = r.own.Rows
		numberOf = func(c Column) int32 { return c.Num }
	}
	if len(conditions) == 0 && len(r.configured.Rows) > 0 {
		conditions = conditionsOf(r.configured.Rows)
	}

	var filter rowfilter.Filter
	if len(conditions) > 0 {
		filter = rowfilter.Filter{}
	}
	// Cloning keeps the difference between nil and empty, which is stored.
	ownRows := slices.Clone(conditions)
	sharedRows := slices.Clone(conditions)
	for i, condition := range conditions {
		c := r.columnOf(condition, table, numberOf)
		values := r.valuesOf(condition, c)
		filter[c.Name] = values
		ownRows[i] = rowCondition{Num: c.Num, Name: c.Name, Values: values}
		sharedRows[i] = rowCondition{Num: c.ID, Name: c.Name, Values: values}
	}

	r.own.Rows = ownRows
	// A filter that a table had before it became a partition does not spread to the other partitions.
	if r.shared.Rows != nil {
		r.shared.Rows = sharedRows
	}
	return filter
}

// valuesOf returns the values of a condition on column c. While that is hidden there are none, since they would be
// stored in the clear. Afterwards only the configuration can tell them again.
func (r resolver) valuesOf(condition rowCondition, c Column) []string {
	rule, known := r.shared.Columns[c.ID]
	if !known {
		rule = r.shared.Names[strings.ToLower(c.Name)]
	}
	if hides(rule) {
		return []string{}
	}
	for name, values := range r.configured.Rows {
		if len(condition.Values) == 0 && strings.EqualFold(name, c.Name) {
			return values
		}
	}
	return condition.Values
}

// columnOf finds a condition's column by its number, or else by its name. If it is missing, the result has only a name.
func (r resolver) columnOf(condition rowCondition, table *change.Table, numberOf func(Column) int32) Column {
	for _, c := range r.facts.Columns {
		if numberOf(c) == condition.Num {
			return c
		}
	}
	if positions := table.FindColumns(condition.Name); len(positions) == 1 {
		return r.facts.Columns[positions[0]]
	}
	return Column{Name: condition.Name}
}

// doubleQuotes spells a name as it appears inside a quoted identifier of PostgreSQL or MySQL.
var doubleQuotes = strings.NewReplacer(`"`, `""`, "`", "``")

// readsHidden reports whether c is a generated column whose expression may name a column that a rule hides.
func readsHidden(c Column, facts *Facts, rules []change.Mask) bool {
	if c.Generated == "" {
		return false
	}
	for i, other := range facts.Columns {
		if other.Num == c.Num || !hides(rules[i]) {
			continue
		}
		if WordPattern(doubleQuotes.Replace(other.Name)).MatchString(c.Generated) {
			return true
		}
	}
	return false
}

// WordPattern returns a pattern that finds a name in SQL text, as a whole word in any letter case.
func WordPattern(name string) *regexp.Regexp {
	return regexp.MustCompile(`(?i)(^|[^\pL\pN_])` + regexp.QuoteMeta(name) + `($|[^\pL\pN_])`)
}

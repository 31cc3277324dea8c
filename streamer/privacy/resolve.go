package privacy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
)

// resolve returns the rule of each column of a plain description, and fills in its filter, tier and retention.
// It only ever tightens what is remembered.
func (b *Book) resolve(table *change.Table, facts *Facts) []change.Mask {
	defer b.save(facts.ID, facts.RootID)
	own, shared := b.ofBoth(facts)
	wanted := tableconfig.Sum(b.settings.Matching(facts.names()...), table)
	shared.NewColumns = cmp.Or(shared.NewColumns, own.NewColumns)
	if wanted.NewColumns == change.Withhold {
		shared.NewColumns = change.Withhold
	}
	if shared.Tier = cmp.Or(shared.Tier, own.Tier); shared.Tier == "" || shared.Tier == tableconfig.NoTier {
		shared.Tier = cmp.Or(wanted.Tier, shared.Tier)
	}
	own.NewColumns = shared.NewColumns
	own.Tier = shared.Tier
	if shared.Tier != tableconfig.NoTier {
		table.Tier = shared.Tier
	}
	// Retention deletes, so it lasts only as long as it is asked for.
	if wanted.Retention != nil {
		table.RetentionMillis = wanted.Retention.Milliseconds()
	}
	table.Filter = resolveRows(table, facts, own, shared, wanted.Rows)

	rules := make([]change.Mask, len(facts.Columns))
	for _, generated := range []bool{false, true} {
		for i, c := range facts.Columns {
			if (c.Generated != "") != generated {
				continue
			}
			rule := strongest(shared.Columns[c.ID], wanted.Columns[c.Name])
			name := strings.ToLower(c.Name)
			if strongest(shared.Columns[c.ID], existing) == existing {
				rule = strongest(
					rule,
					own.Columns[c.Num],
					own.Names[name],
					shared.Names[name],
					b.Former[facts.Name.String()][name],
				)
			}
			if rule == "" && shared.NewColumns == change.Withhold {
				rule = change.Withhold
			}
			if strongest(rule, existing) == existing && readsHidden(c, facts, rules) {
				rule = change.Drop
			}
			rules[i] = rule
			if c.Unsure && shared.hidesValues() {
				rules[i] = change.Withhold
			} else if rule != "" {
				own.set(c.Num, c.Name, rule)
				shared.set(c.ID, c.Name, rule)
			}
		}
	}
	return rules
}

// readsHidden reports whether a generated column's expression may name a column that a rule hides.
func readsHidden(c Column, facts *Facts, rules []change.Mask) bool {
	for i, other := range facts.Columns {
		if c.Generated != "" && hides(rules[i]) && other.Num != c.Num &&
			Mention(strings.NewReplacer(`"`, `""`, "`", "``").Replace(other.Name)).MatchString(c.Generated) {
			return true
		}
	}
	return false
}

func conditionsOf(filter rowfilter.Filter) []rowCondition {
	conditions := []rowCondition{}
	for _, name := range filter.Columns() {
		conditions = append(conditions, rowCondition{Name: name, Values: filter[name]})
	}
	return conditions
}

// resolveRows returns the filter under the columns' present names.
func resolveRows(
	table *change.Table,
	facts *Facts,
	own, shared *tableRules,
	wanted rowfilter.Filter,
) (filter rowfilter.Filter) {
	conditions := shared.Rows
	numOf := func(c Column) int32 { return c.ID }
	if conditions == nil {
		conditions = own.Rows
		numOf = func(c Column) int32 { return c.Num }
	}
	if len(conditions) == 0 && len(wanted) > 0 {
		conditions = conditionsOf(wanted)
	}
	ownRows := slices.Clone(conditions)
	sharedRows := slices.Clone(conditions)
	for i, condition := range conditions {
		at := slices.IndexFunc(facts.Columns, func(c Column) bool { return numOf(c) == condition.Num })
		if found := table.Find(condition.Name); at < 0 && len(found) == 1 {
			at = found[0]
		}
		var c Column
		c.Name = condition.Name
		if at >= 0 {
			c = facts.Columns[at]
		}
		if filter == nil {
			filter = rowfilter.Filter{}
		}
		filter[c.Name] = condition.Values
		ownRows[i] = rowCondition{c.Num, c.Name, condition.Values}
		sharedRows[i] = rowCondition{c.ID, c.Name, condition.Values}
	}
	// A filter that a partition has brought along is not its siblings'.
	own.Rows = ownRows
	if shared.Rows != nil {
		shared.Rows = sharedRows
	}
	return filter
}

package privacy

import (
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
)

// HidesAny reports whether a table has values that must not be archived.
func (b *Book) HidesAny(id uint32) bool { return b.tables[id].hidesValues() }

// Hides reports whether a column has such values.
func (b *Book) Hides(id uint32, num int32) bool {
	return b.tables[id] != nil && hides(b.tables[id].Columns[num])
}

// WithholdNew keeps out each column of a table that no setting names.
func (b *Book) WithholdNew(id uint32) { b.of(id).NewColumns = change.Withhold }

// Withhold keeps a column out until a setting names it.
func (b *Book) Withhold(facts *Facts, c Column) {
	if _, named := tableconfig.Sum(b.settings.Matching(facts.Name), facts.Describe()).Columns[c.Name]; !named {
		b.of(facts.ID).set(c.Num, c.Name, change.Withhold)
	}
}

// Kept is a table's rules on their way to another server.
type Kept struct {
	rules *tableRules
	facts *Facts
}

// Keep returns a table's rules, for Give.
func (b *Book) Keep(facts *Facts) Kept { return Kept{b.tables[facts.ID], facts} }

// ForgetAll drops every table's rules.
func (b *Book) ForgetAll() {
	for id := range b.tables {
		b.Forget(id)
	}
}

// Give passes rules on to the table of the same name on another server.
func (b *Book) Give(kept Kept, facts *Facts) {
	if kept.rules != nil {
		b.tables[facts.ID] = kept.rules.renumbered(kept.facts, facts)
		b.save(facts.ID)
	}
}

func (r *tableRules) renumbered(old, facts *Facts) *tableRules {
	moved := *r
	moved.Columns = map[int32]change.Mask{}
	moved.Rows = slices.Clone(r.Rows)
	for i := range moved.Rows {
		moved.Rows[i].Num = 0
	}
	for _, c := range facts.Columns {
		if i := slices.IndexFunc(
			old.Columns,
			func(o Column) bool { return o.Name == c.Name },
		); i >= 0 &&
			r.Columns[old.Columns[i].Num] != "" {
			moved.Columns[c.Num] = r.Columns[old.Columns[i].Num]
		}
	}
	return &moved
}

// Bequeath has the next table of a name hide the columns that this one hides, since tools alter a table by replacing it.
func (b *Book) Bequeath(id uint32, name change.Name) {
	if b.tables[id] == nil || len(b.tables[id].Names) == 0 {
		return
	}
	if b.Former == nil {
		b.Former = map[string]map[string]change.Mask{}
	}
	b.Former[name.String()] = maps.Clone(b.tables[id].Names)
	b.saveOwn()
}

// CoverRenames gives each column that a table has since lost the strongest rule of those that it has gained, which may be the same.
func (b *Book) CoverRenames(then, now *Facts) {
	lacks := func(facts *Facts, c Column) bool {
		return !slices.ContainsFunc(facts.Columns, func(other Column) bool { return other.ID == c.ID })
	}
	var rule change.Mask
	for _, c := range now.Columns {
		if b.Hides(now.ID, c.Num) && lacks(then, c) {
			rule = strongest(rule, b.tables[now.ID].Columns[c.Num])
		}
	}
	for _, c := range then.Columns {
		if rule != "" && lacks(now, c) && !b.Hides(then.ID, c.Num) {
			b.of(then.ID).set(c.Num, c.Name, rule)
			b.save(then.ID)
		}
	}
}

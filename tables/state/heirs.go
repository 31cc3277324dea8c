package state

import (
	"maps"
	"slices"
)

// StaleWithHeirs is Stale for the table's rows together with those of its heirs.
func (t Table) StaleWithHeirs() string {
	if stale := t.Stale(); stale != "" {
		return stale
	}
	if t.HeirsInDoubt {
		return "it is not known which tables inherited from it then"
	}
	for _, heir := range t.Heirs {
		if stale := heir.Stale(); stale != "" {
			return heir.Name.String() + " inherits from it, and is stale: " + stale
		}
	}
	return ""
}

// addHeirs fills in each table's Heirs and HeirsInDoubt.
func (p *planner) addHeirs(tables map[int64]*Table) {
	for _, id := range slices.Sorted(maps.Keys(tables)) {
		heir := *tables[id]
		heir.Heirs = nil
		for _, ancestorID := range heir.Ancestors {
			if ancestor := tables[ancestorID]; ancestor != nil {
				ancestor.Heirs = append(ancestor.Heirs, heir)
			}
		}
		tables[id].HeirsInDoubt = p.heirsInDoubt[id]
	}
}

// doubtHeirs notes the ancestors that a table has gained or lost at a time that may lie before the cut.
func (p *planner) doubtHeirs(before, after []int64) {
	for _, id := range slices.Concat(before, after) {
		if slices.Contains(before, id) != slices.Contains(after, id) {
			p.heirsInDoubt[id] = true
		}
	}
}

package state

import (
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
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

// Inheritance is a period in which a table inherited from another.
type Inheritance struct {
	Heir int64
	// Began is zero if the period covers the heir's whole past, and Ended if it lasts to the cut or to the heir's end.
	Began, Ended manifests.MarkerRecord
}

// Inheritances returns the periods up to a cut in which tables inherited from an ancestor, in order of their start.
func Inheritances(catalog *manifests.Catalog, ancestor int64, cut Cut) (periods []Inheritance) {
	seen := map[int64]bool{}
	// open has the index of each heir's present period.
	open := map[int64]int{}
	for _, e := range catalog.Markers {
		if !e.Is(change.Schema) || e.Seq > cut.Seq {
			continue
		}
		schema := catalog.TableSchemas.TableSchema(e.SchemaID)
		inherits := slices.Contains(schema.Ancestors, ancestor)
		i, inherited := open[schema.ID]
		switch {
		case inherits && !inherited:
			period := Inheritance{Heir: schema.ID}
			if seen[schema.ID] && e.SinceLSN != change.AnyTime {
				period.Began = e
			}
			open[schema.ID] = len(periods)
			periods = append(periods, period)
		case inherited && !inherits:
			periods[i].Ended = e
			delete(open, schema.ID)
		}
		seen[schema.ID] = true
	}
	return periods
}

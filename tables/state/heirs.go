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
	// Heir and Ancestor are the two table schemas at the period's end. Ancestor is nil if it was not captured yet.
	Heir, Ancestor *change.Table
	// Began is zero if the period covers the heir's whole past, and Ended if it lasts to the cut or to the heir's end.
	Began, Ended manifests.MarkerRecord

	// gone means that the heir is no longer captured.
	gone bool
}

// Inheritances returns the periods up to a cut in which tables inherited from an ancestor, in order of their start.
func Inheritances(catalog *manifests.Catalog, ancestor int64, cut Cut) (periods []*Inheritance) {
	latest := map[int64]*change.Table{}
	open := map[int64]*Inheritance{}
	for _, e := range catalog.Markers {
		if !e.Is(change.Schema) || e.Seq > cut.Seq {
			continue
		}
		schema := catalog.TableSchemas.TableSchema(e.SchemaID)
		inherits := slices.Contains(schema.Ancestors, ancestor)
		period := open[schema.ID]
		if inherits && period == nil {
			period = &Inheritance{}
			if latest[schema.ID] != nil && e.SinceLSN != change.AnyTime {
				period.Began = e
			}
			open[schema.ID] = period
			periods = append(periods, period)
		}
		latest[schema.ID] = schema
		if period == nil {
			continue
		}

		period.Heir = schema
		period.Ancestor = latest[ancestor]
		period.gone = e.Gone != ""
		if !inherits {
			period.Ended = e
			delete(open, schema.ID)
		}
	}

	for _, period := range open {
		if !period.gone {
			period.Ancestor = latest[ancestor]
		}
	}
	return periods
}

// AncestorsColumn returns the id of the ancestor's column that one of the heir's stood for at the period's end.
func (p *Inheritance) AncestorsColumn(heirsColumn int32) (id int32, found bool) {
	position := p.Heir.ColumnIndex(heirsColumn)
	if position < 0 || p.Ancestor == nil {
		return 0, false
	}
	for _, column := range p.Ancestor.Columns {
		if column.Name == p.Heir.Columns[position].Name {
			return column.ID, true
		}
	}
	return 0, false
}

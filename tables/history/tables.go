package history

import (
	"cmp"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/succession"
)

// TablesMatching returns, in order of id, the tables whose latest name matches and their heirs, including those that
// are gone. With no patterns it returns all. A pattern that matches nothing is an error.
func (v *View) TablesMatching(patterns tablefilter.Patterns) ([]*manifests.Table, error) {
	tables, err := v.matchingByName(patterns)
	if err != nil {
		return nil, err
	}
	matched := map[int64]bool{}
	for _, table := range tables {
		matched[table.ID] = true
	}
	for _, table := range v.Tables {
		if !matched[table.ID] && slices.ContainsFunc(table.Ancestors, func(id int64) bool { return matched[id] }) {
			tables = append(tables, table)
		}
	}
	slices.SortFunc(tables, func(a, b *manifests.Table) int { return cmp.Compare(a.ID, b.ID) })
	return tables, nil
}

// matchingByName is TablesMatching without the heirs.
func (v *View) matchingByName(patterns tablefilter.Patterns) ([]*manifests.Table, error) {
	var tables []*manifests.Table
	for _, id := range slices.Sorted(maps.Keys(v.Tables)) {
		table := v.Tables[id]
		if len(patterns) == 0 || patterns.Match(table.Source) {
			tables = append(tables, table)
		}
	}

	for _, pattern := range patterns {
		matches := func(t *manifests.Table) bool { return pattern.Matches(t.Source) }
		if !slices.ContainsFunc(tables, matches) {
			return nil, problem.Newf("`waltrail status` lists the tables; a partition goes by its root",
				"no table of the archive matches %q", pattern)
		}
	}
	return tables, nil
}

// TableNamed returns the one table that a user means by a name. It prefers a captured table to those that are gone,
// then one that has not been replaced, and then the one with the highest id.
func (v *View) TableNamed(name string) (*manifests.Table, error) {
	patterns, err := tablefilter.Parse([]string{name})
	namesOne := err == nil && len(patterns) == 1
	if !namesOne {
		return nil, problem.Newf("name one such as public.orders", "%.80q does not name one table", name)
	}
	tables, err := v.matchingByName(patterns)
	if err != nil {
		return nil, err
	}

	lines := succession.Read(v.Catalog)
	tables = unlessAll(tables, func(t *manifests.Table) bool { return t.Gone != "" })
	tables = unlessAll(tables, func(t *manifests.Table) bool { return t.Gone != "" && lines.IsReplaced(t.ID) })

	chosen := tables[len(tables)-1]
	for _, other := range tables {
		if other.Source != chosen.Source {
			return nil, problem.Newf("give its schema too, and double quotes for its letter case",
				"%q is ambiguous: it could be %s or %s", name, other.Source, chosen.Source)
		}
	}
	return chosen, nil
}

// unlessAll leaves out the tables that are worse, unless all are.
func unlessAll(tables []*manifests.Table, isWorse func(*manifests.Table) bool) []*manifests.Table {
	if better := slices.DeleteFunc(slices.Clone(tables), isWorse); len(better) > 0 {
		return better
	}
	return tables
}

// BindingsOf returns the table schemas of the rows in a table's history, oldest first. They include its partitions'.
func (v *View) BindingsOf(table int64) []*parquet.Binding {
	var bindings []*parquet.Binding
	for _, binding := range v.TableSchemas {
		if binding.RootTable().ID == table {
			bindings = append(bindings, binding)
		}
	}
	slices.SortFunc(bindings, func(a, b *parquet.Binding) int { return cmp.Compare(a.SchemaID, b.SchemaID) })
	return bindings
}

package manifests

import (
	"maps"
	"slices"
)

// HeirsOf returns the ids of the tables that have inherited from a table at any time, in rising order.
func (c *Catalog) HeirsOf(table int64) []int64 {
	heirs := map[int64]bool{}
	for _, schema := range c.TableSchemas {
		if slices.Contains(schema.Ancestors, table) {
			heirs[schema.ID] = true
		}
	}
	return slices.Sorted(maps.Keys(heirs))
}

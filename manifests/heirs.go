package manifests

import "slices"

// HeirsOf returns the ids of the tables that have inherited from a table at any time, in rising order.
func (c *Catalog) HeirsOf(table int64) (heirs []int64) {
	for id, other := range c.Tables {
		if slices.Contains(other.Ancestors, table) {
			heirs = append(heirs, id)
		}
	}
	slices.Sort(heirs)
	return heirs
}

// LastRemovalFrom returns the last manifest by which erasure or retention took changes out of the history of a table
// or of its heirs, or 0.
func (c *Catalog) LastRemovalFrom(table int64) int64 {
	last := max(c.ErasedAt(table), c.LeftOutAt[table])
	for id, manifest := range c.LeftOutAt {
		if c.isHeir(id, table) {
			last = max(last, manifest)
		}
	}
	return last
}

// coversHeirOf reports whether an erasure removes changes of a table that has inherited from this one.
func (c *Catalog) coversHeirOf(e *Erasure, table int64) bool {
	for id := range e.Tables {
		if c.isHeir(id, table) {
			return true
		}
	}
	return false
}

func (c *Catalog) isHeir(id, ancestor int64) bool {
	return c.Tables[id] != nil && slices.Contains(c.Tables[id].Ancestors, ancestor)
}

package postgres

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// A table under INHERITS is archived on its own, since it may have more columns, another key and several parents. Its
// table schema names its ancestors, and readers put the rows together.

// ancestorFacts is what the source's catalog says about a table that another inherits from.
type ancestorFacts struct {
	OID uint32 `json:"oid"`
	change.Name
	// Columns has its attribute numbers by name.
	Columns map[string]int32 `json:"columns,omitempty"`
}

// enterRelatives gives ids to a table's ancestors and to the parents of its foreign keys, which may not have been
// observed yet.
func (t *tracker) enterRelatives(facts *tableFacts) {
	var oids []uint32
	for _, ancestor := range facts.Ancestors {
		oids = append(oids, ancestor.OID)
	}
	for _, key := range facts.ForeignKeys {
		oids = append(oids, key.Parent)
	}
	for _, oid := range oids {
		if t.droppedBy[oid] == 0 {
			t.entryFor(oid)
		}
	}
}

// ancestorIDs returns the table ids of a table's ancestors, in rising order.
func (t *tracker) ancestorIDs(facts *tableFacts) (ids []int64) {
	for _, ancestor := range facts.Ancestors {
		if e := t.entries[ancestor.OID]; e != nil {
			ids = append(ids, e.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

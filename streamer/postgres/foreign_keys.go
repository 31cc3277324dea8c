package postgres

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// foreignKeyFacts is what the source's catalog says about a foreign key.
type foreignKeyFacts struct {
	Columns []int32 `json:"columns"`
	// Parent is the OID of the table that is referred to, or of its root. ParentColumns are numbers in that table.
	Parent        uint32  `json:"parent"`
	ParentColumns []int32 `json:"parent_columns"`
	// OnDelete and OnUpdate are the codes of pg_constraint.
	OnDelete string `json:"on_delete"`
	OnUpdate string `json:"on_update"`
}

// actions has the codes of the actions that change rows.
var actions = map[string]change.Action{"c": change.Cascade, "n": change.SetNull, "d": change.SetDefault}

// foreignKeysOf returns a table schema's foreign keys, without those whose parent or columns it no longer has.
func (t *tracker) foreignKeysOf(facts *tableFacts, table *change.Table) (keys []change.ForeignKey) {
	isLeftOut := func(id int32) bool { return table.ColumnIndex(id) < 0 }
	for _, found := range facts.ForeignKeys {
		parent := t.entries[found.Parent]
		columns := keyIDs(facts, found.Columns, t.idsFor(facts))
		if parent == nil || columns == nil || slices.ContainsFunc(columns, isLeftOut) {
			continue
		}

		key := change.ForeignKey{
			Columns:  columns,
			ParentID: parent.ID,
			OnDelete: actions[found.OnDelete],
			OnUpdate: actions[found.OnUpdate],
		}
		for _, num := range found.ParentColumns {
			key.ParentColumns = append(key.ParentColumns, parent.Columns.of(num))
		}
		keys = append(keys, key)
	}
	return keys
}

package viewsql

import (
	"slices"

	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/state"
)

// rowKey is one way to find a change's row.
type rowKey struct {
	slots []*slot
	// counted means that the table has no key. The slots are then all of its columns, and equal rows are counted.
	counted bool
	// unsent has the ids of the generated columns that the source did not send under it.
	unsent []int32
}

// findKeys lists the keys so that each part meets its own in order, and assigns one to each schema.
func (g *generator) findKeys() {
	g.keyIndexes = map[int64]int{}
	indexByPart := map[int64]int{}
	for _, schema := range g.schemas {
		if schema.Partitioned {
			continue
		}
		key := g.keyOf(schema)
		index := indexByPart[schema.ID]
		for index < len(g.keys) && !g.keys[index].extendTo(key) {
			index++
		}
		if index == len(g.keys) {
			g.keys = append(g.keys, key)
		}
		indexByPart[schema.ID] = index
		g.keyIndexes[schema.SchemaID] = index
	}
	if len(g.keys) == 0 {
		// A partitioned table has no partition yet.
		g.keys = append(g.keys, &rowKey{counted: true})
	}
}

func (g *generator) keyOf(schema *parquet.Binding) *rowKey {
	key := &rowKey{counted: !schema.HasKey()}
	for _, columnID := range state.KeyColumns(schema.Table) {
		if s := g.slotOf(g.storedField(schema, columnID).ID); s != nil {
			key.slots = append(key.slots, s)
		}
	}
	for _, column := range schema.Columns {
		if column.Unsent {
			key.unsent = append(key.unsent, column.ID)
		}
	}
	return key
}

// extendTo reports whether a key can serve in place of a later one. If the later one only counts more columns, it takes
// those on, since older rows have their fills. They have none for a column that was not sent.
func (k *rowKey) extendTo(later *rowKey) bool {
	dropped := func(s *slot) bool { return !slices.Contains(later.slots, s) }
	wasUnsent := func(s *slot) bool { return k.counted && slices.Contains(k.unsent, s.Column) }
	differs := slices.ContainsFunc(k.slots, dropped) || slices.ContainsFunc(later.slots, wasUnsent)
	if k.counted != later.counted || differs {
		return false
	}
	if k.counted {
		k.slots = later.slots
		k.unsent = append(k.unsent, later.unsent...)
	}
	return len(k.slots) == len(later.slots)
}

// keyIn returns the key of a schema's rows.
func (g *generator) keyIn(schema *parquet.Binding) *rowKey {
	return g.keys[g.keyIndexes[schema.SchemaID]]
}

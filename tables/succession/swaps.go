package succession

import (
	"cmp"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet"
)

// swap is a column that was renamed to the name of another, which is gone. That is how pgroll alters a column.
type swap struct {
	predecessor, successor int32
	// before is the last table schema in which the predecessor has the name, and after is the next.
	before, after *change.Table
}

// Swaps are the columns of a line that have succeeded others, oldest first. They have the line's column ids.
type Swaps []swap

// SwapsOf finds the swaps of columns in a line's tables.
func (l *Lines) SwapsOf(line Line) Swaps {
	bindings := slices.DeleteFunc(line.Columns().Renumber(l.schemas), func(binding *parquet.Binding) bool {
		return l.markers[binding.SchemaID].Seq == 0
	})
	var swaps Swaps
	for _, schemas := range byRoot(bindings) {
		swaps = append(swaps, swapsWithin(schemas)...)
	}
	slices.SortStableFunc(swaps, func(a, b swap) int { return cmp.Compare(a.after.SchemaID, b.after.SchemaID) })
	return swaps
}

// Split returns a line whose spans also end at each swap of a column.
func (l *Lines) Split(line Line, swaps Swaps) (split Line) {
	for _, span := range line {
		for _, swap := range swaps {
			marker := l.markers[swap.after.SchemaID]
			if swap.after.RootTable().ID != span.Table || !span.Covers(marker.Seq) || marker.Seq == span.Start.Seq {
				continue
			}
			earlier := span
			earlier.End = marker
			earlier.Last = l.schemas.TableSchema(swap.before.SchemaID)
			split = append(split, earlier)
			span.Start = marker
			span.First = l.schemas.TableSchema(swap.after.SchemaID)
		}
		split = append(split, span)
	}
	return split
}

func byRoot(bindings []*parquet.Binding) map[int64][]*parquet.Binding {
	tables := map[int64][]*parquet.Binding{}
	for _, binding := range bindings {
		root := binding.RootTable().ID
		tables[root] = append(tables[root], binding)
	}
	return tables
}

// swapsWithin returns the swaps in the schemas of one table.
func swapsWithin(schemas []*parquet.Binding) (swaps Swaps) {
	// holder is the column that had a name last, and the index of the last schema in which it had.
	type holder struct {
		id     int32
		schema int
	}
	holders := map[string]holder{}
	seen := map[int32]bool{}
	var present map[int32]bool
	for i, schema := range schemas {
		present = map[int32]bool{}
		for name, id := range namesOf(schema.Table) {
			if last, wasHeld := holders[name]; wasHeld && last.id != id && seen[id] {
				before, after := schemas[last.schema].Table, schemas[last.schema+1].Table
				swaps = append(swaps, swap{predecessor: last.id, successor: id, before: before, after: after})
			}
			holders[name] = holder{id: id, schema: i}
			seen[id] = true
			present[id] = true
		}
	}
	// A column that is still there keeps its past, under whatever name it has now.
	return slices.DeleteFunc(swaps, func(s swap) bool { return present[s.predecessor] })
}

// Latest returns the column that today has the place which a column had under a table schema. For one that was then
// still being filled, that is none, and the id is negative.
func (s Swaps) Latest(id int32, schemaID int64) int32 {
	for _, swap := range s {
		switch {
		case schemaID > swap.before.SchemaID:
		case id == swap.predecessor:
			id = swap.successor
		case id == swap.successor:
			return -id
		}
	}
	return id
}

// Renumber returns a copy of a table schema with the ids that Latest gives, and no foreign keys.
func (s Swaps) Renumber(schema *change.Table) *change.Table {
	return renumber(schema, func(id int32) int32 { return s.Latest(id, schema.SchemaID) })
}

package succession

import (
	"slices"

	"github.com/waltrail/waltrail/parquet"
)

// swap is a column that was renamed to the name of another, which is gone. That is how pgroll alters a column.
type swap struct {
	predecessor, successor int32
	// schemaID is the first table schema in which the successor has the name.
	schemaID int64
}

// Swaps are the columns of a line that have succeeded others, oldest first.
type Swaps []swap

// ReadSwaps finds the swaps in a line's table schemas, as Columns.Renumber returns them.
func ReadSwaps(bindings []*parquet.Binding) Swaps {
	var swaps Swaps
	for _, schemas := range byRoot(bindings) {
		swaps = append(swaps, swapsWithin(schemas)...)
	}
	slices.SortStableFunc(swaps, func(a, b swap) int { return int(a.schemaID - b.schemaID) })
	return swaps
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
	holders := map[string]int32{}
	seen := map[int32]bool{}
	var present map[int32]bool
	for _, schema := range schemas {
		present = map[int32]bool{}
		for name, id := range namesOf(schema.Table) {
			if holder, wasHeld := holders[name]; wasHeld && holder != id && seen[id] {
				swaps = append(swaps, swap{predecessor: holder, successor: id, schemaID: schema.SchemaID})
			}
			holders[name] = id
			seen[id] = true
			present[id] = true
		}
	}
	// A column that is still there keeps its past, under whatever name it has now.
	return slices.DeleteFunc(swaps, func(s swap) bool { return present[s.predecessor] })
}

// Former returns the column that stood for a column under a table schema: a predecessor, or else the column itself.
func (s Swaps) Former(id int32, schemaID int64) int32 {
	for _, swap := range slices.Backward(s) {
		if swap.successor == id && schemaID < swap.schemaID {
			id = swap.predecessor
		}
	}
	return id
}

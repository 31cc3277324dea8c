package succession

import (
	"cmp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet"
)

// idsPerTable is more than any table's highest column id.
const idsPerTable = 1 << 20

// Columns numbers the columns of a line's tables alike. The head's keep their ids. A predecessor's column gets the id
// of its successor's column of that name, or else one that no other table of the line uses.
type Columns struct {
	tables []int64
	// matched has, by table and column id, the line's id of each column that the table's successor took over.
	matched map[int64]map[int32]int32
}

// Columns matches the columns of the line's tables.
func (l Line) Columns() Columns {
	c := Columns{tables: l.Tables(), matched: map[int64]map[int32]int32{}}
	for i := len(l) - 2; i >= 0; i-- {
		span, next := l[i], l[i+1]
		if span.Table == l.Head() || c.matched[span.Table] != nil {
			continue
		}
		matched := map[int32]int32{}
		for id, nextID := range matchByName(namesOf(span.Last), namesOf(next.First)) {
			matched[id] = c.ID(next.Table, nextID)
		}
		c.matched[span.Table] = matched
	}
	return c
}

// namesOf returns the ids of a table's columns by name, including those that a rule leaves out.
func namesOf(schema *change.Table) map[string]int32 {
	ids := map[string]int32{}
	for _, column := range schema.Columns {
		ids[column.Name] = column.ID
	}
	for _, column := range schema.Omitted {
		ids[column.Name] = column.ID
	}
	return ids
}

func shareAColumn(a, b *change.Table) bool {
	return len(matchByName(namesOf(a), namesOf(b))) > 0
}

// matchByName pairs the ids of equal names, and of names that differ only in case where that is unambiguous.
func matchByName(from, to map[string]int32) map[int32]int32 {
	fromFolded, toFolded := byLowercase(from), byLowercase(to)
	matched := map[int32]int32{}
	for name, id := range from {
		lowercase := strings.ToLower(name)
		if other, found := to[name]; found {
			matched[id] = other
		} else if len(fromFolded[lowercase]) == 1 && len(toFolded[lowercase]) == 1 {
			matched[id] = toFolded[lowercase][0]
		}
	}
	return matched
}

func byLowercase(ids map[string]int32) map[string][]int32 {
	folded := map[string][]int32{}
	for name, id := range ids {
		lowercase := strings.ToLower(name)
		folded[lowercase] = append(folded[lowercase], id)
	}
	return folded
}

// ID returns the line's id for a table's column. A table outside the line keeps its ids.
func (c Columns) ID(table int64, id int32) int32 {
	if matched, found := c.matched[table][id]; found {
		return matched
	}
	return id + idsPerTable*int32(max(0, slices.Index(c.tables, table)))
}

// Renumber returns the table schemas of the line's tables, oldest first. Those of predecessors are copies that have
// the line's column ids and no foreign keys.
func (c Columns) Renumber(all parquet.Bindings) []*parquet.Binding {
	var bindings []*parquet.Binding
	for _, binding := range all {
		table := binding.RootTable().ID
		switch position := slices.Index(c.tables, table); {
		case position == 0:
			bindings = append(bindings, binding)
		case position > 0:
			schema := renumber(binding.Table, func(id int32) int32 { return c.ID(table, id) })
			bindings = append(bindings, &parquet.Binding{Table: schema, FieldIDs: binding.FieldIDs})
		}
	}
	slices.SortFunc(bindings, func(a, b *parquet.Binding) int { return cmp.Compare(a.SchemaID, b.SchemaID) })
	return bindings
}

func renumber(schema *change.Table, newID func(int32) int32) *change.Table {
	renumbered := *schema
	renumbered.ForeignKeys = nil
	renumbered.Key = mapIDs(schema.Key, newID)
	renumbered.PrimaryKey = mapIDs(schema.PrimaryKey, newID)
	renumbered.Columns = slices.Clone(schema.Columns)
	for i, column := range schema.Columns {
		renumbered.Columns[i].ID = newID(column.ID)
	}
	renumbered.Omitted = slices.Clone(schema.Omitted)
	for i, column := range schema.Omitted {
		renumbered.Omitted[i].ID = newID(column.ID)
	}
	return &renumbered
}

func mapIDs(ids []int32, newID func(int32) int32) (mapped []int32) {
	for _, id := range ids {
		mapped = append(mapped, newID(id))
	}
	return mapped
}

package viewsql

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// slot carries one field through the steps. Every row has a value in it, whatever its schema: the field's own, that
// of the column's field in that schema, converted, or the column's fill.
type slot struct {
	manifests.Field
	// name is its name within the steps.
	name string
	// former means that the column was dropped, or has another field by now.
	former bool
	// wrapped means that a change may lack the value. It is then in an array, so that "not sent" differs from NULL.
	// The array is NULL for a value that was not sent, and empty if the update changed the row's key too.
	wrapped bool
}

// findSlots makes a slot for each of the table's columns, and then for each field that it had earlier.
// A generated column that the source does not send gets none.
func (g *generator) findSlots() {
	add := func(field manifests.Field, former bool) {
		g.slots = append(g.slots, &slot{Field: field, name: fmt.Sprint("c", len(g.slots)), former: former})
	}
	for _, field := range g.Table.Fields(g.Catalog) {
		add(field, false)
	}
	for _, field := range g.Catalog.Tables[g.Table.ID].Fields {
		if g.slotOf(field.ID) == nil && g.wasSent(field) {
			add(field, true)
		}
	}
	if !g.forHistory {
		g.widenSlots()
	}
}

// wasSent reports whether the source sent a field's values under the last schema that had the field.
func (g *generator) wasSent(field manifests.Field) bool {
	for _, schema := range slices.Backward(g.schemas) {
		if position := slices.Index(schema.FieldIDs, field.ID); position >= 0 {
			return !schema.Columns[position].Unsent
		}
	}
	return false
}

// widenSlots lets each retyped column hold its earlier values without rounding, where some type can.
func (g *generator) widenSlots() {
	for _, s := range g.slots {
		for _, earlier := range g.slots {
			if !s.former && earlier.former && earlier.Column == s.Column {
				s.Type = Widen(s.Type, earlier.Type)
			}
		}
	}
}

// slotOf returns a field's slot, or nil.
func (g *generator) slotOf(fieldID int32) *slot {
	for _, s := range g.slots {
		if s.ID == fieldID {
			return s
		}
	}
	return nil
}

// chooseWrapped marks the slots whose values a change may lack: TOAST values, and for history those of a delete.
func (g *generator) chooseWrapped() {
	for _, s := range g.slots {
		kind := s.Type.Kind
		mayBeLarge := s.Type.List || kind == change.String || kind == change.Bytes || kind == change.Decimal
		// A wide number may have moved to a double.
		wasDecimal := func(c change.Column) bool { return c.ID == s.Column && c.Type.Kind == change.Decimal }
		mayBeLarge = mayBeLarge || slices.ContainsFunc(g.Table.Columns, wasDecimal)

		outsideKey := func(key *rowKey) bool { return !key.counted && !slices.Contains(key.slots, s) }
		s.wrapped = (mayBeLarge || g.forHistory) && slices.ContainsFunc(g.keys, outsideKey)
	}
}

func (g *generator) wrappedSlots() []*slot {
	return slices.DeleteFunc(slices.Clone(g.slots), func(s *slot) bool { return !s.wrapped })
}

// wrap returns a value as a slot holds it.
func (s *slot) wrap(value string) string {
	if s.wrapped {
		return "ARRAY[" + value + "]"
	}
	return value
}

// unwrap returns the value in a slot of the step that is called e.
func (g *generator) unwrap(s *slot) string {
	if s.wrapped {
		return fmt.Sprintf(g.Dialect.first, "e."+s.name)
	}
	return "e." + s.name
}

// storedField returns the field in which a schema stores a column, or nil if it lacks the column.
func (g *generator) storedField(schema *parquet.Binding, columnID int32) *manifests.Field {
	position := schema.ColumnIndex(columnID)
	if position < 0 {
		return nil
	}
	return g.Catalog.Tables[g.Table.ID].Field(schema.FieldIDs[position])
}

// newValue returns a slot's value in a history row of some schema.
func (g *generator) newValue(s *slot, schema *parquet.Binding) string {
	field := g.storedField(schema, s.Column)
	if field == nil {
		return g.fill(s, schema)
	}
	return g.Dialect.convert(Identifier(field.Name), field.Type, s.Type)
}

// oldValue returns a slot's value in the _before of a history row of some schema.
func (g *generator) oldValue(s *slot, schema *parquet.Binding) string {
	field := g.storedField(schema, s.Column)
	if field == nil {
		return g.fill(s, schema)
	}
	return g.Dialect.convert(g.Dialect.parse(g.entry("_before", s, schema), field.Type), field.Type, s.Type)
}

// entry returns a slot's entry in a map such as _before. Those use the source's names, as of the row's schema.
func (g *generator) entry(mapColumn string, s *slot, schema *parquet.Binding) string {
	return fmt.Sprintf(g.Dialect.mapValue, mapColumn, Literal(schema.Columns[schema.ColumnIndex(s.Column)].Name))
}

// fill returns a slot's value in the rows of a schema that lacks its column.
func (g *generator) fill(s *slot, schema *parquet.Binding) string {
	for _, later := range g.schemas {
		field := g.storedField(later, s.Column)
		if field == nil || later.ID != schema.ID || later.SchemaID < schema.SchemaID {
			continue
		}
		text := later.Columns[later.ColumnIndex(s.Column)].Fill
		if text == nil {
			break
		}
		value := g.Dialect.parse(Literal(*text), field.Type)
		if !g.forHistory && field.Type.Kind != change.String {
			failure := g.fail("column " + s.Source + " was added with a default that SQL cannot spell")
			value = fmt.Sprintf("coalesce(%s, %s)", value, failure)
		}
		return g.Dialect.convert(value, field.Type, s.Type)
	}
	return g.Dialect.null(s.Type)
}

// storesIn returns a condition on a schema id: that the schema stores values in a slot's own field.
func (g *generator) storesIn(s *slot, schemaID string) string {
	return g.bySchema(schemaID, func(schema *parquet.Binding) string {
		return strconv.FormatBool(slices.Contains(schema.FieldIDs, s.ID))
	})
}

// storesElsewhere returns a condition on a schema id: that the schema stores a slot's column in another field.
func (g *generator) storesElsewhere(s *slot, schemaID string) string {
	return g.bySchema(schemaID, func(schema *parquet.Binding) string {
		field := g.storedField(schema, s.Column)
		return strconv.FormatBool(field != nil && field.ID != s.ID)
	})
}

// refuseUnsent returns a slot's value in a row with an alias. It fails the query that reads it if the column was a
// generated one then, which the source did not send.
func (g *generator) refuseUnsent(s *slot, row, value string) string {
	wasUnsent := g.bySchema(row+"._schema_id", func(schema *parquet.Binding) string {
		position := slices.Index(schema.FieldIDs, s.ID)
		return strconv.FormatBool(position >= 0 && schema.Columns[position].Unsent)
	})
	if wasUnsent == "false" {
		return value
	}
	const message = "waltrail: the source did not send column %s of %s while it was generated; " +
		"leave the column out of the query, or select only later changes"
	failure := fmt.Sprintf(g.Dialect.fail, Literal(fmt.Sprintf(message, s.Name, g.Table.Name)))
	const refused = "CASE WHEN (%s) AND %s._op NOT IN ('r', 't') THEN %s ELSE %s END"
	return fmt.Sprintf(refused, wasUnsent, row, failure, value)
}

// bySchema returns an expression that depends on a row's schema id. Choose returns the expression for one schema.
func (g *generator) bySchema(schemaID string, choose func(*parquet.Binding) string) string {
	usual := choose(g.schemas[len(g.schemas)-1])
	idsByExpression := map[string][]string{}
	for _, schema := range g.schemas {
		if expression := choose(schema); expression != usual {
			idsByExpression[expression] = append(idsByExpression[expression], strconv.FormatInt(schema.SchemaID, 10))
		}
	}

	var cases string
	for _, expression := range slices.Sorted(maps.Keys(idsByExpression)) {
		ids := strings.Join(idsByExpression[expression], ", ")
		cases += fmt.Sprintf("WHEN %s IN (%s) THEN %s ", schemaID, ids, expression)
	}
	if cases == "" {
		return usual
	}
	return "CASE " + cases + "ELSE " + usual + " END"
}

package viewsql

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/state"
)

func inexact(format string, args ...any) error {
	return fmt.Errorf("%w, because %s", ErrInexact, fmt.Sprintf(format, args...))
}

// analyse finds the table's schemas and key, or returns why SQL cannot work out its rows.
func (g *generator) analyse() error {
	if stale := g.Table.Stale(); stale != "" {
		return inexact("the table is stale: %s", stale)
	}
	g.findSchemas()
	if err := g.findKey(); err != nil {
		return err
	}
	return g.checkFields()
}

// findSchemas collects, for each part, the schema that it had at its base, all later ones, and those of its chunks.
func (g *generator) findSchemas() {
	parts := map[int64]*state.Part{}
	used := map[int64]bool{}
	for _, part := range g.Table.Parts {
		parts[part.ID] = part
		used[part.SchemaID] = true
	}

	atBase := map[int64]int64{}
	for _, e := range g.Catalog.Markers {
		schema := g.Catalog.TableSchemas[e.SchemaID]
		if schema == nil || parts[schema.ID] == nil {
			continue
		}
		base := parts[schema.ID].Base
		endsChunk := func(chunk state.Chunk) bool { return chunk.CopyID == e.CopyID }
		switch {
		case e.Is(change.Schema) && e.Seq < base.FromSeq:
			atBase[schema.ID] = e.SchemaID
		case e.Is(change.Schema), slices.ContainsFunc(base.Chunks, endsChunk):
			used[e.SchemaID] = true
		}
	}
	for _, id := range atBase {
		used[id] = true
	}

	for _, id := range slices.Sorted(maps.Keys(used)) {
		g.schemas = append(g.schemas, g.Catalog.TableSchemas[id])
	}
}

// castableKinds can be cast from the source's text by every engine. A key needs that, since _before has an update's
// old key as text.
var castableKinds = []change.Kind{
	change.Int32,
	change.Int64,
	change.Decimal,
	change.Date,
	change.Timestamp,
	change.TimestampTZ,
	change.String,
}

// findKey sets the fields by which the versions of a row are matched.
func (g *generator) findKey() error {
	hasUpdates := func(schema *parquet.Binding) bool { return !schema.InsertOnly }
	if !slices.ContainsFunc(g.schemas, hasUpdates) {
		return nil
	}

	latest := g.schemas[len(g.schemas)-1]
	switch {
	case g.Table.InsertOnly():
		return inexact("it, or a partition of it, is insert-only and also has updates")
	case latest.Apply == change.Cells:
		return inexact("its rows are resolved cell by cell")
	case latest.Apply != change.Keyed:
		return inexact("the table has no key")
	}
	for _, schema := range g.schemas {
		if hasUpdates(schema) && !state.SameKeys(schema.Table, latest.Table) {
			return inexact("its key has changed since it was last copied")
		}
	}

	for _, id := range latest.Key {
		i := slices.IndexFunc(g.fields, func(f manifests.Field) bool { return f.Column == id })
		castable := i >= 0 && !g.fields[i].Type.List && slices.Contains(castableKinds, g.fields[i].Type.Kind)
		if !castable {
			return inexact("its key has a column that is no number, time or string")
		}
		g.key = append(g.key, g.fields[i])
	}
	return nil
}

// checkFields checks that each column is in one field throughout, and that SQL can give its value in older rows.
func (g *generator) checkFields() error {
	for _, f := range g.fields {
		for _, schema := range g.schemas {
			if position := schema.ColumnIndex(f.Column); position >= 0 && schema.FieldIDs[position] != f.ID {
				return inexact("column %s has changed its type since the table was last copied", f.Source)
			}
			if fill := g.fill(schema, f); fill != nil && !isPortable(*fill, f.Type) {
				return inexact("column %s was added with a default that SQL cannot spell", f.Source)
			}
		}
	}
	return nil
}

var (
	portableNumber = regexp.MustCompile(`^-?\d{1,19}(\.\d{1,12})?$`)
	portableTime   = regexp.MustCompile(`^\d{4}-\d\d-\d\d( [\d:.]+(\+00)?)?$`)

	portableText = map[change.Kind]*regexp.Regexp{
		change.Bool:        regexp.MustCompile(`^[tf]$`),
		change.String:      regexp.MustCompile(`^[^\x00]*$`),
		change.Int32:       portableNumber,
		change.Int64:       portableNumber,
		change.Decimal:     portableNumber,
		change.Float32:     portableNumber,
		change.Float64:     portableNumber,
		change.Date:        portableTime,
		change.Timestamp:   portableTime,
		change.TimestampTZ: portableTime,
	}
)

// isPortable reports whether every engine casts a text to the value that the source means by it.
func isPortable(text string, t change.Type) bool {
	pattern := portableText[t.Kind]
	return !t.List && pattern != nil && pattern.MatchString(text)
}

// fill returns the value that a field has in the rows of a schema that lacks its column. It is nil for NULL, and if
// the schema has the column.
func (g *generator) fill(schema *parquet.Binding, f manifests.Field) *string {
	if schema.ColumnIndex(f.Column) >= 0 {
		return nil
	}
	i := slices.IndexFunc(g.Table.Parts, func(p *state.Part) bool { return p.ID == schema.ID })
	part := g.Table.Parts[i]
	if position := part.ColumnIndex(f.Column); position >= 0 {
		return part.Columns[position].Fill
	}
	return nil
}

package viewsql

// The query sorts each key's changes, and takes each as a version that is valid until the next. Its stages are:
//
//   - counted: the changes from each part's base on, and the rows of its chunks. Each gets a sort position, "the
//     place". A seq has three: 3·seq for the chunks that apply just before it, 3·seq+1 for the end of the row's old
//     key if the change moves it, and 3·seq+2 for the change itself.
//   - events: one for each change, and a second that ends the old key of each update that changes a key.
//   - chained: each event with the position and time of its key's next one, and with its TOAST values filled in.
//   - truncates: each truncate, with the position of the one before it.
//   - versions: each event with the time at which its key's next event, or a truncate, ended it. Versions that ended
//     before the copy was complete, at "the whole", are left out.
//
// A column that may hold TOAST values is wrapped in an array on the way, so that "unchanged" differs from NULL. The
// array is NULL for an unchanged value, and the window function then takes the key's latest one. If the update also
// changed the key, the value is under another key, out of reach. The array is then empty, which fails the query.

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

// queryTemplate has spaces in the names that stand beside the table's own columns, since no field's name has one.
const queryTemplate = `WITH counted AS (
  SELECT h.*, "the whole", CASE WHEN "the copy" = 0 THEN 3 * _seq + 2 ELSE 3 * "the seq" END AS "the place"` +
	` FROM {history} h
  JOIN (VALUES {bases}) base("the id", "the copy", "the seq", "the whole")` +
	` ON _table_id = "the id" AND coalesce(_copy_id, 0) = "the copy"
  WHERE _seq >= "the seq"),
events({event columns}) AS (
  SELECT _table_id, "the whole", "the place", _commit_time,` +
	` CASE WHEN {key is typed} THEN _op <> 'd' ELSE {fail on key} END,
    {new key and values}
  FROM counted WHERE _op <> 't'
  UNION ALL SELECT _table_id, "the whole", "the place" - 1, _commit_time, false,
    {old key and nulls}
  FROM counted WHERE {key changed}),
chained AS (
  SELECT part, whole, place, valid_from, alive,` +
	` lead(place) {window} AS next_place, lead(valid_from) {window} AS next_time{filled values}
  FROM events),
truncates AS (
  SELECT _table_id AS part, "the place" AS place, _commit_time AS done,` +
	` lag("the place", 1, -1) OVER (PARTITION BY _table_id ORDER BY "the place") AS earlier
  FROM counted WHERE _op = 't'),
versions AS (
  SELECT c.*, CASE WHEN next_place IS NULL OR t.place < next_place THEN t.done ELSE next_time END AS valid_to
  FROM chained c LEFT JOIN truncates t ON t.part = c.part AND c.place > t.earlier AND c.place < t.place
  WHERE (next_place IS NULL OR next_place > greatest(whole, c.place)) AND (t.place IS NULL OR t.place > whole))
SELECT {selected}
FROM versions WHERE alive{filter}`

// query returns the SQL. It selects the table's columns and then extraColumns, and ends with filter.
func (g *generator) query(extraColumns []string, filter string) string {
	const separator = ",\n    "
	key := g.keySQL()
	window := "OVER (PARTITION BY part, " + strings.Join(key.names, ", ") + " ORDER BY place)"

	eventColumns := append([]string{"part", "whole", "place", "valid_from", "alive"}, key.names...)
	newRow := key.newValues
	oldRow := key.oldValues
	var filled string
	var selected []string
	for i, f := range g.fields {
		column := g.columnSQL(i, f, key.changed, window)
		eventColumns = append(eventColumns, column.name)
		newRow = append(newRow, column.inEvents)
		oldRow = append(oldRow, "NULL")
		filled += separator + column.inChained
		selected = append(selected, column.inResult+" AS "+Identifier(f.Name))
	}
	selected = append(selected, extraColumns...)

	// A Replacer does not look into what it has put in, so a name or a default may contain braces.
	return strings.NewReplacer(
		"{history}", g.History,
		"{bases}", g.basesSQL(),
		"{event columns}", strings.Join(eventColumns, ", "),
		"{key is typed}", key.isTyped,
		"{fail on key}", g.fail("a key does not fit its column's type"),
		"{new key and values}", strings.Join(newRow, separator),
		"{old key and nulls}", strings.Join(oldRow, separator),
		"{key changed}", key.changed,
		"{window}", window,
		"{filled values}", filled,
		"{selected}", strings.Join(selected, separator),
		"{filter}", filter,
	).Replace(queryTemplate)
}

// basesSQL returns the rows of a VALUES list: for each part, one for its changes and one for each of its chunks.
func (g *generator) basesSQL() string {
	var rows []string
	for _, part := range g.Table.Parts {
		row := func(copyID, fromSeq int64) string {
			return fmt.Sprintf("(%d, %d, BIGINT '%d', BIGINT '%d')", part.ID, copyID, fromSeq, 3*part.Base.WholeSeq)
		}
		rows = append(rows, row(0, part.Base.FromSeq))
		for _, chunk := range part.Base.Chunks {
			rows = append(rows, row(chunk.CopyID, chunk.FromSeq))
		}
	}
	if len(rows) == 0 {
		// VALUES needs a row, and this one matches nothing.
		return "(0, 0, 0, 0)"
	}
	return strings.Join(rows, ", ")
}

// keySQL has the expressions for a row's key.
type keySQL struct {
	// names, newValues and oldValues have an entry for each key column.
	names     []string
	newValues []string
	oldValues []string
	// changed is true for an update that changes the key.
	changed string
	// isTyped is false if a key's value is in _exact, because its typed field cannot hold it.
	isTyped string
}

func (g *generator) keySQL() keySQL {
	const changed = "CASE WHEN _op = 'u' AND _before IS NOT NULL THEN NOT (%s) ELSE false END"
	if len(g.key) == 0 {
		// In an insert-only table each change is a row of its own.
		return keySQL{
			names:     []string{"k0"},
			newValues: []string{"_seq"},
			oldValues: []string{"_seq"},
			changed:   fmt.Sprintf(changed, "true"),
			isTyped:   "true",
		}
	}

	var key keySQL
	var same, typed []string
	for i, f := range g.key {
		newValue := g.value(f)
		oldValue := g.cast(g.mapValue("_before", f), f)
		key.names = append(key.names, fmt.Sprintf("k%d", i))
		key.newValues = append(key.newValues, newValue)
		key.oldValues = append(key.oldValues, oldValue)
		same = append(same, oldValue+" = "+newValue)
		typed = append(typed, g.mapValue("_exact", f)+" IS NULL")
	}
	key.changed = fmt.Sprintf(changed, strings.Join(same, " AND "))
	key.isTyped = strings.Join(typed, " AND ")
	return key
}

// columnSQL has a column's name within the query, and its expression in each stage.
type columnSQL struct {
	name      string
	inEvents  string
	inChained string
	inResult  string
}

func (g *generator) columnSQL(index int, f manifests.Field, keyChanged, window string) columnSQL {
	name := fmt.Sprintf("c%d", index)
	if !g.mayBeUnsent(f) {
		return columnSQL{name: name, inEvents: g.value(f), inChained: name, inResult: name}
	}

	unsent := fmt.Sprintf(g.Dialect.contains, "_unchanged", g.sourceName(f))
	wrapped := fmt.Sprintf("CASE WHEN NOT coalesce(%s, false) THEN ARRAY[%s] WHEN %s THEN ARRAY[] END",
		unsent, g.value(f), keyChanged)
	latest := fmt.Sprintf(g.Dialect.lastNonNull, name)
	length := fmt.Sprintf(g.Dialect.length, name)
	failure := g.fail("an update changed a key and left a large value unsent")
	return columnSQL{
		name:      name,
		inEvents:  wrapped,
		inChained: fmt.Sprintf("%s %s AS %s", latest, window, name),
		inResult:  fmt.Sprintf("CASE WHEN %s > 0 THEN %s[1] ELSE %s END", length, name, failure),
	}
}

// mayBeUnsent reports whether a field can hold TOAST values, which an update leaves out if they are unchanged.
func (g *generator) mayBeUnsent(f manifests.Field) bool {
	if len(g.key) == 0 || slices.Contains(g.key, f) {
		return false
	}
	return f.Type.List || f.Type.Kind == change.String || f.Type.Kind == change.Bytes || f.Type.Kind == change.Decimal
}

// value returns the expression for a field's value. Rows that are older than the column have its fill.
func (g *generator) value(f manifests.Field) string {
	return g.bySchema(Identifier(f.Name), func(schema *parquet.Binding) string {
		if fill := g.fill(schema, f); fill != nil {
			return g.cast(Literal(*fill), f)
		}
		return ""
	})
}

// mapValue returns the expression for a field's entry in a map column such as _before.
func (g *generator) mapValue(column string, f manifests.Field) string {
	return fmt.Sprintf(g.Dialect.mapValue, column, g.sourceName(f))
}

// sourceName returns the expression for the name that a field's column had in the source when the row was written.
// The maps and _unchanged use that name.
func (g *generator) sourceName(f manifests.Field) string {
	return g.bySchema(Literal(f.Source), func(schema *parquet.Binding) string {
		if position := schema.ColumnIndex(f.Column); position >= 0 {
			return Literal(schema.Columns[position].Name)
		}
		return "''"
	})
}

// bySchema returns an expression that depends on the row's table schema. Choose returns the expression for one
// schema, or "" for the usual one.
func (g *generator) bySchema(usual string, choose func(*parquet.Binding) string) string {
	schemaIDs := map[string][]string{}
	for _, schema := range g.schemas {
		if expression := choose(schema); expression != "" && expression != usual {
			schemaIDs[expression] = append(schemaIDs[expression], strconv.FormatInt(schema.SchemaID, 10))
		}
	}
	if len(schemaIDs) == 0 {
		return usual
	}

	text := "CASE"
	for _, expression := range slices.Sorted(maps.Keys(schemaIDs)) {
		text += fmt.Sprintf(" WHEN _schema_id IN (%s) THEN %s", strings.Join(schemaIDs[expression], ", "), expression)
	}
	return text + " ELSE " + usual + " END"
}

func (g *generator) cast(expression string, f manifests.Field) string {
	return fmt.Sprintf("CAST(%s AS %s)", expression, g.Dialect.TypeName(f.Type))
}

// fail returns an expression that fails the query with a reason.
func (g *generator) fail(reason string) string {
	message := fmt.Sprintf("waltrail: this view of %s cannot be exact, because %s; use current: table",
		g.Table.Name, reason)
	return fmt.Sprintf(g.Dialect.fail, Literal(message))
}

package viewsql

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// byDescription returns an expression that depends on a row's description. Choose returns "" where otherwise applies.
func (g *generator) byDescription(otherwise string, choose func(*parquet.Binding) string) string {
	ids := map[string][]string{}
	for _, d := range g.descriptions {
		if chosen := choose(d); chosen != "" && chosen != otherwise {
			ids[chosen] = append(ids[chosen], strconv.FormatInt(d.SchemaID, 10))
		}
	}
	if len(ids) == 0 {
		return otherwise
	}
	text := "CASE"
	for _, chosen := range slices.Sorted(maps.Keys(ids)) {
		text += fmt.Sprintf(" WHEN _schema_id IN (%s) THEN %s", strings.Join(ids[chosen], ", "), chosen)
	}
	return text + " ELSE " + otherwise + " END"
}

// sourceName returns an expression for what a row's maps call a field.
func (g *generator) sourceName(f manifests.Field) string {
	return g.byDescription(Literal(f.Source), func(d *parquet.Binding) string {
		if at := d.Position(f.Column); at >= 0 {
			return Literal(d.Columns[at].Name)
		}
		return "''"
	})
}

func (g *generator) cast(expression string, f manifests.Field) string {
	return fmt.Sprintf("CAST(%s AS %s)", expression, g.Dialect.TypeName(f.Type))
}

func (g *generator) value(f manifests.Field) string {
	return g.byDescription(Identifier(f.Name), func(d *parquet.Binding) string {
		if fill := g.fill(d, f); fill != nil {
			return g.cast(Literal(*fill), f)
		}
		return ""
	})
}

func (g *generator) fail(reason string) string {
	return fmt.Sprintf(
		g.Dialect.fail,
		Literal(
			fmt.Sprintf(
				"waltrail: this view of %s cannot be exact, because %s; use current: table",
				g.Table.Name,
				reason,
			),
		),
	)
}

// mayBeUnsent reports whether a field's values can be large enough for an update to leave them out.
func (g *generator) mayBeUnsent(f manifests.Field) bool {
	return len(g.key) > 0 && !slices.Contains(g.key, f) &&
		(f.Type.List || f.Type.Kind == change.String || f.Type.Kind == change.Bytes || f.Type.Kind == change.Decimal)
}

// view gives each event a place. Each seq has three: for a piece of a copy, for the end of a row's old key, and for the change.
// Versions that ended before the copy was whole are left out.
// A value that may be unsent is wrapped in an array, which tells it from NULL; the array is empty where it would have to follow a change of key.
func (g *generator) view(filter string, times ...parquet.Field) View {
	var bases, keys, oldKeys, sameKey, exactKey, values, nulls, carried, selected []string
	for _, part := range g.Table.Parts {
		add := func(copyID, seq int64) {
			bases = append(
				bases,
				fmt.Sprintf("(%d, %d, BIGINT '%d', BIGINT '%d')", part.ID, copyID, seq, 3*part.Base.WholeSeq),
			)
		}
		add(0, part.Base.FromSeq)
		for _, piece := range part.Base.Pieces {
			add(piece.CopyID, piece.FromSeq)
		}
	}
	partition := "part"
	names := []string{"part", "whole", "place", "valid_from", "alive"}
	for i, f := range g.key {
		old := g.cast(fmt.Sprintf(g.Dialect.element, "_before", g.sourceName(f)), f)
		keys = append(keys, g.value(f))
		oldKeys = append(oldKeys, old)
		partition = partition + fmt.Sprintf(", k%d", i)
		sameKey = append(sameKey, old+" = "+g.value(f))
		exactKey = append(exactKey, fmt.Sprintf(g.Dialect.element, "_exact", g.sourceName(f))+" IS NULL")
	}
	if len(g.key) == 0 {
		keys = []string{"_seq"}
		oldKeys = []string{"_seq"}
		sameKey = []string{"true"}
		exactKey = []string{"true"}
		partition = "part, k0"
	}
	moved := fmt.Sprintf(
		"CASE WHEN _op = 'u' AND _before IS NOT NULL THEN NOT (%s) ELSE false END",
		strings.Join(sameKey, " AND "),
	)
	window := "OVER (PARTITION BY " + partition + " ORDER BY place)"

	view := View{Columns: g.columns(times)}
	names = append(names, strings.Split(partition, ", ")[1:]...)
	for i, f := range g.fields {
		name := fmt.Sprintf("c%d", i)
		value := g.value(f)
		carry := name
		shown := name
		names = append(names, name)
		if g.mayBeUnsent(f) {
			unsent := fmt.Sprintf(g.Dialect.contains, "_unchanged", g.sourceName(f))
			value = fmt.Sprintf(
				"CASE WHEN NOT coalesce(%s, false) THEN ARRAY[%s] WHEN %s THEN ARRAY[] END",
				unsent,
				value,
				moved,
			)
			carry = fmt.Sprintf("%s AS %s", fmt.Sprintf(g.Dialect.lastValue, name)+" "+window, name)
			shown = fmt.Sprintf(
				"CASE WHEN %s > 0 THEN %s[1] ELSE %s END",
				fmt.Sprintf(g.Dialect.length, name),
				name,
				g.fail("an update changed a key and left a large value unsent"),
			)
		}
		values = append(values, value)
		nulls = append(nulls, "NULL")
		carried = append(carried, carry)
		selected = append(selected, shown+" AS "+Identifier(f.Name))
	}
	for i, f := range times {
		selected = append(selected, []string{"valid_from", "valid_to"}[i]+" AS "+f.Name)
	}
	list := func(parts ...[]string) string { return strings.Join(slices.Concat(parts...), ",\n    ") }
	// No field has a space in its name.
	view.SQL = fmt.Sprintf(
		`WITH counted AS (
  SELECT h.*, "the whole", CASE WHEN "the copy" = 0 THEN 3 * _seq + 2 ELSE 3 * "the seq" END AS "the place" FROM %s h
  JOIN (VALUES %s) base("the id", "the copy", "the seq", "the whole") ON _table_id = "the id" AND coalesce(_copy_id, 0) = "the copy"
  WHERE _seq >= "the seq"),
events(%[12]s) AS (
  SELECT _table_id, "the whole", "the place", _commit_time, CASE WHEN %[3]s THEN _op <> 'd' ELSE %[4]s END,
    %s
  FROM counted WHERE _op <> 't'
  UNION ALL SELECT _table_id, "the whole", "the place" - 1, _commit_time, false,
    %s
  FROM counted WHERE %s),
chained AS (
  SELECT part, whole, place, valid_from, alive, lead(place) %s AS next_place, lead(valid_from) %[8]s AS next_time%s
  FROM events),
truncates AS (
  SELECT _table_id AS part, "the place" AS place, _commit_time AS done, lag("the place", 1, -1) OVER (PARTITION BY _table_id ORDER BY "the place") AS earlier
  FROM counted WHERE _op = 't'),
versions AS (
  SELECT c.*, CASE WHEN next_place IS NULL OR t.place < next_place THEN t.done ELSE next_time END AS valid_to
  FROM chained c LEFT JOIN truncates t ON t.part = c.part AND c.place > t.earlier AND c.place < t.place
  WHERE (next_place IS NULL OR next_place > greatest(whole, c.place)) AND (t.place IS NULL OR t.place > whole))
SELECT %s
FROM versions WHERE alive%s`,
		g.History,
		cmp.Or(strings.Join(bases, ", "), "(0, 0, 0, 0)"),
		strings.Join(exactKey, " AND "),
		g.fail("a key does not fit its column's type"),
		list(
			keys,
			values,
		),
		list(oldKeys, nulls),
		moved,
		window,
		list([]string{""}, carried),
		list(selected),
		filter,
		strings.Join(names, ", "),
	)
	return view
}

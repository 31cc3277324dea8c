package postgres

import (
	"slices"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

const ordersOID = 16400

func columnOf(num int32, name string, typeOID uint32) columnFacts {
	return columnFacts{Num: num, ID: num, Name: name, Xmin: "700", Type: typeOID, Base: typeOID, Typmod: -1}
}

// ordersFacts returns a published table (id int primary key, note text).
func ordersFacts() *tableFacts {
	return &tableFacts{
		OID:        ordersOID,
		Name:       change.Name{Schema: "public", Name: "orders"},
		Filenode:   1,
		LastNum:    2,
		Columns:    []columnFacts{columnOf(1, "id", pgtype.Int4OID), columnOf(2, "note", pgtype.TextOID)},
		Identity:   []int32{1},
		PrimaryKey: []int32{1},
		InsertFeed: "10",
		UpdateFeed: "11",
	}
}

// A statement has the effect on a table's facts that some DDL would.
type statement func(*tableFacts)

func addColumn(name string, typeOID uint32) statement {
	return func(f *tableFacts) {
		f.LastNum++
		f.Columns = append(f.Columns, columnOf(f.LastNum, name, typeOID))
	}
}

func dropColumn(name string) statement {
	return func(f *tableFacts) {
		f.Columns = slices.DeleteFunc(f.Columns, func(c columnFacts) bool { return c.Name == name })
	}
}

// alterNote changes the second column, and so its row in pg_attribute.
func alterNote(alter func(*columnFacts)) statement {
	return func(f *tableFacts) {
		alter(&f.Columns[1])
		f.Columns[1].Xmin += "1"
	}
}

func renameNote(name string) statement { return alterNote(func(c *columnFacts) { c.Name = name }) }

func retypeNote(typeOID uint32) statement {
	return alterNote(func(c *columnFacts) {
		c.Type = typeOID
		c.Base = typeOID
	})
}

func labels(labels ...string) statement { return func(f *tableFacts) { f.Columns[1].Shape = labels } }

func updateFeed(feed string) statement { return func(f *tableFacts) { f.UpdateFeed = feed } }

func replaceFile(f *tableFacts) { f.Filenode++ }

func ordersAfter(statements ...statement) *tableFacts {
	facts := ordersFacts()
	for _, apply := range statements {
		apply(facts)
	}
	return facts
}

func TestWhichCatalogChangesMakeATableStale(t *testing.T) {
	type ddl = []statement
	const retyped = "column note changed its type"
	const relabelled = "the type of column note had an enum label renamed or its fields changed"
	const ungenerated = "column note is no longer generated"
	const garbled = "the default of column total is not UTF-8"
	hasFastDefault := func(f *tableFacts) {
		f.Columns[1].Missing = "{x}"
		f.Columns[1].Default = 5
	}
	tests := map[string]struct {
		// The old facts are those after setUp.
		setUp, change ddl
		// The reasons with the event trigger, which reports rewrites itself, and without it.
		watched, polled string
	}{
		"nothing":                 {},
		"rename the table":        {change: ddl{func(f *tableFacts) { f.Name.Name = "sales" }}},
		"add a column":            {change: ddl{addColumn("total", pgtype.Int4OID)}},
		"drop a column":           {change: ddl{dropColumn("note")}},
		"rename a column":         {change: ddl{renameNote("memo")}},
		"text to varchar":         {change: ddl{retypeNote(pgtype.VarcharOID)}},
		"TRUNCATE or VACUUM FULL": {change: ddl{replaceFile}},
		"add an enum label":       {setUp: ddl{labels("a")}, change: ddl{labels("a", "b")}},
		"lose the identity":       {change: ddl{updateFeed("")}},
		"VACUUM FULL fills a default in": {
			setUp:  ddl{hasFastDefault},
			change: ddl{replaceFile, alterNote(func(c *columnFacts) { c.Missing = "" })},
		},
		"replace a column with one of another type": {change: ddl{dropColumn("note"), addColumn("note", pgtype.Int4OID)}},
		"retype a partitioned table, which has no rows": {
			setUp:  ddl{func(f *tableFacts) { f.Partitioned = true }},
			change: ddl{retypeNote(pgtype.Int4OID)},
		},

		"ALTER TYPE USING, to the same type": {change: ddl{replaceFile, retypeNote(pgtype.TextOID)}, polled: staleRewritten},
		"add a column with a volatile default": {
			change: ddl{replaceFile, addColumn("total", pgtype.Int4OID)},
			polled: staleRewritten,
		},
		"replace a column with one of its type": {
			change: ddl{dropColumn("note"), addColumn("note", pgtype.TextOID)},
			polled: staleAmbiguous,
		},
		"drop a column while another comes and goes": {
			change: ddl{dropColumn("note"), addColumn("x", pgtype.Int4OID), dropColumn("x")},
			polled: staleAmbiguous,
		},

		"text to int":          {change: ddl{retypeNote(pgtype.Int4OID)}, watched: retyped, polled: retyped},
		"text to an array":     {change: ddl{alterNote(func(c *columnFacts) { c.Arrays = 1 })}, watched: retyped, polled: retyped},
		"rename an enum label": {setUp: ddl{labels("a")}, change: ddl{labels("b")}, watched: relabelled, polled: relabelled},
		"gain an identity":     {setUp: ddl{updateFeed("")}, change: ddl{updateFeed("12")}, watched: staleIdentity, polled: staleIdentity},
		"publish updates anew": {change: ddl{updateFeed("12")}, watched: staleUnlisted, polled: staleUnlisted},
		"publish inserts anew": {change: ddl{func(f *tableFacts) { f.InsertFeed = "12" }}, watched: staleUnlisted, polled: staleUnlisted},
		"attach as a partition": {
			change:  ddl{func(f *tableFacts) { f.Root = &rootFacts{OID: 9} }},
			watched: staleAttached, polled: staleAttached,
		},
		"DROP EXPRESSION": {
			setUp:   ddl{alterNote(func(c *columnFacts) { c.Unsent = true })},
			change:  ddl{alterNote(func(c *columnFacts) { c.Unsent = false })},
			watched: ungenerated, polled: ungenerated,
		},
		"add a column whose default is not UTF-8": {
			change:  ddl{addColumn("total", pgtype.TextOID), func(f *tableFacts) { f.Columns[2].Missing = "{\uFFFD}" }},
			watched: garbled, polled: garbled,
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			old := ordersAfter(test.setUp...)
			facts := ordersAfter(slices.Concat(test.setUp, test.change)...)
			require.Equal(t, test.watched, silentChange(old, facts, true), "with the event trigger")
			require.Equal(t, test.polled, silentChange(old, facts, false), "by polling")
		})
	}
}

// relationOf returns the Relation message that the server sends for a table.
func relationOf(facts *tableFacts) *relation {
	message := &pglogrepl.RelationMessage{RelationID: facts.OID, Namespace: facts.Schema, RelationName: facts.Name.Name}
	for _, c := range facts.streamed() {
		column := &pglogrepl.RelationMessageColumn{Name: c.Name, DataType: c.Type, TypeModifier: c.Typmod}
		if slices.Contains(facts.Identity, c.Num) {
			column.Flags = keyFlag
		}
		message.Columns = append(message.Columns, column)
	}
	return &relation{RelationMessage: message}
}

func TestColumnsAreInferredBetweenTwoCatalogs(t *testing.T) {
	type ddl = []statement
	addTotal := addColumn("total", pgtype.Int4OID)
	tests := map[string]struct {
		// The Relation message comes after the statements before, and today's catalog after the later ones too.
		before, later ddl
		stale         string
	}{
		"a rename":                  {before: ddl{renameNote("memo")}},
		"the first of two renames":  {before: ddl{renameNote("memo")}, later: ddl{renameNote("text")}},
		"the first of two new ones": {before: ddl{addTotal}, later: ddl{addColumn("tax", pgtype.Int4OID)}},
		"a drop":                    {before: ddl{dropColumn("note")}},
		"a rename before a drop":    {before: ddl{renameNote("memo")}, later: ddl{dropColumn("memo")}},
		"a drop and a new name":     {before: ddl{dropColumn("note"), addTotal}},
		"a rewrite":                 {before: ddl{addTotal, replaceFile}, stale: staleRewritten},
		"a new type":                {before: ddl{retypeNote(pgtype.Int4OID)}, stale: "column note changed its type"},
		"a drop and the same name":  {before: ddl{dropColumn("note"), addColumn("note", pgtype.TextOID)}, stale: staleAmbiguous},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			truth := ordersAfter(test.before...)
			live := ordersAfter(slices.Concat(test.before, test.later)...)
			facts, stale := inferFacts(relationOf(truth), ordersFacts(), live, false)
			require.Equal(t, test.stale, stale)
			require.True(t, relationOf(truth).fits(facts))
			if stale == "" {
				sameNumber := func(a, b columnFacts) bool { return a.Num == b.Num }
				require.True(t, slices.EqualFunc(truth.Columns, facts.Columns, sameNumber), "%v", facts.Columns)
			}
		})
	}
}

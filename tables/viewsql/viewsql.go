// Package viewsql writes SQL views that work out a table's rows from its history. The query command runs them in
// DuckDB, and load stores them in Glue for Athena. Its main type, Source, names the table and the dialect.
//
// A view is exact or an error. What SQL cannot do is refused here with ErrInexact or, if it depends on the rows,
// fails the query that meets it.
package viewsql

import (
	"errors"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/state"
)

// View is a query and its columns.
type View struct {
	SQL     string
	Columns []parquet.Field
}

// ErrInexact means that SQL could not give the table's rows.
var ErrInexact = errors.New("a view over history cannot be exact")

// Source is a table, and where an engine finds its history.
type Source struct {
	Catalog *manifests.Catalog
	Table   state.Table
	Dialect Dialect
	// History is an SQL table expression.
	History string
}

// Current returns a view of the table's rows.
func (s Source) Current() (View, error) {
	g := newGenerator(s)
	if err := g.analyse(); err != nil {
		return View{}, err
	}
	return View{SQL: g.query(nil, " AND valid_to IS NULL"), Columns: g.columns()}, nil
}

// Versions returns a view of each version of each row since the table's base, with the times from which and until
// which it was valid. Even with an error the view has its columns, so that the caller can define one that fails.
func (s Source) Versions() (View, error) {
	g := newGenerator(s)
	from := parquet.Field{Name: "valid_from", Type: change.Type{Kind: change.TimestampTZ}}
	to := parquet.Field{Name: "valid_to", Type: from.Type}
	clashes := func(f manifests.Field) bool { return f.Name == from.Name || f.Name == to.Name }
	if slices.ContainsFunc(g.fields, clashes) {
		from.Name = "_" + from.Name
		to.Name = "_" + to.Name
	}

	view := View{Columns: append(g.columns(), from, to)}
	if err := g.analyse(); err != nil {
		return view, err
	}
	view.SQL = g.query([]string{"valid_from AS " + from.Name, "valid_to AS " + to.Name}, "")
	return view, nil
}

// generator writes the SQL for one table.
type generator struct {
	Source
	fields []manifests.Field
	// schemas are the table schemas that the rows from each part's base on may have, oldest first.
	schemas []*parquet.Binding
	// key is empty for an insert-only table.
	key []manifests.Field
}

func newGenerator(s Source) *generator {
	return &generator{Source: s, fields: s.Table.Fields(s.Catalog)}
}

func (g *generator) columns() []parquet.Field {
	var columns []parquet.Field
	for _, f := range g.fields {
		columns = append(columns, f.Field)
	}
	return columns
}

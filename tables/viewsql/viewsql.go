// Package viewsql writes SQL that works a table's rows out from its history, for engines to run.
// The result is exact or an error: what SQL cannot do is refused here, or fails the query that meets it.
package viewsql

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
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

func inexact(format string, args ...any) error {
	return fmt.Errorf("%w, because %s", ErrInexact, fmt.Sprintf(format, args...))
}

// Source is a table and where its history is.
type Source struct {
	Catalog *manifests.Catalog
	Table   state.Table
	Dialect Dialect
	// History is a table expression.
	History string
}

// Versions returns a row for each version of each row since the table's last copy, with the time from which and until which it held.
// With an error, the view still has its columns.
func (s Source) Versions() (View, error) {
	g, err := s.analyse()
	from := "valid_from"
	to := "valid_to"
	if slices.ContainsFunc(g.fields, func(f manifests.Field) bool { return f.Name == from || f.Name == to }) {
		from = "_" + from
		to = "_" + to
	}
	instant := change.Type{Kind: change.TimestampTZ}
	times := []parquet.Field{{Name: from, Type: instant}, {Name: to, Type: instant}}
	if err != nil {
		return View{Columns: g.columns(times)}, err
	}
	return g.view("", times...), nil
}

// Current returns the table's rows.
func (s Source) Current() (View, error) {
	g, err := s.analyse()
	if err != nil {
		return View{}, err
	}
	return g.view(" AND valid_to IS NULL"), nil
}

type generator struct {
	Source
	fields []manifests.Field
	// descriptions are those that the rows from each part's base on may have.
	descriptions []*parquet.Binding
	// key is empty for a table that only grows.
	key []manifests.Field
}

func (g *generator) columns(more []parquet.Field) (columns []parquet.Field) {
	for _, f := range g.fields {
		columns = append(columns, f.Field)
	}
	return append(columns, more...)
}

func (s Source) analyse() (*generator, error) {
	g := &generator{Source: s, fields: s.Table.Fields(s.Catalog)}
	if stale := s.Table.Stale(); stale != "" {
		return g, inexact("the table is stale: %s", stale)
	}
	parts := map[int64]*state.Part{}
	used := map[int64]bool{}
	for _, part := range s.Table.Parts {
		parts[part.ID] = part
		used[part.SchemaID] = true
	}
	atBase := map[int64]int64{}
	for _, e := range s.Catalog.Events {
		if d := s.Catalog.Descriptions[e.SchemaID]; d == nil || parts[d.ID] == nil {
			continue
		} else if base := parts[d.ID].Base; e.Seq < base.FromSeq && e.Is(change.Schema) {
			atBase[d.ID] = e.SchemaID
		} else if e.Is(change.Schema) || slices.ContainsFunc(base.Pieces, func(p state.Piece) bool { return p.CopyID == e.CopyID }) {
			used[e.SchemaID] = true
		}
	}
	for _, id := range slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Keys(used)), slices.Collect(maps.Values(atBase))))) {
		g.descriptions = append(g.descriptions, s.Catalog.Descriptions[id])
	}
	g.descriptions = slices.Compact(g.descriptions)
	return g, cmp.Or(g.findKey(), g.checkFields())
}

// plainKey has the kinds whose text an engine reads back.
var plainKey = []change.Kind{
	change.Int32,
	change.Int64,
	change.Decimal,
	change.Date,
	change.Timestamp,
	change.TimestampTZ,
	change.String,
}

func (g *generator) findKey() error {
	if !slices.ContainsFunc(g.descriptions, func(d *parquet.Binding) bool { return !d.InsertOnly }) {
		return nil
	}
	latest := g.descriptions[len(g.descriptions)-1]
	for _, d := range g.descriptions {
		switch {
		case g.Table.InsertOnly():
			return inexact("it, or a partition of it, is insert-only and also has updates")
		case latest.Apply == change.Cells:
			return inexact("its rows are resolved cell by cell")
		case latest.Apply != change.Keyed:
			return inexact("the table has no key")
		case !d.InsertOnly && !state.SameKeys(d.Table, latest.Table):
			return inexact("its key has changed since it was last copied")
		}
	}
	for _, id := range latest.Key {
		i := slices.IndexFunc(g.fields, func(f manifests.Field) bool { return f.Column == id })
		if i < 0 || g.fields[i].Type.List || !slices.Contains(plainKey, g.fields[i].Type.Kind) {
			return inexact("its key has a column that is no number, time or string")
		}
		g.key = append(g.key, g.fields[i])
	}
	return nil
}

// plainValue matches the text of defaults that every engine reads as the source does.
var plainValue = map[change.Kind]*regexp.Regexp{
	change.Bool:        regexp.MustCompile(`^[tf]$`),
	change.String:      regexp.MustCompile(`^[^\x00]*$`),
	change.Int32:       plainNumber,
	change.Int64:       plainNumber,
	change.Decimal:     plainNumber,
	change.Float32:     plainNumber,
	change.Float64:     plainNumber,
	change.Date:        plainTime,
	change.Timestamp:   plainTime,
	change.TimestampTZ: plainTime,
}

var (
	plainNumber = regexp.MustCompile(`^-?\d{1,19}(\.\d{1,12})?$`)
	plainTime   = regexp.MustCompile(`^\d{4}-\d\d-\d\d( [\d:.]+(\+00)?)?$`)
)

func (g *generator) checkFields() error {
	for _, f := range g.fields {
		for _, d := range g.descriptions {
			at := d.Position(f.Column)
			fill := g.fill(d, f)
			if at >= 0 && d.FieldIDs[at] != f.ID {
				return inexact("column %s has changed its type since the table was last copied", f.Source)
			}
			if pattern := plainValue[f.Type.Kind]; fill != nil &&
				(f.Type.List || pattern == nil || !pattern.MatchString(*fill)) {
				return inexact("column %s was added with a default that SQL cannot spell", f.Source)
			}
		}
	}
	return nil
}

// fill returns the value that a field has in rows of a description that lacks it, if that is not NULL.
func (g *generator) fill(d *parquet.Binding, f manifests.Field) *string {
	part := g.Table.Parts[slices.IndexFunc(g.Table.Parts, func(p *state.Part) bool { return p.ID == d.ID })]
	if at := part.Position(f.Column); d.Position(f.Column) < 0 && at >= 0 {
		return part.Columns[at].Fill
	}
	return nil
}

package history

// The views of a table's past show, in each of today's columns, the values of the fields that stood for it earlier:
// before a retype, a swap of columns or a rebuild of the table. So today's field has to hold those too.

import (
	"context"

	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/succession"
)

// derivedLines are a catalog's lines, as of a number of markers.
type derivedLines struct {
	*succession.Lines
	catalog *manifests.Catalog
	markers int
}

// earlierField is a field that stood for one of today's columns.
type earlierField struct {
	manifests.Field
	needs parquet.Needs
}

func (g *Gauge) linesOf(catalog *manifests.Catalog) *succession.Lines {
	g.lock.Lock()
	defer g.lock.Unlock()
	if g.lines.catalog != catalog || g.lines.markers != len(catalog.Markers) {
		g.lines = derivedLines{Lines: succession.Read(catalog), catalog: catalog, markers: len(catalog.Markers)}
	}
	return g.lines.Lines
}

// addEarlierNeeds adds to the needs of each of a table's live fields those of the fields that stood for it. It does so
// only where one of them has to move anyway, so that a column which was merely narrowed keeps its declared type.
func (g *Gauge) addEarlierNeeds(
	ctx context.Context,
	view *View,
	table int64,
	cover coverage,
	needs parquet.FieldNeeds,
) error {
	byColumn, err := g.fieldsOnLine(ctx, view, table, cover)
	if err != nil {
		return err
	}
	for _, field := range view.Tables[table].Fields {
		if field.Retired || !parquet.MayMove(field.Type) {
			continue
		}
		_, anyMoves := parquet.MoveFor(field.Type, needs[field.ID], false)
		all := parquet.FieldNeeds{}
		for _, earlier := range byColumn[field.Column] {
			if earlier.Type.List == field.Type.List {
				_, moves := parquet.MoveFor(earlier.Type, earlier.needs, false)
				anyMoves = anyMoves || moves
				all.Add(parquet.FieldNeeds{field.ID: earlier.needs})
			}
		}
		if anyMoves {
			needs.Add(all)
		}
	}
	return nil
}

// fieldsOnLine returns the fields of all tables on a table's line, by the id of the column that has their place today.
func (g *Gauge) fieldsOnLine(
	ctx context.Context,
	view *View,
	table int64,
	cover coverage,
) (map[int32][]earlierField, error) {
	lines := g.linesOf(view.Catalog)
	line := lines.Of(table)
	columns := line.Columns()
	swaps := lines.SwapsOf(line)

	byColumn := map[int32][]earlierField{}
	for _, stretch := range lines.Split(line, swaps) {
		if stretch.Last == nil || view.Tables[stretch.Table] == nil {
			continue
		}
		needs, err := g.needsOfTable(ctx, view, stretch.Table, cover)
		if err != nil {
			return nil, err
		}
		for _, field := range view.Tables[stretch.Table].Fields {
			id := swaps.Latest(columns.ID(stretch.Table, field.Column), stretch.Last.SchemaID)
			byColumn[id] = append(byColumn[id], earlierField{Field: field, needs: needs[field.ID]})
		}
	}
	return byColumn, nil
}

package query

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/viewsql"
)

// defineOnly adds the view "only <table>" for a parent under INHERITS, which has its rows without those of its heirs.
func (b *viewBuilder) defineOnly(ctx context.Context, table *manifests.Table, planned state.Table) error {
	if !b.needs("only") || len(planned.Heirs) == 0 && !planned.HeirsInDoubt {
		return nil
	}
	only := *table
	only.Name.Name = "only " + table.Name.Name
	planned.Heirs = nil
	planned.HeirsInDoubt = false
	return b.defineCurrent(ctx, &only, planned)
}

// withHeirsChanges adds to a view of a table's changes those that its heirs had while they inherited from it.
func (b *viewBuilder) withHeirsChanges(ctx context.Context, id int64, own viewsql.View) (viewsql.View, error) {
	var members []viewsql.Member
	for _, period := range b.inheritances(id) {
		changes, err := b.historyView(ctx, period.Heir.ID)
		if err != nil {
			return own, err
		}
		where := fmt.Sprintf("_seq >= %d", period.Began.Seq)
		if period.Ended.Seq != 0 {
			where += fmt.Sprintf(" AND _seq < %d", period.Ended.Seq)
		}
		members = append(members, viewsql.Member{View: b.asInherited(changes, own, period, id), Where: where})
	}
	return unite(own, members), nil
}

// withHeirsVersions adds to a view of a table's versions those that its heirs had while they inherited from it.
func (b *viewBuilder) withHeirsVersions(ctx context.Context, id int64, own viewsql.View) (viewsql.View, error) {
	if b.pasts[id].HeirsInDoubt {
		return own, fmt.Errorf("%w, because it is not known which tables inherited from it", viewsql.ErrInexact)
	}
	var members []viewsql.Member
	for _, period := range b.inheritances(id) {
		versions, err := b.versionsView(ctx, period.Heir.ID)
		if err != nil {
			return own, fmt.Errorf("its heir %s: %w", period.Heir.Name, err)
		}
		during := viewsql.DuckDB.During(versions, period.Began.Time, period.Ended.Time)
		members = append(members, viewsql.Member{View: b.asInherited(during, own, period, id)})
	}
	return unite(own, members), nil
}

func (b *viewBuilder) inheritances(id int64) []*state.Inheritance {
	if len(b.view.HeirsOf(id)) == 0 {
		return nil
	}
	return state.Inheritances(b.view.Catalog, id, b.cut)
}

// asInherited gives the columns of an heir's view the names that they have in own, a view of an ancestor. Those differ
// where names clash, or where a column was renamed after the heir had gone.
func (b *viewBuilder) asInherited(view, own viewsql.View, period *state.Inheritance, ancestor int64) viewsql.View {
	heir := b.shown.Tables[period.Heir.ID]
	var selected []string
	var columns []parquet.Field
	for _, column := range view.Columns {
		id := column.ID
		if field := heir.Field(id); field != nil {
			id = counterpartOf(*field, period, heir, b.shown.Tables[ancestor])
		}
		// Only some of waltrail's own columns have an id.
		isCounterpart := func(f parquet.Field) bool { return f.ID == id && (id != 0 || f.Name == column.Name) }
		if i := slices.IndexFunc(own.Columns, isCounterpart); i >= 0 {
			name := own.Columns[i].Name
			selected = append(selected, viewsql.Identifier(column.Name)+" AS "+viewsql.Identifier(name))
			column.Name = name
			columns = append(columns, column)
		}
	}
	sql := fmt.Sprintf("SELECT %s FROM (%s)", strings.Join(selected, ", "), view.SQL)
	return viewsql.View{SQL: sql, Columns: columns}
}

// noField is the id of no field.
const noField = math.MinInt32

// counterpartOf returns the id of the ancestor's field that matches an heir's, or noField. Where a column has had
// several fields, they match in order from the newest.
func counterpartOf(field manifests.Field, period *state.Inheritance, heir, ancestor *manifests.Table) int32 {
	newer := 0
	for _, other := range heir.Fields {
		if other.Column == field.Column && other.ID > field.ID {
			newer++
		}
	}
	column, found := period.AncestorsColumn(field.Column)
	wasDropped := period.Heir.ColumnIndex(field.Column) < 0
	for _, other := range slices.Backward(ancestor.Fields) {
		matches := found && other.Column == column || wasDropped && other.Retired && other.Source == field.Source
		if !matches {
			continue
		}
		if newer == 0 {
			return other.ID
		}
		newer--
	}
	return noField
}

// unite returns the rows of all the views, with the columns of the first. It nests the unions, since DuckDB limits
// their depth and a hypertable can have thousands of chunks.
func unite(own viewsql.View, members []viewsql.Member) viewsql.View {
	const groupSize = 100
	if len(members) == 0 {
		return own
	}
	none := viewsql.Member{View: own, Where: "false"}
	for len(members) > groupSize {
		var groups []viewsql.Member
		for group := range slices.Chunk(members, groupSize) {
			groups = append(groups, viewsql.Member{View: viewsql.DuckDB.Union(none, group...)})
		}
		members = groups
	}
	return viewsql.DuckDB.Union(viewsql.Member{View: own}, members...)
}

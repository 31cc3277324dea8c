package query

// A table's views of its past go back through its predecessors. The line is cut into stretches wherever a table or a
// column took another's place. Each stretch is read as the archive was at its end, and gets today's column names.

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/succession"
	"github.com/waltrail/waltrail/tables/viewsql"
)

// lineReader makes the views of one table's line.
type lineReader struct {
	*viewBuilder
	head      *manifests.Table
	columns   succession.Columns
	swaps     succession.Swaps
	stretches succession.Line
}

func (b *viewBuilder) lineOf(table *manifests.Table) lineReader {
	line := b.lines.Of(table.ID)
	r := lineReader{viewBuilder: b, head: table, columns: line.Columns()}
	r.swaps = b.lines.SwapsOf(line)
	r.stretches = b.lines.Split(line, r.swaps)
	return r
}

// atEndOf returns a builder whose cut is the end of a stretch.
func (r lineReader) atEndOf(stretch succession.Span) *viewBuilder {
	if stretch.End.Seq == 0 {
		return r.viewBuilder
	}
	then := &viewBuilder{
		Options:      r.Options,
		archive:      r.archive,
		scratch:      r.scratch,
		view:         r.view,
		warehouse:    r.warehouse,
		checksHashes: r.checksHashes,
		moves:        map[int64]parquet.Moves{},
		histories:    map[int64]string{},
	}
	then.cut = state.Cut{Moment: moment.Moment{Time: stretch.End.Time}, Seq: stretch.End.Seq - 1}
	then.pasts = state.Pasts(r.view.Catalog, then.cut)
	then.shown = shownAt(r.view.Catalog, then.pasts)
	// Its rows at that moment are not asked for, and any copy that would have healed it came too late.
	for _, part := range then.pasts[stretch.Table].Parts {
		part.Stale = ""
	}
	return then
}

// history returns the changes of the line.
func (r lineReader) history(ctx context.Context) (viewsql.View, error) {
	own, err := r.historyView(ctx, r.head.ID)
	if err != nil || len(r.stretches) == 1 {
		return own, err
	}

	columns := slices.Clone(own.Columns)
	var members []viewsql.Member
	filledFrom := map[int64]int64{}
	for _, stretch := range r.stretches {
		then := r.atEndOf(stretch)
		view, err := then.historyView(ctx, stretch.Table)
		if err != nil {
			return view, err
		}
		fields := then.shown.Tables[stretch.Table]
		selected := r.underTodaysNames(view, fields, stretch)
		widenColumns(columns, selected)
		selected, columns = r.withOtherFields(selected, columns, view, fields)
		members = append(members, changesOf(view, selected, filledFrom[stretch.Table], stretch))
		filledFrom[stretch.Table] = stretch.End.Seq
	}
	all := viewsql.Member{View: viewsql.View{SQL: "FROM " + emptyTable(columns), Columns: columns}}
	return viewsql.DuckDB.Union(all, members...), nil
}

// changesOf returns a table's changes from a stretch's start on. Before that, from seq filled on, the table was only
// being filled: the rows that were written then count as copied.
func changesOf(view viewsql.View, selected []renamedField, filled int64, stretch succession.Span) viewsql.Member {
	start := stretch.Start.Seq
	fills := fmt.Sprintf("_seq < %d", start)
	if stretch.RefillLSN != 0 {
		fills += fmt.Sprintf(" OR _op = 'c' AND _lsn = %d", stretch.RefillLSN)
	}
	for i, field := range selected {
		switch field.Name {
		case "_op":
			selected[i].sql = fmt.Sprintf("CASE WHEN %s THEN 'r' ELSE _op END", fills)
		case "_tx_id":
			selected[i].sql = fmt.Sprintf("CASE WHEN NOT (%s) THEN _tx_id END", fills)
		}
	}
	where := fmt.Sprintf("_seq >= %d OR _seq >= %d AND _op IN ('c', 'u', 'r')", start, filled)
	return viewsql.Member{View: selectFrom(view, selected, where)}
}

// versions returns the versions of the line's rows. With ErrInexact it has only columns.
func (r lineReader) versions(ctx context.Context) (viewsql.View, error) {
	own, err := r.versionsView(ctx, r.head.ID)
	if err != nil || len(r.stretches) == 1 {
		return own, err
	}

	columns := slices.Clone(own.Columns)
	var members []viewsql.Member
	var from time.Time
	for _, stretch := range r.stretches {
		then := r.atEndOf(stretch)
		source, err := then.sourceOf(ctx, then.pasts[stretch.Table].TakenOver(stretch.Start.Seq, from))
		if err != nil {
			return own, err
		}
		view, err := source.Versions()
		if err != nil {
			return own, err
		}
		view = viewsql.DuckDB.During(view, from, stretch.End.Time)
		fields := then.shown.Tables[stretch.Table]
		selected := r.underTodaysNames(view, fields, stretch)
		widenColumns(columns, selected)
		selected, columns = r.withOtherFields(selected, columns, view, fields)
		members = append(members, viewsql.Member{View: selectFrom(view, selected, "true")})
		from = stretch.End.Time
	}
	all := viewsql.Member{View: viewsql.View{SQL: "FROM " + emptyTable(columns), Columns: columns}}
	return viewsql.DuckDB.Union(all, members...), nil
}

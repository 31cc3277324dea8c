package query

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/viewsql"
)

// shownAt returns a catalog whose tables have the names and types that they had at the end of their pasts.
func shownAt(catalog *manifests.Catalog, pasts map[int64]*state.Past) *manifests.Catalog {
	tables := map[int64]history.Then{}
	for id, past := range pasts {
		tables[id] = history.Then{Schema: past.Table.Table, Captured: past.Captured}
	}
	return history.AsOf(catalog, tables)
}

// defineHistory adds <table>_history.
func (b *viewBuilder) defineHistory(ctx context.Context, table *manifests.Table) error {
	view, err := b.lineOf(table).history(ctx)
	if err != nil {
		return err
	}
	if view, err = b.withHeirsChanges(ctx, table.ID, view); err != nil {
		return err
	}
	b.defineView(table, b.names.History(table), view)
	return nil
}

// historyView returns the changes of one table id. A table that did not exist yet has none.
func (b *viewBuilder) historyView(ctx context.Context, id int64) (viewsql.View, error) {
	past := b.pasts[id]
	if past == nil {
		fields := append(parquetFields(b.shown.Tables[id].Fields), parquet.HistorySystemFields()...)
		return viewsql.View{SQL: "FROM " + emptyTable(fields), Columns: fields}, nil
	}
	source, err := b.sourceOf(ctx, past)
	if err != nil {
		return viewsql.View{}, err
	}
	return source.Changes(), nil
}

// defineVersions adds <table>_versions.
func (b *viewBuilder) defineVersions(ctx context.Context, table *manifests.Table) error {
	name := b.names.Versions(table)
	view, err := b.lineOf(table).versions(ctx)
	if err == nil {
		view, err = b.withHeirsVersions(ctx, table.ID, view)
	}
	switch {
	case errors.Is(err, viewsql.ErrInexact):
		fix := "use " + b.names.History(table) + ", or choose another moment with --at"
		b.defineFailing(table.Name.Schema, name, view.Columns, problem.Newf(fix, "%s: %w", table.Source, err))
	case err != nil:
		return err
	default:
		b.defineView(table, name, view)
	}
	return nil
}

// versionsView returns the versions of one table id, which must have a past. With ErrInexact it has only columns.
func (b *viewBuilder) versionsView(ctx context.Context, id int64) (viewsql.View, error) {
	source, err := b.sourceOf(ctx, b.pasts[id])
	if err != nil {
		return viewsql.View{}, err
	}
	return source.Versions()
}

func (b *viewBuilder) defineView(table *manifests.Table, name string, view viewsql.View) {
	columns := b.selectList(b.typedPast(table.ID, view), view.Columns)
	b.define(table.Name.Schema, name, fmt.Sprintf("SELECT %s FROM (%s)", columns, view.SQL))
}

// sourceOf returns what the views of a table's past are made from.
func (b *viewBuilder) sourceOf(ctx context.Context, past *state.Past) (viewsql.Source, error) {
	if err := b.findMoves(ctx, past.ID); err != nil {
		return viewsql.Source{}, err
	}
	stored := b.view.WithMoves(past.ID, b.movesInSQL(past.ID)).Tables[past.ID]
	paths, err := b.historyPaths(ctx, stored)
	if err != nil {
		return viewsql.Source{}, err
	}
	system := parquet.HistorySystemFields()
	files := b.readMoved(past.ID, paths, append(parquetFields(stored.Fields), system...), "")

	// The files are read with today's types, since later values may not fit those of the cut.
	var columns []string
	for i, shown := range b.shown.Tables[past.ID].Fields {
		value := viewsql.Identifier(stored.Fields[i].Name)
		if shown.Type != stored.Fields[i].Type {
			value = fmt.Sprintf("TRY_CAST(%s AS %s)", value, viewsql.DuckDB.TypeName(shown.Type))
		}
		columns = append(columns, value+" AS "+viewsql.Identifier(shown.Name))
	}
	for _, field := range system {
		columns = append(columns, field.Name)
	}

	// A copy's rows are archived after its snapshot, so the copy that the cut builds on may have higher seqs.
	const upToCut = "(SELECT %s FROM %s WHERE %s OR _copy_id IS NOT NULL)"
	condition := upTo(past.Cut, past.Cut.SeqOf(past.ID), "_")
	changes := fmt.Sprintf(upToCut, strings.Join(columns, ", "), files, condition)
	b.histories[past.ID] = changes
	return viewsql.Source{Catalog: b.shown, Table: past, Dialect: viewsql.DuckDB, History: changes}, nil
}

// upTo returns the condition that a change belongs to a cut. The prefix is that of the columns seq and commit_time.
func upTo(cut state.Cut, lastSeq int64, prefix string) string {
	condition := fmt.Sprintf("%sseq <= %d", prefix, lastSeq)
	if cut.GoesByOwnTimes() {
		condition += fmt.Sprintf(" AND epoch_us(%scommit_time) <= %d", prefix, cut.Time.UnixMicro())
	}
	return condition
}

// historyPaths returns the locations of a table's history files.
func (b *viewBuilder) historyPaths(ctx context.Context, table *manifests.Table) ([]string, error) {
	if len(b.moves[table.ID]) > 0 {
		return b.movedHistoryPaths(ctx, table.ID)
	}
	var paths []string
	for _, file := range b.view.Files[table.ID] {
		files := b.view.StoreOf(file)
		if b.checksHashes {
			hash, _, err := store.HashObject(ctx, files, file.Key)
			if err != nil {
				return nil, store.ExplainMissing(file.Key, err)
			}
			if hash != file.SHA256 {
				return nil, store.Damaged(file.Key, store.ErrAltered)
			}
		}
		paths = append(paths, files.Location(file.Key))
	}
	return paths, nil
}

package load

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowfiles"
	"github.com/waltrail/waltrail/tables/viewsql"
	"github.com/waltrail/waltrail/tables/warehouse"
)

// fingerprint changes with a table's files, schema, plan and settings.
func (r *round) fingerprint(table *manifests.Table, options TableOptions) string {
	text := fmt.Appendf(nil, "%v %v %v %d", *table, r.view.Files[table.ID], options, r.view.ErasedAt(table.ID))
	if files := r.view.Files[table.ID]; len(files) > 0 {
		text = fmt.Append(text, min(files[len(files)-1].LastSeq, r.cut.Seq))
	}
	for _, part := range slices.Concat(r.tables[table.ID].Parts, r.tables[table.ID].Departed) {
		text = fmt.Append(text, part.SchemaID, part.Base, part.Stale, part.InsertOnly)
	}
	return store.Hash(text)
}

func (r *round) properties(table *manifests.Table) map[string]string {
	planned := r.tables[table.ID]
	comment := "Derived by waltrail from " + table.Source.String()
	if planned.InsertOnly() {
		comment += ", which is insert-only: its updates and deletes are not reflected"
	}
	return map[string]string{
		"comment":                comment,
		warehouse.SourceProperty: table.Source.String(),
		warehouse.StaleProperty:  planned.Stale(),
	}
}

func columnsOf(fields []manifests.Field, system []parquet.Field) (columns []warehouse.Column) {
	for _, field := range fields {
		columns = append(columns, warehouse.Column{Field: field.Field, Comment: field.Source})
	}
	for _, field := range system {
		columns = append(columns, warehouse.Column{Field: field})
	}
	return columns
}

// historyJob registers a table's history files where they are, and the views over them.
func (r *round) historyJob(table *manifests.Table, options TableOptions) job {
	name := warehouse.NameOf(r.view.Catalog, warehouse.History, table.ID)
	files := r.view.Files[table.ID]
	return job{table.ID, name, r.fingerprint(table, options), func(ctx context.Context) (outcome, error) {
		// A file cannot be registered in part, so a transaction that is not all there yet has to be waited for.
		if len(files) > 0 && files[len(files)-1].LastSeq > r.cut.Seq {
			return postponed, nil
		}
		t, err := r.open(ctx, warehouse.History, table.ID)
		if err != nil {
			return finished, err
		}
		published, ours := t.Published()
		if ours && r.tooSoon(table.ID, published, options) {
			return postponed, nil
		}
		content := &warehouse.Content{Columns: columnsOf(table.Fields, parquet.HistoryFields()), Seq: r.cut.Seq}
		if content.Files, err = r.describeFiles(ctx, t, published, files, content.Columns); err != nil {
			return finished, err
		}
		if len(r.holds[table.ID]) == 0 {
			if err := manifests.MoveHold(ctx, r.archive, table.ID, t.OldestManifest(r.view.Number), nil); err != nil {
				return finished, err
			}
		}
		if err := r.commit(ctx, t, r.properties(table), content); err != nil {
			return finished, err
		}
		return finished, errors.Join(
			r.release(ctx, table.ID, t.OldestManifest(r.view.Number)),
			r.registerViews(ctx, table, options),
		)
	}}
}

// describeFiles reads the bounds of the files that the table does not have yet.
func (r *round) describeFiles(
	ctx context.Context,
	t *warehouse.Table,
	published warehouse.Snapshot,
	files []manifests.File,
	columns []warehouse.Column,
) ([]rowfiles.File, error) {
	registered, err := t.Files(ctx, published)
	if err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, warehouse.ErrForeignDeletes) {
		return nil, err
	}
	known := map[string]rowfiles.File{}
	for _, file := range registered {
		known[file.Key] = file
	}
	var fields []parquet.Field
	for _, column := range columns {
		fields = append(fields, column.Field)
	}
	var described []rowfiles.File
	for file, err := range store.Ahead(ctx, 0, int64(len(files)-1), 8, func(ctx context.Context, i int64) (rowfiles.File, error) {
		f := files[i]
		if file, found := known[f.Key]; found {
			return file, nil
		}
		typed, err := parquet.OpenTyped(f.Key, store.NewRanged(ctx, r.archive, f.Key, f.Size))
		if err != nil {
			return rowfiles.File{}, err
		}
		return rowfiles.File{Key: f.Key, Path: r.warehouse.Path(f.Key), Size: f.Size, Rows: f.Rows, Bounds: typed.Bounds(fields)}, nil
	}) {
		if err != nil {
			return nil, err
		}
		described = append(described, file)
	}
	return described, nil
}

// release lets compact delete the merged files that no snapshot names any more.
func (r *round) release(ctx context.Context, table, oldest int64) error {
	held := slices.ContainsFunc(slices.Collect(maps.Values(r.view.Removed)), func(removal manifests.Removal) bool {
		return removal.Table == table && removal.Manifest <= oldest && r.holds.Keep(removal)
	})
	if !held {
		return nil
	}
	return manifests.MoveHold(ctx, r.archive, table, oldest, r.holds[table])
}

func (r *round) registerViews(ctx context.Context, table *manifests.Table, options TableOptions) error {
	glue := r.warehouse.Glue
	planned, captured := r.tables[table.ID]
	switch {
	case options.Current == AsView && glue == nil:
		return problem.Newf("add --catalog glue, or set current to table or off", "a view needs Glue")
	case options.Current == AsView && options.Rows() != (rowfiles.Options{}):
		return problem.Newf(
			"set current to table",
			"a view takes none of keep_deleted, soft_delete and keep_dropped_partitions",
		)
	case glue == nil:
		return nil
	}
	name := warehouse.NameOf(r.view.Catalog, warehouse.Current, table.ID)
	put := func(name warehouse.Name, wanted bool, generate func() (viewsql.View, error)) error {
		if !wanted {
			return glue.DropView(ctx, name)
		}
		view, err := generate()
		if err != nil {
			return errors.Join(err, glue.DropView(ctx, name))
		}
		return glue.PutView(ctx, name, view, r.properties(table)["comment"])
	}
	source := viewsql.Source{
		Catalog: r.view.Catalog,
		Table:   planned,
		Dialect: viewsql.Trino,
		History: viewsql.Identifier(table.Name.Name + "_history"),
	}
	if err := put(name.With("_versions"), captured, source.Versions); errors.Is(err, viewsql.ErrInexact) {
		r.options.Logger.Debug("a table gets no view of its versions", "table", table.Source.String(), "reason", err)
	} else if err != nil {
		return err
	}
	err := put(name, captured && options.Current == AsView, source.Current)
	if errors.Is(err, viewsql.ErrInexact) && planned.Stale() == "" {
		return problem.New("set current to table for "+table.Source.String(), err)
	} else if errors.Is(err, viewsql.ErrInexact) {
		r.options.Logger.Warn("a stale table has no view until it is copied", "table", table.Source.String())
		return nil
	}
	return err
}

// schemaLogJob keeps the tables that are about the archive as a whole.
func (r *round) schemaLogJob() job {
	name := warehouse.NameOf(r.view.Catalog, warehouse.History, parquet.EventsTable)
	seqs := r.view.SchemaLogSeqs(r.cut.Seq)
	progress := fmt.Sprint(len(seqs))
	return job{
		parquet.EventsTable,
		name,
		fmt.Sprint(progress, r.view.Floor/store.PerFolder, r.view.Newest/store.PerFolder),
		func(ctx context.Context) (outcome, error) {
			if glue := r.warehouse.Glue; glue != nil {
				if err := glue.PutBatches(
					ctx,
					warehouse.Name{Schema: "public", Name: "changes"},
					r.view.Floor,
					r.view.Newest,
				); err != nil {
					return finished, err
				}
			}
			t, err := r.open(ctx, warehouse.History, parquet.EventsTable)
			if err != nil {
				return finished, err
			}
			if published, _ := t.Published(); published.Progress == progress || len(seqs) == 0 {
				return finished, nil
			}
			body, err := store.NewScratch()
			if err != nil {
				return finished, err
			}
			defer body.Close()
			if err := r.view.WriteSchemaLog(ctx, body, r.cut.Seq); err != nil {
				return finished, err
			}
			file := rowfiles.File{Size: body.Size(), Rows: int64(len(seqs))}
			file.Key, file.Path = t.NewDataFile()
			if err := store.Commit(ctx, r.archive, file.Key, body, nil); err != nil {
				return finished, err
			}
			return finished, r.commit(
				ctx,
				t,
				map[string]string{"comment": "Every schema change and gap", warehouse.StaleProperty: ""},
				&warehouse.Content{
					Columns:  columnsOf(nil, append(history.SchemaLogFields(), history.SchemaLogSystem...)),
					Files:    []rowfiles.File{file},
					Seq:      r.cut.Seq,
					Progress: progress,
				},
			)
		},
	}
}

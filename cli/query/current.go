package query

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/rowfiles"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/warehouse"
)

// defineCurrent defines the view of a table's rows. It starts from the warehouse's files, and applies the newer
// changes itself, as load would but into the scratch folder. So every table is shown at the same cut.
func (b *viewBuilder) defineCurrent(ctx context.Context, table *manifests.Table, planned state.Table) error {
	job := rowfiles.Job{
		View:    b.view,
		Table:   planned,
		Cut:     b.cut,
		Options: b.Tables(b.view.Tables[table.ID].Source),
		Input:   b.archive,
		Output:  b.scratch,
		NewFile: func() (key, path string) {
			key = "rows/" + rand.Text() + ".parquet"
			return key, b.scratch.Location(key)
		},
	}
	fields := parquetFields(planned.Fields(b.shown))
	// A view needs at least one column, and a table may have none.
	if job.KeepDeleted || len(fields) == 0 {
		for _, field := range parquet.RowSystemFields(true) {
			if field.ID == parquet.DeletedAtField {
				fields = append(fields, field)
			}
		}
	}

	if stale := rowfiles.WhyUnknown(b.view.Catalog, planned); stale != "" {
		b.defineFailing(table.Name.Schema, table.Name.Name, fields, problem.Newf(
			"wait for its copy (`waltrail run --once` makes one), or choose another moment with --at",
			"table %s is stale at %s: %s", planned.Name, b.cut, stale,
		))
		return nil
	}

	loaded, err := b.loadedRows(ctx, table)
	if err != nil {
		return err
	}
	rows, _, err := job.Advance(ctx, loaded)
	if err != nil {
		return err
	}
	sql := fmt.Sprintf("SELECT %s FROM (%s)", selectList(fields), readRows(&job, rows, fields))
	b.define(table.Name.Schema, table.Name.Name, sql)
	return nil
}

// readRows returns a query for the rows in a table's files, less those that their position deletes remove.
func readRows(job *rowfiles.Job, rows rowfiles.Rows, fields []parquet.Field) string {
	const lessDeleted = "SELECT * EXCLUDE (file_row_number) FROM %s WHERE file_row_number NOT IN (SELECT pos FROM %s)"
	var queries, withoutDeletes []string
	for _, file := range rows.Files {
		path := job.StoreOf(file).Location(file.Key)
		if file.Deletes == nil {
			withoutDeletes = append(withoutDeletes, path)
			continue
		}
		numberedRows := readFields([]string{path}, fields, ", file_row_number = true")
		deletes := readAsStored(job.StoreOf(*file.Deletes).Location(file.Deletes.Key))
		queries = append(queries, fmt.Sprintf(lessDeleted, numberedRows, deletes))
	}
	queries = append(queries, "FROM "+readFields(withoutDeletes, fields, ""))
	return strings.Join(queries, "\n  UNION ALL ")
}

// loadedRows returns the warehouse's files of a table. It returns none if they are of no use as a start, and then the
// rows are worked out from history alone.
func (b *viewBuilder) loadedRows(ctx context.Context, table *manifests.Table) (rowfiles.Rows, error) {
	if b.warehouse == nil {
		opened, err := warehouse.Open(ctx, b.archive, b.view.Source.Name, b.Catalog)
		if err != nil {
			return rowfiles.Rows{}, err
		}
		b.warehouse = opened
	}

	rows, err := b.publishedRows(ctx, table)
	unusable := errors.Is(err, warehouse.ErrNewer) ||
		errors.Is(err, warehouse.ErrForeignDeletes) ||
		errors.Is(err, store.ErrNotFound)
	if unusable {
		return rowfiles.Rows{}, nil
	}
	return rows, err
}

// publishedRows returns the files of the warehouse's table, or none if that is loaded beyond the cut.
func (b *viewBuilder) publishedRows(ctx context.Context, table *manifests.Table) (rowfiles.Rows, error) {
	loaded, err := b.warehouse.Table(ctx, b.view.Catalog, warehouse.Current, table.ID)
	if err != nil {
		return rowfiles.Rows{}, err
	}
	published, _ := loaded.Published()
	if published.Seq > b.cut.Seq {
		return rowfiles.Rows{}, nil
	}
	return loaded.Rows(ctx, published)
}

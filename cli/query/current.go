package query

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/rowfiles"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/warehouse"
)

// defineCurrent starts from the warehouse's table and applies the rest itself, so that every table is at the same cut.
func (d *definer) defineCurrent(ctx context.Context, table *manifests.Table, planned state.Table) error {
	job := rowfiles.Job{
		View:    d.view,
		Table:   planned,
		Cut:     d.cut,
		Options: d.Tables(table.Source),
		Input:   d.archive,
		Output:  d.scratch,
	}
	job.NewFile = func() (key, path string) {
		key = "rows/" + rand.Text() + ".parquet"
		return key, d.scratch.Location(key)
	}
	fields := plainFields(planned.Fields(d.view.Catalog))
	if job.KeepDeleted || len(fields) == 0 {
		fields = append(
			fields,
			slices.DeleteFunc(
				parquet.RowFields(true),
				func(f parquet.Field) bool { return f.ID != parquet.DeletedAtField },
			)...)
	}
	if stale := planned.Stale(); stale != "" {
		d.refuse(
			table.Name.Schema,
			table.Name.Name,
			fields,
			problem.Newf("wait for its copy (`waltrail run --once` makes one), or choose another moment with --at",
				"table %s is stale at %s: %s", planned.Name, d.cut, stale),
		)
		return nil
	}
	loaded, err := d.loadedRows(ctx, table)
	if err != nil {
		return err
	}
	rows, _, err := job.Advance(ctx, loaded)
	if err != nil {
		return err
	}

	var whole, selects []string
	for _, file := range rows.Files {
		path := job.StoreOf(file).Location(file.Key)
		if file.Deletes == nil {
			whole = append(whole, path)
			continue
		}
		selects = append(
			selects,
			fmt.Sprintf(
				"SELECT * EXCLUDE (file_row_number) FROM %s WHERE file_row_number NOT IN (SELECT pos FROM read_parquet(%s, hive_partitioning = false))",
				readTyped(
					[]string{path},
					fields,
					", file_row_number = true",
				),
				pathList([]string{job.StoreOf(*file.Deletes).Location(file.Deletes.Key)}),
			),
		)
	}
	selects = append(selects, "FROM "+readTyped(whole, fields, ""))
	d.define(
		table.Name.Schema,
		table.Name.Name,
		fmt.Sprintf("SELECT %s FROM (%s)", show(fields), strings.Join(selects, "\n  UNION ALL ")),
	)
	return nil
}

// loadedRows returns no rows if the warehouse has none to start from.
func (d *definer) loadedRows(ctx context.Context, table *manifests.Table) (rows rowfiles.Rows, err error) {
	if d.warehouse == nil {
		if d.warehouse, err = warehouse.Open(ctx, d.archive, d.view.Source.Name, d.Catalog); err != nil {
			return rows, err
		}
	}
	t, err := d.warehouse.Table(ctx, d.view.Catalog, warehouse.Current, table.ID)
	if err == nil {
		if published, _ := t.Published(); published.Seq <= d.cut.Seq {
			rows, err = t.Rows(ctx, published)
		}
	}
	if errors.Is(err, warehouse.ErrNewer) || errors.Is(err, warehouse.ErrForeignDeletes) ||
		errors.Is(err, store.ErrNotFound) {
		return rowfiles.Rows{}, nil
	}
	return rows, err
}

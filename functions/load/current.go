package load

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/rowfiles"
	"github.com/waltrail/waltrail/tables/warehouse"
)

// currentJob brings a table's rows up to the cut. A load of several pieces is staged, and published in one commit.
func (r *round) currentJob(table *manifests.Table, options TableOptions) job {
	planned := r.tables[table.ID]
	return job{
		table.ID,
		warehouse.NameOf(r.view.Catalog, warehouse.Current, table.ID),
		r.fingerprint(table, options),
		func(ctx context.Context) (outcome, error) {
			t, err := r.open(ctx, warehouse.Current, table.ID)
			if err != nil {
				return finished, err
			}
			// A stale table keeps its last good rows, and says so.
			if planned.Stale() != "" {
				if t.MetadataPath() == "" && !t.Usurped() {
					return finished, nil
				}
				// Those rows may have been erased since, and none can be worked out in their place.
				if published, _ := t.Published(); published.Manifest < r.view.ErasedAt(table.ID) {
					return finished, t.Drop(ctx)
				}
				return finished, r.commit(ctx, t, r.properties(table), nil)
			}
			start, staged := t.Staged()
			if !staged {
				if start, _ = t.Published(); r.tooSoon(table.ID, start, options) {
					return postponed, nil
				}
			}
			rows, done, err := r.advance(ctx, t, start, table, options)
			if errors.Is(err, store.ErrNotFound) || errors.Is(err, warehouse.ErrForeignDeletes) {
				// Files also go when another loader gets ahead. If none has, the table is broken.
				if again, openErr := r.open(
					ctx,
					warehouse.Current,
					table.ID,
				); openErr == nil &&
					again.MetadataPath() == t.MetadataPath() {
					r.options.Logger.Warn("a table is loaded anew", "table", table.Source.String(), "reason", err)
					rows, done, err = r.advance(ctx, t, warehouse.Snapshot{}, table, options)
				}
			}
			if err != nil {
				return finished, err
			}
			content := &warehouse.Content{
				Columns: columnsOf(planned.Fields(r.view.Catalog), parquet.RowFields(options.KeepDeleted)),
				Files:   rows.Files,
				Seq:     r.cut.Seq,
				Staged:  !done,
			}
			if content.Progress, err = progressOf(rows.Progress, r.view.Files[table.ID]); err != nil {
				return finished, err
			}
			if !done {
				return unfinished, r.commit(ctx, t, nil, content)
			}
			return finished, r.commit(ctx, t, r.properties(table), content)
		},
	}
}

func (r *round) advance(
	ctx context.Context,
	t *warehouse.Table,
	start warehouse.Snapshot,
	table *manifests.Table,
	options TableOptions,
) (rowfiles.Rows, bool, error) {
	from, err := t.Rows(ctx, start)
	if err != nil {
		return from, false, err
	}
	// The piece's time starts with its first rows, so that finding its place in a large file cannot use it up.
	var began time.Time
	work := rowfiles.Job{
		View: r.view, Table: r.tables[table.ID], Cut: r.cut, Options: options.Rows(),
		Input: r.archive, Output: r.archive, Tidy: true,
		NewFile: t.NewDataFile,
		Enough: func() bool {
			if began.IsZero() {
				began = time.Now()
			}
			return time.Since(began) > r.options.Piece || !r.pacer.Early()
		},
	}
	return work.Advance(ctx, from)
}

// progressOf stops each cursor at the table's own last change, so that other tables' changes cause no commit.
func progressOf(progress rowfiles.Progress, files []manifests.File) (string, error) {
	var last int64
	if len(files) > 0 {
		last = files[len(files)-1].LastSeq
	}
	for id, part := range progress.Parts {
		part.Seq = max(min(part.Seq, last), part.FromSeq-1)
		progress.Parts[id] = part
	}
	text, err := json.Marshal(progress)
	return string(text), err
}

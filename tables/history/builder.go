// Package history turns batches into history files and the manifest that lists them.
package history

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

const (
	// A manifest takes batches until one of these is reached.
	spoolLimit = 128 << 20
	batchLimit = 1000
	readers    = 3
	writers    = 8
)

// Builder makes the manifest that follows a catalog. It leaves the catalog as it is, and commits nothing.
type Builder struct {
	*manifests.Manifest
	catalog *manifests.Catalog
	schema  *schema
	// The builder reads from archive and writes its files to output.
	archive, output store.Store
}

// NewBuilder starts an empty manifest.
func NewBuilder(catalog *manifests.Catalog, archive, output store.Store) (*Builder, error) {
	m, err := catalog.Next(time.Now())
	return &Builder{Manifest: m, catalog: catalog, schema: newSchema(catalog), archive: archive, output: output}, err
}

// Consume turns the next batches, up to newest, into files. It takes one, and more while there is room and time.
func (b *Builder) Consume(ctx context.Context, newest int64, inTime func() bool) error {
	spool := newSpool()
	head := b.catalog.Head
	read := func(ctx context.Context, number int64) (*spooledBatch, error) {
		return spoolBatch(ctx, b.archive, number)
	}
	for batch, err := range store.Ahead(ctx, head.Number+1, min(newest, head.Number+batchLimit), readers, read) {
		if err != nil {
			return err
		}
		// A manifest names one source.
		if len(b.Batches) > 0 && !batch.Source.Same(b.Source) {
			break
		}
		b.Source = batch.Source
		if batch.Number == 1 {
			b.Archive = batch.Archive
		}
		if err := manifests.CheckLink(batch.Batch, b.Archive, head); err != nil {
			return err
		}
		for _, description := range batch.descriptions {
			if err := b.schema.bind(description); err != nil {
				return store.Damaged(store.Batches.Key(batch.Number), err)
			}
		}
		for _, event := range batch.events {
			b.schema.note(event)
		}
		spool.join(batch.changes)
		b.Events = append(b.Events, batch.events...)
		head = manifests.RecordOf(batch.Batch)
		b.Batches = append(b.Batches, head)
		if spool.size >= spoolLimit || !inTime() {
			break
		}
	}
	b.Descriptions, b.Tables = b.schema.added, b.schema.finish()

	tables := slices.Sorted(maps.Keys(spool.chunks))
	return b.addFiles(ctx, len(tables), writers, func(ctx context.Context, i int) (manifests.File, error) {
		return b.writeFile(ctx, tables[i], func(write func(*change.Change) error) error {
			var c change.Change
			for _, chunk := range spool.chunks[tables[i]] {
				for len(chunk) > 0 {
					chunk = change.ReadChange(chunk, b.schema.bindings.Describe, &c)
					if err := write(&c); err != nil {
						return err
					}
				}
			}
			return nil
		})
	})
}

// Merge replaces each run of neighbouring files with one file, without the changes that are gone. It changes nothing if it fails.
func (b *Builder) Merge(
	ctx context.Context,
	runs [][]manifests.File,
	parallel int,
	gone func(*change.Change) bool,
) error {
	leftOut := make([]manifests.LeftOut, len(runs))
	err := b.addFiles(ctx, len(runs), parallel, func(ctx context.Context, i int) (manifests.File, error) {
		return b.writeFile(ctx, runs[i][0].Table, func(write func(*change.Change) error) error {
			keep := func(c *change.Change) error {
				if !gone(c) {
					return write(c)
				}
				leftOut[i].Count(c)
				return nil
			}
			for _, file := range runs[i] {
				if _, err := file.Scan(ctx, b.archive, b.schema.bindings, keep); err != nil {
					return err
				}
			}
			return nil
		})
	})
	for i := 0; err == nil && i < len(runs); i++ {
		b.Removed = append(b.Removed, runs[i]...)
		b.LeftOut.Add(leftOut[i])
	}
	return err
}

func (b *Builder) addFiles(
	ctx context.Context,
	count, parallel int,
	write func(context.Context, int) (manifests.File, error),
) error {
	files := make([]manifests.File, count)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i := range files {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				files[i], err = write(ctx, i)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	b.Added = append(b.Added, slices.DeleteFunc(files, func(f manifests.File) bool { return f.Rows == 0 })...)
	return nil
}

func (b *Builder) writeFile(
	ctx context.Context,
	table int64,
	produce func(write func(*change.Change) error) error,
) (manifests.File, error) {
	file := manifests.File{Table: table}
	body, err := store.NewScratch()
	if err != nil {
		return file, err
	}
	defer body.Close()
	writer, err := parquet.NewHistoryWriter(body, b.Footer(b.schema.tables[table]), b.schema.bindings)
	if err == nil {
		err = produce(func(c *change.Change) error { return errors.Join(file.Add(c), writer.Append(c)) })
	}
	if err == nil {
		err = writer.Close()
	}
	if err == nil {
		file.SHA256, err = store.HashBody(body)
	}
	if err != nil {
		return file, fmt.Errorf("write the history of table %d: %w", table, err)
	}
	if file.Rows == 0 {
		return file, nil
	}
	file.Key = manifests.FileKey(b.schema.tables[table], b.Number, file.SHA256)
	file.Size = body.Size()
	return file, store.Commit(ctx, b.output, file.Key, body, nil)
}

package warehouse

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/rowfiles"
)

// snapshotWriter lists every file anew in one manifest of data and one of deletes, so manifests never pile up.
type snapshotWriter struct {
	table                *Table
	id                   int64
	schema               *iceberg.Schema
	added, kept, removed []iceberg.ManifestEntry
}

func (s *snapshotWriter) compare(before []iceberg.ManifestEntry, files []rowfiles.File) error {
	gone := map[string]iceberg.ManifestEntry{}
	for _, entry := range before {
		gone[entry.DataFile().FilePath()] = entry
	}
	keep := func(f rowfiles.File, content iceberg.ManifestEntryContent) error {
		if entry, found := gone[f.Path]; found {
			s.kept = append(s.kept, entry)
			delete(gone, f.Path)
			return nil
		}
		builder, err := iceberg.NewDataFileBuilder(
			*iceberg.UnpartitionedSpec,
			content,
			f.Path,
			iceberg.ParquetFile,
			nil,
			nil,
			nil,
			f.Rows,
			f.Size,
		)
		if err != nil {
			return err
		}
		lower := map[int][]byte{}
		upper := map[int][]byte{}
		for id, bounds := range f.Bounds {
			lower[int(id)] = bounds.Lower
			upper[int(id)] = bounds.Upper
		}
		s.added = append(
			s.added,
			iceberg.NewManifestEntry(
				iceberg.EntryStatusADDED,
				&s.id,
				nil,
				nil,
				builder.LowerBoundValues(lower).UpperBoundValues(upper).Build(),
			),
		)
		return nil
	}
	for _, f := range files {
		err := keep(f, iceberg.EntryContentData)
		if err == nil && f.Deletes != nil {
			deletes := *f.Deletes
			deletes.Bounds = map[int32]parquet.Bounds{
				parquet.DeletePathField: {Lower: []byte(f.Path), Upper: []byte(f.Path)},
			}
			err = keep(deletes, iceberg.EntryContentPosDeletes)
		}
		if err != nil {
			return err
		}
	}
	s.removed = slices.Collect(maps.Values(gone))
	return nil
}

func (s *snapshotWriter) summary() *table.Summary {
	totals := map[string]int64{
		"total-records":          0,
		"total-data-files":       0,
		"total-delete-files":     0,
		"total-position-deletes": 0,
		"total-equality-deletes": 0,
		"total-files-size":       0,
	}
	operation := table.OpAppend
	for i, entry := range slices.Concat(s.added, s.kept) {
		f := entry.DataFile()
		files := "total-data-files"
		rows := "total-records"
		if f.ContentType() != iceberg.EntryContentData {
			files = "total-delete-files"
			rows = "total-position-deletes"
			if i < len(s.added) {
				operation = table.OpOverwrite
			}
		}
		totals[files]++
		totals[rows] += f.Count()
		totals["total-files-size"] += f.FileSizeBytes()
	}
	summary := &table.Summary{Operation: operation, Properties: iceberg.Properties{}}
	if len(s.removed) > 0 {
		summary.Operation = table.OpOverwrite
	}
	for key, total := range totals {
		summary.Properties[key] = strconv.FormatInt(total, 10)
	}
	return summary
}

func (s *snapshotWriter) write(ctx context.Context, snapshot *table.Snapshot) (path string, err error) {
	var list []iceberg.ManifestFile
	for _, content := range []iceberg.ManifestContent{iceberg.ManifestContentData, iceberg.ManifestContentDeletes} {
		manifest, err := s.writeManifest(ctx, content)
		if err == nil {
			list = append(list, manifest)
		} else if !errors.Is(err, iceberg.ErrEmptyManifest) {
			return "", err
		}
	}
	var file bytes.Buffer
	if err := iceberg.WriteManifestList(
		formatVersion,
		&file,
		s.id,
		snapshot.ParentSnapshotID,
		&snapshot.SequenceNumber,
		0,
		list,
	); err != nil {
		return "", err
	}
	return s.put(ctx, file.Bytes())
}

func (s *snapshotWriter) writeManifest(
	ctx context.Context,
	content iceberg.ManifestContent,
) (iceberg.ManifestFile, error) {
	var file bytes.Buffer
	writer, err := iceberg.NewManifestWriter(
		formatVersion,
		&file,
		*iceberg.UnpartitionedSpec,
		s.schema,
		s.id,
		iceberg.WithManifestWriterContent(content),
	)
	if err != nil {
		return nil, err
	}
	writeAll := func(entries []iceberg.ManifestEntry, write func(iceberg.ManifestEntry) error) (err error) {
		for i := 0; err == nil && i < len(entries); i++ {
			if (entries[i].DataFile().ContentType() == iceberg.EntryContentData) == (content == iceberg.ManifestContentData) {
				err = write(entries[i])
			}
		}
		return err
	}
	if err := errors.Join(
		writeAll(s.added, writer.Add),
		writeAll(s.kept, writer.Existing),
		writeAll(s.removed, writer.Delete),
	); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	path, err := s.put(ctx, file.Bytes())
	if err != nil {
		return nil, err
	}
	return writer.ToManifestFile(path, int64(file.Len()), iceberg.WithManifestFileContent(content))
}

func (s *snapshotWriter) put(ctx context.Context, content []byte) (path string, err error) {
	w := s.table.warehouse
	key := s.table.newKey("metadata", ".avro")
	return w.Path(key), store.Commit(ctx, w.archive, key, bytes.NewReader(content), nil)
}

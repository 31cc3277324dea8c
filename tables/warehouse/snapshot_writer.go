package warehouse

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/rowfiles"
)

// snapshotWriter writes the Avro files of one snapshot. It lists every file anew, in one Iceberg manifest of data
// files and one of delete files, so manifests never pile up and need no compaction of their own.
type snapshotWriter struct {
	table      *Table
	snapshotID int64
	schema     *iceberg.Schema
	// These say how the snapshot's files differ from its parent's.
	added   []iceberg.ManifestEntry
	kept    []iceberg.ManifestEntry
	removed []iceberg.ManifestEntry
}

func newSnapshotWriter(t *Table, schema *iceberg.Schema) *snapshotWriter {
	return &snapshotWriter{table: t, snapshotID: 1 + rand.Int64N(1<<62), schema: schema}
}

// setFiles compares the snapshot's files with the entries of its parent, and fills added, kept and removed.
func (w *snapshotWriter) setFiles(parent []iceberg.ManifestEntry, files []rowfiles.File) error {
	unmatched := map[string]iceberg.ManifestEntry{}
	for _, entry := range parent {
		unmatched[entry.DataFile().FilePath()] = entry
	}
	include := func(file rowfiles.File, content iceberg.ManifestEntryContent) error {
		entry, inParent := unmatched[file.Path]
		if !inParent {
			return w.add(file, content)
		}
		w.kept = append(w.kept, entry)
		delete(unmatched, file.Path)
		return nil
	}

	for _, file := range files {
		if err := include(file, iceberg.EntryContentData); err != nil {
			return err
		}
		if file.Deletes == nil {
			continue
		}
		// The bounds of the path column tell readers, and Table.Files, which data file the deletes are for.
		deletes := *file.Deletes
		deletes.Bounds = map[int32]parquet.Bounds{
			parquet.DeletePathField: {Lower: []byte(file.Path), Upper: []byte(file.Path)},
		}
		if err := include(deletes, iceberg.EntryContentPosDeletes); err != nil {
			return err
		}
	}
	w.removed = slices.Collect(maps.Values(unmatched))
	return nil
}

func (w *snapshotWriter) add(file rowfiles.File, content iceberg.ManifestEntryContent) error {
	builder, err := iceberg.NewDataFileBuilder(*iceberg.UnpartitionedSpec, content, file.Path, iceberg.ParquetFile,
		nil, nil, nil, // no partition values
		file.Rows, file.Size)
	if err != nil {
		return err
	}
	lower := map[int][]byte{}
	upper := map[int][]byte{}
	for id, bounds := range file.Bounds {
		lower[int(id)] = bounds.Lower
		upper[int(id)] = bounds.Upper
	}
	dataFile := builder.LowerBoundValues(lower).UpperBoundValues(upper).Build()

	// With no sequence numbers of its own, the entry inherits the snapshot's.
	w.added = append(w.added, iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &w.snapshotID, nil, nil, dataFile))
	return nil
}

func (w *snapshotWriter) changesFiles() bool { return len(w.added) > 0 || len(w.removed) > 0 }

// summary returns the snapshot's operation, and the totals that engines read for their statistics.
func (w *snapshotWriter) summary() *table.Summary {
	var dataFiles, records, deleteFiles, positionDeletes, size int64
	for _, entry := range slices.Concat(w.added, w.kept) {
		file := entry.DataFile()
		size += file.FileSizeBytes()
		if isData(entry) {
			dataFiles++
			records += file.Count()
		} else {
			deleteFiles++
			positionDeletes += file.Count()
		}
	}

	operation := table.OpAppend
	addsDeletes := slices.ContainsFunc(w.added, func(entry iceberg.ManifestEntry) bool { return !isData(entry) })
	if addsDeletes || len(w.removed) > 0 {
		operation = table.OpOverwrite
	}
	return &table.Summary{
		Operation: operation,
		Properties: iceberg.Properties{
			"total-data-files":       strconv.FormatInt(dataFiles, 10),
			"total-records":          strconv.FormatInt(records, 10),
			"total-delete-files":     strconv.FormatInt(deleteFiles, 10),
			"total-position-deletes": strconv.FormatInt(positionDeletes, 10),
			"total-equality-deletes": "0",
			"total-files-size":       strconv.FormatInt(size, 10),
		},
	}
}

// write stores the snapshot's Iceberg manifests and their list, and returns the path of the list.
func (w *snapshotWriter) write(ctx context.Context, snapshot *table.Snapshot) (string, error) {
	var list []iceberg.ManifestFile
	for _, content := range []iceberg.ManifestContent{iceberg.ManifestContentData, iceberg.ManifestContentDeletes} {
		manifest, err := w.writeManifest(ctx, content)
		if errors.Is(err, iceberg.ErrEmptyManifest) {
			continue
		}
		if err != nil {
			return "", err
		}
		list = append(list, manifest)
	}

	const firstRowID = 0 // Only format version 3 has row ids.
	var file bytes.Buffer
	err := iceberg.WriteManifestList(
		formatVersion, &file, w.snapshotID, snapshot.ParentSnapshotID, &snapshot.SequenceNumber, firstRowID, list)
	if err != nil {
		return "", err
	}
	return w.storeAvro(ctx, file.Bytes())
}

// writeManifest stores the Iceberg manifest of either the data files or the delete files.
// It fails with iceberg.ErrEmptyManifest if there are none.
func (w *snapshotWriter) writeManifest(
	ctx context.Context,
	content iceberg.ManifestContent,
) (iceberg.ManifestFile, error) {
	var file bytes.Buffer
	manifest, err := iceberg.NewManifestWriter(formatVersion, &file, *iceberg.UnpartitionedSpec, w.schema, w.snapshotID,
		iceberg.WithManifestWriterContent(content))
	if err != nil {
		return nil, err
	}

	if err := writeEntries(w.added, content, manifest.Add); err != nil {
		return nil, err
	}
	if err := writeEntries(w.kept, content, manifest.Existing); err != nil {
		return nil, err
	}
	if err := writeEntries(w.removed, content, manifest.Delete); err != nil {
		return nil, err
	}
	if err := manifest.Close(); err != nil {
		return nil, err
	}

	path, err := w.storeAvro(ctx, file.Bytes())
	if err != nil {
		return nil, err
	}
	return manifest.ToManifestFile(path, int64(file.Len()), iceberg.WithManifestFileContent(content))
}

// writeEntries calls write for those entries that belong in an Iceberg manifest with this content.
func writeEntries(
	entries []iceberg.ManifestEntry,
	content iceberg.ManifestContent,
	write func(iceberg.ManifestEntry) error,
) error {
	wantData := content == iceberg.ManifestContentData
	for _, entry := range entries {
		if isData(entry) != wantData {
			continue
		}
		if err := write(entry); err != nil {
			return err
		}
	}
	return nil
}

// storeAvro stores a file under a new name in the table's metadata folder, and returns its path.
func (w *snapshotWriter) storeAvro(ctx context.Context, content []byte) (string, error) {
	warehouse := w.table.warehouse
	key := w.table.newKey("metadata", ".avro")
	if err := store.Commit(ctx, warehouse.archive, key, bytes.NewReader(content), nil); err != nil {
		return "", err
	}
	return warehouse.Path(key), nil
}

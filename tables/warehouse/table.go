package warehouse

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/rowfiles"
	"github.com/waltrail/waltrail/tables/warehouse/filename"
)

// Properties of a table, and of a snapshot's summary.
const (
	formatProperty = "waltrail.format"
	// ownerProperty tells a table from another that had its name.
	ownerProperty    = "waltrail.owner"
	manifestProperty = "waltrail.manifest"
	seqProperty      = "waltrail.seq"
	progressProperty = "waltrail.progress"
	// StaleProperty says why a table's rows may differ from the source's.
	StaleProperty = "waltrail.stale"
	// SourceProperty is the table's name in the source.
	SourceProperty = "waltrail.source"
)

// stagingBranch has the pieces of a load that is not ready to be seen.
const stagingBranch = "waltrail-staging"

const rebuildFix = "delete the table's folder under warehouse/, and load builds it anew"

// ErrNewer means that a loader that knew a later manifest has been there.
var ErrNewer = errors.New("the table is ahead of this load")

// Table is an Iceberg table, or the place for one. Any error leaves it of no use.
type Table struct {
	warehouse *Warehouse
	name      Name
	owner     string
	// lostAt is the last manifest in which table id lost changes. No snapshot from before may stay.
	id, manifest, lostAt int64
	// version is nil until there is a table of this owner, and usurped is set while the name is another's.
	version *version
	usurped bool
	entries map[int64][]iceberg.ManifestEntry
}

// Table looks up a table's history or current rows, for a caller that knows the archive as far as a catalog.
func (w *Warehouse) Table(ctx context.Context, catalog *manifests.Catalog, kind string, id int64) (*Table, error) {
	name := NameOf(catalog, kind, id)
	owner := fmt.Sprintf("%s/%s/%d", catalog.Archive, kind, id)
	manifest := catalog.Number
	t := &Table{
		warehouse: w,
		name:      name,
		owner:     owner,
		id:        id,
		manifest:  manifest,
		lostAt:    max(catalog.ErasedAt(id), catalog.ThinnedAt[id]),
		entries:   map[int64][]iceberg.ManifestEntry{},
	}
	v, err := w.catalog.load(ctx, name)
	if t.usurped = errors.Is(err, errLost); t.usurped || err == nil && v == nil {
		return t, nil
	} else if err != nil {
		return nil, err
	}
	if err := store.CheckFormat(v.Properties().GetInt(formatProperty, store.Format)); err != nil {
		return nil, err
	}
	// Paths are absolute, so the tables of an archive that was moved are of no use.
	if t.usurped = v.Properties()[ownerProperty] != owner || v.Location() != t.location(); !t.usurped {
		t.version = v
	}
	if strings.HasPrefix(v.Location(), w.Path(manifests.WarehouseFolder)) &&
		int64(v.Properties().GetInt(manifestProperty, 0)) > manifest {
		return t, ErrNewer
	}
	return t, nil
}

func (t *Table) location() string {
	return t.warehouse.Path(strings.TrimSuffix(Folder(t.name), "/"))
}

// Usurped reports whether the name is still that of another table, which the next commit replaces.
func (t *Table) Usurped() bool { return t.usurped }

// MetadataPath is what a reader with no catalog opens. It is empty if there is no table yet.
func (t *Table) MetadataPath() string {
	if t.version == nil {
		return ""
	}
	return t.version.path
}

// Snapshot is what a branch holds.
type Snapshot struct {
	// Seq is the last change that it reflects, and Millis when it was committed.
	Seq, Millis int64
	// Manifest is the archive's, as of which it is.
	Manifest int64
	// Progress is the loader's own note.
	Progress string

	head *table.Snapshot
}

// Published returns what readers see. It reports false if there is nothing, or if someone else has changed the rows.
func (t *Table) Published() (Snapshot, bool) { return t.branch(table.MainBranch) }

// Staged returns the unfinished load, if there is one.
func (t *Table) Staged() (Snapshot, bool) { return t.branch(stagingBranch) }

func (t *Table) head(branch string) *table.Snapshot {
	if t.version == nil {
		return nil
	}
	return t.version.SnapshotByName(branch)
}

func (t *Table) branch(name string) (Snapshot, bool) {
	head := t.head(name)
	for s := head; s != nil && s.Summary != nil; s = t.version.SnapshotByID(*s.ParentSnapshotID) {
		if seq, err := strconv.ParseInt(s.Summary.Properties[seqProperty], 10, 64); err == nil {
			return Snapshot{
				Seq:      seq,
				Millis:   s.TimestampMs,
				Manifest: int64(s.Summary.Properties.GetInt(manifestProperty, 0)),
				Progress: s.Summary.Properties[progressProperty],
				head:     head,
			}, true
		}
		// OPTIMIZE moves rows between files, and changes none.
		if s.Summary.Operation != table.OpReplace || s.ParentSnapshotID == nil {
			break
		}
	}
	return Snapshot{}, false
}

// OldestManifest returns the earliest of the archive's manifests that a snapshot reflects, or else otherwise.
func (t *Table) OldestManifest(otherwise int64) int64 {
	if t.version == nil {
		return otherwise
	}
	for _, s := range t.version.Snapshots() {
		if summary := s.Summary; summary != nil {
			otherwise = min(otherwise, int64(summary.Properties.GetInt(manifestProperty, int(otherwise))))
		}
	}
	return otherwise
}

// read returns a snapshot's live entries, and the paths of its manifest list and manifests.
func (t *Table) read(
	ctx context.Context,
	s *table.Snapshot,
) (entries []iceberg.ManifestEntry, paths []string, err error) {
	content, err := t.warehouse.read(ctx, s.ManifestList)
	if err != nil {
		return nil, nil, err
	}
	list, err := iceberg.ReadManifestList(bytes.NewReader(content))
	paths = []string{s.ManifestList}
	for i := 0; err == nil && i < len(list); i++ {
		var more []iceberg.ManifestEntry
		if content, err = t.warehouse.read(ctx, list[i].FilePath()); err == nil {
			more, err = iceberg.ReadManifest(list[i], bytes.NewReader(content), true)
		}
		entries = append(entries, more...)
		paths = append(paths, list[i].FilePath())
	}
	return entries, paths, err
}

func (t *Table) liveEntries(ctx context.Context, s *table.Snapshot) (entries []iceberg.ManifestEntry, err error) {
	if s == nil {
		return nil, nil
	}
	entries, known := t.entries[s.SnapshotID]
	if !known {
		entries, _, err = t.read(ctx, s)
		t.entries[s.SnapshotID] = entries
	}
	return entries, err
}

// Files returns a snapshot's data files, oldest first, each with its deletes.
func (t *Table) Files(ctx context.Context, s Snapshot) ([]rowfiles.File, error) {
	entries, err := t.liveEntries(ctx, s.head)
	if err != nil {
		return nil, err
	}
	data := map[string]rowfiles.File{}
	deletes := map[string]*rowfiles.File{}
	for _, entry := range entries {
		stored := entry.DataFile()
		file := rowfiles.File{
			Path:   stored.FilePath(),
			Size:   stored.FileSizeBytes(),
			Rows:   stored.Count(),
			Bounds: map[int32]parquet.Bounds{},
		}
		if file.Key, err = t.warehouse.key(file.Path); err != nil {
			return nil, err
		}
		upper := stored.UpperBoundValues()
		for id, lower := range stored.LowerBoundValues() {
			if upper[id] != nil {
				file.Bounds[int32(id)] = parquet.Bounds{Lower: lower, Upper: upper[id]}
			}
		}
		target := string(file.Bounds[parquet.DeletePathField].Lower)
		if _, ours := filename.Parse(file.Key); stored.ContentType() == iceberg.EntryContentData {
			data[file.Path] = file
		} else if deletes[target] != nil || !ours {
			return nil, fmt.Errorf("%s: %w", file.Key, ErrForeignDeletes)
		} else {
			deletes[target] = &file
		}
	}
	var files []rowfiles.File
	for _, path := range slices.Sorted(maps.Keys(data)) {
		file := data[path]
		file.Deletes = deletes[path]
		files = append(files, file)
	}
	return files, nil
}

// Rows returns a snapshot of a current table, or no rows for the zero Snapshot.
func (t *Table) Rows(ctx context.Context, s Snapshot) (rows rowfiles.Rows, err error) {
	if s.head == nil {
		return rows, nil
	}
	if err := json.Unmarshal([]byte(s.Progress), &rows.Progress); err != nil {
		return rows, problem.Newf(rebuildFix, "read the progress of %s: %w", t.name, err)
	}
	rows.Files, err = t.Files(ctx, s)
	return rows, err
}

// ErrForeignDeletes means that another engine has deleted rows.
var ErrForeignDeletes = errors.New("these deletes are not waltrail's")

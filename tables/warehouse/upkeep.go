package warehouse

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/warehouse/filename"
)

const (
	// A table keeps so many snapshots, for so long. Expiring reads all of them, so it waits until there are spareSnapshots too many.
	keptSnapshots  = 30
	spareSnapshots = 10
	snapshotAge    = 24 * time.Hour
	keptVersions   = 10
	// leftoverAge is how long a file may take to be committed.
	leftoverAge = 6 * time.Hour
)

// expiring returns the snapshots to give up with the next commit.
func (t *Table) expiring() (expired []table.Snapshot) {
	named := map[int64]bool{}
	for _, ref := range t.version.Refs() {
		named[ref.SnapshotID] = true
	}
	snapshots := slices.SortedFunc(
		slices.Values(t.version.Snapshots()),
		func(a, b table.Snapshot) int { return cmp.Compare(b.SequenceNumber, a.SequenceNumber) },
	)
	overdue := false
	for i, s := range snapshots {
		if age := time.Since(
			time.UnixMilli(s.TimestampMs),
		); !named[s.SnapshotID] &&
			(i >= keptSnapshots || age > snapshotAge) {
			expired = append(expired, s)
			overdue = overdue || age > snapshotAge+time.Hour
		}
	}
	if len(expired) < spareSnapshots && !overdue {
		return nil
	}
	return expired
}

// reachable returns the paths of everything that some snapshots need.
func (t *Table) reachable(ctx context.Context, snapshots []table.Snapshot) (map[string]bool, error) {
	all := map[string]bool{}
	for paths, err := range store.Ahead(ctx, 0, int64(len(snapshots)-1), 4, func(ctx context.Context, i int64) ([]string, error) {
		entries, paths, err := t.read(ctx, &snapshots[i])
		for _, entry := range entries {
			paths = append(paths, entry.DataFile().FilePath())
		}
		return paths, err
	}) {
		// A snapshot whose files are gone needs nothing any more.
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		for _, path := range paths {
			all[path] = true
		}
	}
	return all, nil
}

// deleteExpired deletes what only base, the version before the last commit, still needed.
func (t *Table) deleteExpired(ctx context.Context, base *version, expired []table.Snapshot) error {
	var unneeded []string
	logged := slices.Collect(t.version.PreviousFiles())
	for entry := range base.PreviousFiles() {
		if !slices.Contains(logged, entry) {
			unneeded = append(unneeded, entry.MetadataFile)
		}
	}
	if len(expired) > 0 {
		old, oldErr := t.reachable(ctx, expired)
		needed, neededErr := t.reachable(ctx, t.version.Snapshots())
		if err := errors.Join(oldErr, neededErr); err != nil {
			return err
		}
		unneeded = append(
			unneeded,
			slices.DeleteFunc(slices.Collect(maps.Keys(old)), func(path string) bool { return needed[path] })...)
	}
	for _, path := range foreignFirst(unneeded) {
		if err := t.warehouse.remove(ctx, path); err != nil {
			return err
		}
	}
	return nil
}

// Folders returns the keys in each table's folder.
func (w *Warehouse) Folders(ctx context.Context) (map[Name][]string, error) {
	folders := map[Name][]string{}
	for object, err := range store.Walk(ctx, w.archive, manifests.WarehouseFolder, "") {
		if err != nil {
			return nil, err
		}
		if name, found := nameAt(object.Key); found {
			folders[name] = append(folders[name], object.Key)
		}
	}
	return folders, nil
}

// Drop removes a table that is no longer wanted, and its files.
func (w *Warehouse) Drop(ctx context.Context, name Name, keys []string) error {
	v, err := w.catalog.load(ctx, name)
	// The catalog's table of this name may be in another tier by now.
	if v != nil && strings.HasSuffix(v.Location()+"/", "/"+Folder(name)) || errors.Is(err, errLost) {
		err = w.catalog.drop(ctx, name)
	}
	keys = foreignFirst(keys)
	for i := 0; err == nil && i < len(keys); i++ {
		err = w.archive.Delete(ctx, keys[i])
	}
	return err
}

// foreignFirst orders files for deletion. An erasure waits for ours only, since the names of another engine's say nothing.
func foreignFirst(files []string) []string {
	var foreign, ours []string
	for _, file := range files {
		if _, named := filename.Parse(file); named {
			ours = append(ours, file)
		} else {
			foreign = append(foreign, file)
		}
	}
	return append(foreign, ours...)
}

// Sweep deletes those of a table's files that no snapshot needs: what failed commits, and earlier tables of its name, left.
// It waits until they are old, unless an erasure has tainted them.
func (w *Warehouse) Sweep(ctx context.Context, catalog *manifests.Catalog, name Name, keys []string) error {
	tainted := slices.ContainsFunc(keys, func(key string) bool { return filename.Tainted(catalog, key) })
	keys = foreignFirst(slices.DeleteFunc(keys, func(key string) bool {
		origin, ours := filename.Parse(key)
		if !ours {
			return !tainted || strings.HasSuffix(key, ".json") || strings.HasSuffix(key, ".text")
		}
		return time.Since(origin.Written) < leftoverAge && !filename.Tainted(catalog, key)
	}))
	if len(keys) == 0 {
		return nil
	}
	v, err := w.catalog.load(ctx, name)
	t := &Table{warehouse: w, name: name}
	switch gone := errors.Is(err, errLost) || err == nil && (v == nil || v.Location() != t.location()); {
	case gone:
		// The table is about to be replaced, and its new files may be there already.
		keys = slices.DeleteFunc(keys, func(key string) bool {
			_, ours := filename.Parse(key)
			return ours && !filename.Tainted(catalog, key)
		})
		err = nil
	case err == nil:
		keys, err = t.unneeded(ctx, v, keys)
	}
	for i := 0; err == nil && i < len(keys); i++ {
		err = w.archive.Delete(ctx, keys[i])
	}
	return err
}

func (t *Table) unneeded(ctx context.Context, v *version, keys []string) ([]string, error) {
	needed, err := t.reachable(ctx, v.Snapshots())
	if err != nil {
		return nil, err
	}
	// A snapshot that expired while it was being read may have hidden files that later ones still need.
	if again, err := t.warehouse.catalog.load(ctx, t.name); err != nil || again == nil || again.path != v.path {
		return nil, err
	}
	return slices.DeleteFunc(keys, func(key string) bool { return needed[t.warehouse.Path(key)] }), nil
}

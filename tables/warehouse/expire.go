package warehouse

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"github.com/waltrail/waltrail/internal/store"
)

const (
	// A snapshot can expire once it is not among the newest keptSnapshots, or is older than maxSnapshotAge.
	keptSnapshots  = 30
	maxSnapshotAge = 24 * time.Hour
	// Expiry reads every snapshot, so it waits until minExpired can go at once, or one is maxExpiryDelay overdue.
	minExpired     = 10
	maxExpiryDelay = time.Hour

	// keptMetadataFiles is how many earlier versions of a table's metadata stay.
	keptMetadataFiles = 10

	parallelSnapshotReads = 4
)

// snapshotsToExpire returns the snapshots that the next commit removes. One that a branch or tag points to stays.
func (t *Table) snapshotsToExpire() []table.Snapshot {
	referenced := map[int64]bool{}
	for _, ref := range t.metadata.Refs() {
		referenced[ref.SnapshotID] = true
	}
	newestFirst := slices.SortedFunc(slices.Values(t.metadata.Snapshots()), func(a, b table.Snapshot) int {
		return cmp.Compare(b.SequenceNumber, a.SequenceNumber)
	})

	var expired []table.Snapshot
	overdue := false
	for i, snapshot := range newestFirst {
		age := time.Since(time.UnixMilli(snapshot.TimestampMs))
		isRecent := i < keptSnapshots && age <= maxSnapshotAge
		if isRecent || referenced[snapshot.SnapshotID] {
			continue
		}
		expired = append(expired, snapshot)
		if age > maxSnapshotAge+maxExpiryDelay {
			overdue = true
		}
	}
	if len(expired) < minExpired && !overdue {
		return nil
	}
	return expired
}

// deleteExpired deletes the files that the last commit has made needless: the metadata files that it dropped from the
// table's log, and whatever only the expired snapshots used. base is the metadata before that commit.
func (t *Table) deleteExpired(ctx context.Context, base *metadataFile, expired []table.Snapshot) error {
	var unneeded []string
	stillLogged := slices.Collect(t.metadata.PreviousFiles())
	for entry := range base.PreviousFiles() {
		if !slices.Contains(stillLogged, entry) {
			unneeded = append(unneeded, entry.MetadataFile)
		}
	}

	if len(expired) > 0 {
		candidates, err := t.warehouse.pathsUsedBy(ctx, expired)
		if err != nil {
			return err
		}
		needed, err := t.warehouse.pathsUsedBy(ctx, t.metadata.Snapshots())
		if err != nil {
			return err
		}
		for path := range candidates {
			if !needed[path] {
				unneeded = append(unneeded, path)
			}
		}
	}

	for _, path := range inDeletionOrder(unneeded) {
		if err := t.warehouse.remove(ctx, path); err != nil {
			return err
		}
	}
	return nil
}

// pathsUsedBy returns the paths of some snapshots' manifest lists, Iceberg manifests, data files and delete files.
func (w *Warehouse) pathsUsedBy(ctx context.Context, snapshots []table.Snapshot) (map[string]bool, error) {
	read := func(ctx context.Context, i int64) ([]string, error) {
		entries, paths, err := w.readSnapshot(ctx, &snapshots[i])
		for _, entry := range entries {
			paths = append(paths, entry.DataFile().FilePath())
		}
		return paths, err
	}

	used := map[string]bool{}
	for paths, err := range store.ReadAhead(ctx, 0, int64(len(snapshots)-1), parallelSnapshotReads, read) {
		// A snapshot with a missing Avro file is unreadable, so it no longer needs what that file listed.
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		for _, path := range paths {
			used[path] = true
		}
	}
	return used, nil
}

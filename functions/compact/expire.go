package compact

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
)

const (
	sweepEvery = time.Hour
	// A step deletes so many objects at most, so that it ends in time.
	deletionsPerStep = 2000
)

// expire carries out the deletions that sealed manifests allow, and has m allow further ones.
func (c *Compactor) expire(ctx context.Context, m *manifests.Manifest, result *Result) error {
	var allowed []string
	erasing := c.catalog.Erasing()
	for key, removal := range c.catalog.Removed {
		switch {
		case removal.PurgedBy == 0 && (m.Created.Sub(removal.Time) >= c.options.KeepMerged || erasing.Taints(removal)):
			m.Purge = append(m.Purge, key)
		case removal.PurgedBy != 0 && removal.PurgedBy <= c.sealed:
			allowed = append(allowed, key)
			m.Cleared = c.sealed
		}
	}
	if len(m.Purge) > 0 {
		holds, err := manifests.ReadHolds(ctx, c.archive)
		if err != nil {
			return err
		}
		m.Purge = slices.DeleteFunc(m.Purge, func(key string) bool { return holds.Keep(c.catalog.Removed[key]) })
		slices.Sort(m.Purge)
		m.Purge = m.Purge[:min(len(m.Purge), 10*deletionsPerStep)]
	}
	if err := c.deleteAll(ctx, allowed); err != nil {
		return err
	}
	result.FilesDeleted += len(allowed)

	if c.catalog.FloorManifest > c.sealed {
		return nil
	}
	for _, milestone := range c.catalog.Milestones {
		floor := min(milestone.Batch+1, c.catalog.Head.StateBase)
		if floor > c.catalog.Floor && milestone.Manifest <= c.sealed &&
			m.Created.Sub(milestone.Created) >= c.options.KeepBatches {
			m.Floor = floor
		}
	}
	if erasing != nil && erasing.Removed != 0 && c.catalog.Floor <= erasing.Batch &&
		c.catalog.Head.StateBase > erasing.Batch {
		m.Floor = max(m.Floor, erasing.Batch+1)
	}
	return c.deleteBatches(ctx, result)
}

// deleteBatches goes oldest first: a paused streamer relies on that to notice that its next number is spent.
func (c *Compactor) deleteBatches(ctx context.Context, result *Result) error {
	if c.catalog.Floor == 1 {
		return nil
	}
	deleted := 0
	for object, err := range store.Walk(ctx, c.archive, store.Batches.Folder, "") {
		number, isBatch := store.Batches.Number(object.Key)
		if err != nil || isBatch && number >= c.catalog.Floor || deleted == deletionsPerStep {
			return err
		}
		if isBatch {
			if err := c.archive.Delete(ctx, object.Key); err != nil {
				return err
			}
			deleted++
			result.BatchesDeleted++
		}
	}
	return nil
}

func (c *Compactor) deleteAll(ctx context.Context, keys []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for _, key := range keys {
		group.Go(func() error { return c.archive.Delete(ctx, key) })
	}
	return group.Wait()
}

// sweep deletes the files of compactions that were killed or lost a race. Their manifest's number is taken, so they can never be committed.
func (c *Compactor) sweep(ctx context.Context) error {
	if time.Since(c.sweptAt) < sweepEvery {
		return nil
	}
	listed := c.listedFiles()
	var leftovers []string
	sweptAt := time.Now()
	for object, err := range store.Walk(ctx, c.archive, manifests.HistoryFolder, "") {
		if err != nil {
			return err
		}
		_, removed := c.catalog.Removed[object.Key]
		switch number, ours := manifests.WrittenFor(object.Key); {
		case !ours || listed[object.Key] || removed:
		case number <= c.catalog.Number:
			leftovers = append(leftovers, object.Key)
		default:
			sweptAt = time.Time{}
		}
	}
	if err := c.deleteAll(ctx, leftovers); err != nil {
		return err
	}
	c.sweptAt = sweptAt
	return nil
}

func (c *Compactor) listedFiles() map[string]bool {
	listed := map[string]bool{}
	for _, files := range c.catalog.Files {
		for _, file := range files {
			listed[file.Key] = true
		}
	}
	return listed
}

package compact

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/functions/removal"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/history"
)

const (
	// Small runs are merged side by side, as their time goes into waiting for the store.
	smallRun, smallRunsAtOnce = 8 << 20, 8
	// mergedFilesLimit bounds what auditing one manifest takes.
	mergedFilesLimit = 8000
)

func sizeOf(file manifests.File) int64 { return file.Size }

// plannedMerges puts first the files that must lose changes, or move to another tier.
func (c *Compactor) plannedMerges(rule removal.Rule) [][]manifests.File {
	var due, merges [][]manifests.File
	for _, table := range slices.Sorted(maps.Keys(c.catalog.Files)) {
		before := len(due)
		tier := cmp.Or(c.catalog.Tables[table], &manifests.Table{}).Tier
		for _, file := range c.catalog.Files[table] {
			if rule.Due(file) || store.TierOf(file.Key) != tier {
				due = append(due, []manifests.File{file})
			}
		}
		if run := history.NextRun(
			c.catalog.Files[table],
			sizeOf,
			c.options.FileSize,
		); run != nil &&
			len(due) == before {
			merges = append(merges, run[:min(len(run), mergedFilesLimit)])
		}
	}
	return append(due, merges...)
}

// merge adds about one full file's worth of merges to a manifest. It reports false if it leaves any for later.
func (c *Compactor) merge(
	ctx context.Context,
	builder *history.Builder,
	pacer *pace.Pacer,
	rule removal.Rule,
) (bool, error) {
	planned := c.plannedMerges(rule)
	var small, large [][]manifests.File
	var bytes int64
	for files := 0; len(planned) > 0 && bytes < c.options.FileSize && files < mergedFilesLimit; planned = planned[1:] {
		var size int64
		for _, file := range planned[0] {
			size += file.Size
		}
		bytes += size
		files = files + len(planned[0])
		if size <= smallRun {
			small = append(small, planned[0])
		} else {
			large = append(large, planned[0])
		}
	}
	optional, cancel := pacer.Optional(ctx)
	defer cancel()
	var err error
	for runs := range slices.Chunk(small, 8*smallRunsAtOnce) {
		if err = builder.Merge(optional, runs, smallRunsAtOnce, rule.Gone); err != nil {
			break
		}
	}
	if err == nil {
		err = builder.Merge(optional, large, 1, rule.Gone)
	}
	if err != nil && optional.Err() != nil && ctx.Err() == nil {
		c.sweptAt = c.sweptAt.Add(-sweepEvery)
		return false, nil
	}
	return len(planned) == 0, err
}

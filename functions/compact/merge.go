package compact

import (
	"context"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/history"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/manifests"
)

const (
	// fanIn is how many files a merge waits for.
	fanIn = 8
	// tinyRun is so few bytes that rewriting them often costs nothing.
	tinyRun = 1 << 20
	// Small runs are merged side by side, as their time goes into waiting for the store.
	smallRun, smallRunsAtOnce = 8 << 20, 8
	// mergedFilesLimit bounds what auditing one manifest takes.
	mergedFilesLimit = 8000
)

// nextRun returns the first run of neighbouring files that is worth merging into one of at most size bytes.
// No file of a run may dominate it, so that a change is rewritten only a few times on its way to a full file.
func nextRun(files []manifests.File, size int64) []manifests.File {
	for start := range files {
		var total, largest int64
		end := start
		for ; end < len(files) && total+files[end].Size <= size; end++ {
			total, largest = total+files[end].Size, max(largest, files[end].Size)
		}
		count, closed := end-start, end < len(files)
		if count >= fanIn && (total <= tinyRun || 3*largest <= total) || closed && count >= 2 && 4*largest <= 3*total {
			return files[start:min(end, start+mergedFilesLimit)]
		}
	}
	return nil
}

func (c *Compactor) plannedMerges() (runs [][]manifests.File) {
	for _, table := range slices.Sorted(maps.Keys(c.catalog.Files)) {
		if run := nextRun(c.catalog.Files[table], c.options.FileSize); run != nil {
			runs = append(runs, run)
		}
	}
	return runs
}

// merge adds about one full file's worth of merges to a manifest. It reports false if it leaves any for later.
func (c *Compactor) merge(ctx context.Context, builder *history.Builder, pacer *pace.Pacer) (bool, error) {
	planned := c.plannedMerges()
	var small, large [][]manifests.File
	var bytes int64
	for files := 0; len(planned) > 0 && bytes < c.options.FileSize && files < mergedFilesLimit; planned = planned[1:] {
		var size int64
		for _, file := range planned[0] {
			size += file.Size
		}
		if bytes, files = bytes+size, files+len(planned[0]); size <= smallRun {
			small = append(small, planned[0])
		} else {
			large = append(large, planned[0])
		}
	}
	optional, cancel := pacer.Optional(ctx)
	defer cancel()
	var err error
	for runs := range slices.Chunk(small, 8*smallRunsAtOnce) {
		if err = builder.Merge(optional, runs, smallRunsAtOnce); err != nil {
			break
		}
	}
	if err == nil {
		err = builder.Merge(optional, large, 1)
	}
	if err != nil && optional.Err() != nil && ctx.Err() == nil {
		c.sweptAt = c.sweptAt.Add(-sweepEvery)
		return false, nil
	}
	return len(planned) == 0, err
}

package status

// Status does not download the batches, so it sees a damaged one only if that is the newest, or the next to compact.
// The compactor stops at a damaged batch, so each soon is.

import (
	"context"
	"slices"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
)

// The checks for objects that are missing or damaged.
const (
	lostBatch    = "lost batch"
	lostManifest = "lost manifest"
)

// chainWindow is how many of the newest manifests and seals are looked for. It bounds the requests for an old archive.
const chainWindow = 10 * store.PageSize

// reportLoss adds the finding for a missing or damaged object. One for each check is enough: `verify` lists them all.
func (s *Status) reportLoss(check string, err error) {
	reported := slices.ContainsFunc(s.Findings, func(f problem.Finding) bool { return f.Check == check })
	if !reported {
		s.Findings = append(s.Findings, problem.Found(check, err, "waltrail verify"))
	}
}

// readNewest returns the newest batch. If that is lost, it reports so, and returns what the catalog says of the last
// compacted batch in its place.
func (s *Status) readNewest(ctx context.Context, archive store.Store, view *history.View) (*parquet.Batch, error) {
	newest, err := parquet.ReadBatch(ctx, archive, view.Newest)
	if !store.IsLoss(err) {
		return newest, err
	}
	s.reportLoss(lostBatch, err)
	footer := parquet.BatchFooter{
		Archive:      view.Archive,
		Source:       view.Source,
		Number:       view.Newest,
		Created:      view.Head.Created,
		Epoch:        view.Head.Epoch,
		LastSeq:      view.Head.LastSeq,
		CompleteTime: view.Head.CompleteTime,
	}
	return &parquet.Batch{BatchFooter: footer}, nil
}

// checkBatchesExist reports the first batch that is missing among those that are not compacted yet.
func (s *Status) checkBatchesExist(ctx context.Context, archive store.Store, view *history.View) error {
	// The newest has been read already.
	missing, err := firstMissing(ctx, archive, store.Batches, view.Head.Number, view.Newest-1)
	s.reportMissing(lostBatch, missing)
	return err
}

// checkChainExists reports the first manifest or seal that is missing. A seal proves that its manifest was there.
func (s *Status) checkChainExists(ctx context.Context, archive store.Store, newestManifest int64) error {
	last := max(newestManifest, s.Sealed)
	after := max(0, last-chainWindow)
	missing, err := firstMissing(ctx, archive, store.Manifests, after, last)
	if missing == "" && err == nil {
		missing, err = firstMissing(ctx, archive, store.Seals, after, s.Sealed)
	}
	s.reportMissing(lostManifest, missing)
	return err
}

// reportMissing is reportLoss for the result of firstMissing.
func (s *Status) reportMissing(check, key string) {
	if key != "" {
		s.reportLoss(check, store.ExplainMissing(key, store.ErrNotFound))
	}
}

// firstMissing returns the key of the first number above after, and up to last, that a series lacks, or else "".
func firstMissing(ctx context.Context, archive store.Store, series store.Series, after, last int64) (string, error) {
	next := after + 1
	if next > last {
		return "", nil
	}
	for object, err := range store.Walk(ctx, archive, series.Folder, series.Key(after)) {
		if err != nil {
			return "", err
		}
		number, inSeries := series.Number(object.Key)
		if !inSeries {
			continue
		}
		if number > next {
			break
		}
		if number == last {
			return "", nil
		}
		next++
	}
	return series.Key(next), nil
}

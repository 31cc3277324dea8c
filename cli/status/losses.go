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

const lostBatch = "lost batch"

// reportLoss adds the finding for a missing or damaged batch. One is enough, since `verify` lists them all.
func (s *Status) reportLoss(err error) {
	reported := slices.ContainsFunc(s.Findings, func(f problem.Finding) bool { return f.Check == lostBatch })
	if !reported {
		s.Findings = append(s.Findings, problem.Found(lostBatch, err, "waltrail verify"))
	}
}

// readNewest returns the newest batch. If that is lost, it reports so, and returns what the catalog says of the last
// compacted batch in its place.
func (s *Status) readNewest(ctx context.Context, archive store.Store, view *history.View) (*parquet.Batch, error) {
	newest, err := parquet.ReadBatch(ctx, archive, view.Newest)
	if !store.IsLoss(err) {
		return newest, err
	}
	s.reportLoss(err)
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
	next := view.Head.Number + 1
	if next >= view.Newest {
		return nil
	}
	for object, err := range store.Walk(ctx, archive, store.Batches.Folder, store.Batches.Key(view.Head.Number)) {
		if err != nil {
			return err
		}
		number, isBatch := store.Batches.Number(object.Key)
		if !isBatch {
			continue
		}
		if number > next {
			s.reportLoss(store.ExplainMissing(store.Batches.Key(next), store.ErrNotFound))
			return nil
		}
		next++
	}
	return nil
}

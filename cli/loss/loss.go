// Package loss gives up batches that are missing or damaged, so that the archive can go on, for the command
// accept-loss. Accept does that in three steps:
//
//  1. A survey reads every batch that has not expired, and finds the lost ones.
//  2. The streamer gets a new batch to resume from, which asks it to copy every table again.
//  3. The compactor records each loss in a manifest, which the auditor later seals.
//
// Nothing is deleted or overwritten. A loss counts as accepted only with the last step, so an interrupted run is simply
// done again.
package loss

import (
	"context"
	"log/slog"
	"slices"

	"github.com/waltrail/waltrail/functions/compact"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/streamer"
)

// Accept records every loss that is not accepted yet, and returns those. It fails if there is none.
func Accept(ctx context.Context, archive store.Store, logger *slog.Logger) (manifests.Losses, error) {
	found, err := takeSurvey(ctx, archive)
	if err != nil {
		return nil, err
	}
	losses := slices.Concat(found.compacted, found.backlog.Losses)
	if len(losses) == 0 {
		return nil, problem.Newf("`waltrail verify` checks the other objects, and lists the losses that were accepted",
			"there is no loss to accept: no batch is missing or damaged")
	}
	if found.backlog.Last.Number == 0 {
		return nil, problem.Newf("check --archive, or start a new archive with `waltrail run`",
			"the archive has neither a manifest nor an intact batch, so there is nothing to go on from")
	}

	damage, err := found.damage(ctx, archive, losses)
	if err != nil {
		return nil, err
	}
	if err := streamer.Mend(ctx, archive, damage); err != nil {
		return nil, err
	}
	return compact.New(archive, compact.Options{Logger: logger}).Accept(ctx, losses)
}

// CheckEnd fails if the newest batches are missing although they were compacted. A streamer reads no manifest, so it
// would use their numbers again.
func CheckEnd(ctx context.Context, archive store.Store) error {
	// The compactor reports an unreadable manifest. That is no reason to let the source's log pile up.
	var head int64
	if catalog, err := manifests.Open(ctx, archive); err == nil {
		head = catalog.Head.Number
	}
	if head == 0 {
		return nil
	}
	newest, err := store.Batches.Newest(ctx, archive, head-1)
	if err != nil {
		return err
	}
	if newest < head {
		return store.ExplainMissing(store.Batches.Key(head), store.ErrNotFound)
	}
	return nil
}

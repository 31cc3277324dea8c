package manifests

// This file finds lost batches. Only an object that the store says is missing, or whose content is wrong, counts as
// lost. Any other failure to read ends the search, since it may pass.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

const causeMissing = "it is missing"

// causeOf words an error for which store.IsLoss holds.
func causeOf(err error) string {
	if damage, isDamage := errors.AsType[*store.Damage](err); isDamage {
		return replaceInvalidUTF8(damage.Cause.Error())
	}
	return causeMissing
}

// Backlog follows the batches that are not compacted yet, and sorts them into the usable and the lost.
type Backlog struct {
	// Archive is the archive's id. If it is not known at first, it is that of the first usable batch.
	Archive string
	// Last is the last usable batch so far. It starts as the last one that was compacted.
	Last Batch
	// Losses has the runs of lost batches. One that no usable batch follows has no End, LastSeq or Effect.
	Losses Losses
	// Visit, if set, is called with each usable batch.
	Visit func(*parquet.Batch) error

	// rejected is the hash of the last batch that was readable, but did not continue the archive.
	rejected string
}

// Read reads the batches after Last, up to a number.
func (b *Backlog) Read(ctx context.Context, archive store.Store, upTo int64) error {
	// A listing passes over any run of missing batches at once.
	next := b.Last.Number + 1
	for object, err := range store.Walk(ctx, archive, store.Batches.Folder, store.Batches.Key(b.Last.Number)) {
		if err != nil {
			return err
		}
		number, isBatch := store.Batches.Number(object.Key)
		if !isBatch {
			continue
		}
		if number > upTo {
			break
		}
		if number > next {
			b.lose(number-1, causeMissing)
		}
		if err := b.readBatch(ctx, archive, number); err != nil {
			return err
		}
		next = number + 1
	}
	if next <= upTo {
		b.lose(upTo, causeMissing)
	}
	return nil
}

func (b *Backlog) readBatch(ctx context.Context, archive store.Store, number int64) error {
	batch, firstCommit, err := readWhole(ctx, archive, number)
	if err == nil {
		err = b.checkContinues(batch)
	}
	if store.IsLoss(err) {
		b.lose(number, causeOf(err))
		return nil
	}
	if err != nil {
		return err
	}

	if b.InLoss() {
		b.endLoss(batch, firstCommit)
	}
	b.Archive = batch.Archive
	b.Last = RecordOf(batch)
	if b.Visit == nil {
		return nil
	}
	return b.Visit(batch)
}

// readWhole reads a batch and decodes all its changes. It also returns the commit time of its first transaction or,
// if it has none, when it was written.
func readWhole(ctx context.Context, archive store.Store, number int64) (*parquet.Batch, time.Time, error) {
	batch, err := parquet.ReadBatch(ctx, archive, number)
	if err != nil {
		return nil, time.Time{}, err
	}
	firstCommit := batch.Created
	found := false
	err = batch.Scan(func(c *change.Change) error {
		if !found && c.TxID != 0 {
			firstCommit = time.UnixMicro(c.CommitTime)
			found = true
		}
		return nil
	})
	return batch, firstCommit.UTC(), err
}

// checkContinues reports a batch as damaged unless it can follow Last, directly or after a loss.
func (b *Backlog) checkContinues(batch *parquet.Batch) error {
	archive := b.Archive
	if archive == "" {
		archive = batch.Archive
	}

	var err error
	followsRejected := b.rejected != "" && batch.Previous == b.rejected
	switch {
	case !b.InLoss():
		err = CheckLink(batch, archive, b.Last)
	case batch.Archive != archive, batch.FirstSeq <= b.Last.LastSeq, followsRejected:
		err = store.Damaged(store.Batches.Key(batch.Number), errors.New("it does not continue the archive"))
	}
	if err != nil {
		b.rejected = batch.SHA256
	}
	return err
}

// InLoss reports whether the batches so far end with a lost one.
func (b *Backlog) InLoss() bool {
	return len(b.Losses) > 0 && b.Losses[len(b.Losses)-1].LastBatch > b.Last.Number
}

// lose notes that the batches after Last are lost, up to a number.
func (b *Backlog) lose(upTo int64, cause string) {
	if !b.InLoss() {
		b.Losses = append(b.Losses, Loss{
			FirstBatch:  b.Last.Number + 1,
			FirstSeq:    b.Last.LastSeq + 1,
			CompleteSeq: b.Last.CompleteSeq,
			Cause:       cause,
		})
	}
	b.Losses[len(b.Losses)-1].LastBatch = upTo
}

// endLoss completes the last loss from the usable batch that follows it.
func (b *Backlog) endLoss(next *parquet.Batch, firstCommit time.Time) {
	loss := &b.Losses[len(b.Losses)-1]
	loss.LastSeq = next.FirstSeq - 1
	loss.Effect = effectOfLosing(loss.FirstSeq, loss.LastSeq)

	end := b.Last
	end.Number = loss.LastBatch
	end.SHA256 = next.Previous
	end.Size = 0
	end.Created = next.Created.UTC()
	end.StartLSN = b.Last.EndLSN
	end.EndLSN = next.StartLSN
	end.FirstSeq = loss.FirstSeq
	end.LastSeq = loss.LastSeq
	if loss.Effect == LeavesGap {
		end.CompleteSeq = min(loss.LastSeq, next.CompleteSeq)
		end.CompleteTime = firstCommit
	}
	loss.End = end
}

// FindCompactedLosses compares the compacted batches that have not expired with their records. It returns the losses
// among them that are not accepted yet. sealed is the newest manifest with a seal.
func (c *Catalog) FindCompactedLosses(ctx context.Context, archive store.Store, sealed int64) (Losses, error) {
	kept, err := c.keptBatches(ctx, archive)
	if err != nil {
		return nil, err
	}
	check := func(ctx context.Context, i int64) (keptBatch, error) {
		key := store.Batches.Key(kept[i].Number)
		hash, _, err := store.HashObject(ctx, archive, key)
		if err == nil && hash != kept[i].SHA256 {
			err = store.Damaged(key, store.ErrAltered)
		}
		return kept[i], err
	}

	var losses Losses
	for batch, err := range store.ReadAhead(ctx, 0, int64(len(kept)-1), readAhead, check) {
		if err == nil {
			continue
		}
		if !store.IsLoss(err) {
			return nil, fmt.Errorf("read batch %d: %w", batch.Number, err)
		}
		effect := LeavesWhole
		if batch.manifest > sealed {
			effect = LeavesUnproved
		}
		losses = losses.with(batch.Batch, effect, causeOf(err))
	}
	return losses, nil
}

// with adds a compacted batch to the last loss if it continues that, and otherwise starts a new one.
func (losses Losses) with(batch Batch, effect Effect, cause string) Losses {
	n := len(losses)
	continues := n > 0 && losses[n-1].LastBatch == batch.Number-1 && losses[n-1].Effect == effect
	if !continues {
		losses = append(losses, Loss{FirstBatch: batch.Number, FirstSeq: batch.FirstSeq, Effect: effect, Cause: cause})
	}
	last := &losses[len(losses)-1]
	last.LastBatch = batch.Number
	last.LastSeq = batch.LastSeq
	return losses
}

// keptBatch is the record of a batch that must exist, and the manifest that compacted it.
type keptBatch struct {
	Batch
	manifest int64
}

// keptBatches returns them in order. The catalog has no records of batches, so it reads the manifests, newest first.
func (c *Catalog) keptBatches(ctx context.Context, archive store.Store) ([]keptBatch, error) {
	read := func(ctx context.Context, back int64) (*Manifest, error) { return Read(ctx, archive, c.Number-back) }
	var kept []keptBatch
	for m, err := range store.ReadAhead(ctx, 0, c.Number-1, readAhead, read) {
		if err != nil {
			return nil, err
		}
		for _, batch := range slices.Backward(m.Batches) {
			if batch.Number >= c.OldestBatch && !c.Losses.Cover(batch.Number) {
				kept = append(kept, keptBatch{Batch: batch, manifest: m.Number})
			}
		}
		if len(m.Batches) > 0 && m.Batches[0].Number <= c.OldestBatch {
			break
		}
	}
	slices.Reverse(kept)
	return kept, nil
}

package audit

// Whoever can write to the archive can delete its newest manifests together with their seals, and what remains is a
// valid chain. Only a seal that is kept elsewhere shows this, so the auditor can copy each one to a second store.

import (
	"context"
	"errors"
	"fmt"

	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
)

// findNewestCopy learns how far the seals have been copied. It fails if the archive lacks the newest copied seal.
func (a *Auditor) findNewestCopy(ctx context.Context) error {
	copied, err := manifests.NewestSeal(ctx, a.options.SealCopies, 0)
	if err != nil {
		return err
	}
	if copied == nil {
		return nil
	}

	original, err := manifests.ReadSeal(ctx, a.archive, copied.Manifest)
	missing := errors.Is(err, store.ErrNotFound)
	if err != nil && !missing {
		return err
	}
	if missing || original.SHA256() != copied.SHA256() {
		const fix = "give each archive a place of its own in --seal-copies; " +
			"if it has one, its tail was removed: run `waltrail verify`"
		location := a.options.SealCopies.Location(store.Seals.Key(copied.Manifest))
		return problem.Newf(fix, "the archive does not have the seal at %s", location)
	}
	a.copied = copied.Manifest
	return nil
}

// copySeals copies the seals that Options.SealCopies lacks, oldest first, while there is time.
func (a *Auditor) copySeals(ctx context.Context) error {
	if a.options.SealCopies == nil {
		return nil
	}
	pacer := pace.New(ctx)
	for a.copied < a.catalog.Number && pacer.Next() {
		next := a.copied + 1
		if err := a.copySeal(ctx, next); err != nil {
			return fmt.Errorf("copy seal %d: %w", next, err)
		}
		a.copied = next
	}
	return nil
}

func (a *Auditor) copySeal(ctx context.Context, manifest int64) error {
	seal, err := manifests.ReadSeal(ctx, a.archive, manifest)
	if err != nil {
		return err
	}
	return commitSeal(ctx, a.options.SealCopies, seal)
}

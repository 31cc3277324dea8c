// Package audit re-reads what each manifest names, and seals it if history holds exactly the batches' changes.
package audit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/manifests/lag"
)

// Options say how to seal.
type Options struct {
	Signer manifests.Signer
	// PreviousKeys holds the fingerprints of earlier keys, whose seals may be continued.
	PreviousKeys []string
	// Copies, if not nil, gets a copy of every seal.
	Copies store.Store
	Logger *slog.Logger
}

// Result says what a run did.
type Result struct {
	Sealed int `json:"sealed"`
	// Newest is the newest manifest with a seal.
	Newest int64 `json:"newest"`
	// CaughtUp is false if the deadline left work undone.
	CaughtUp bool `json:"caught_up"`
	// Lag is that work.
	Lag lag.Lag `json:"lag"`
}

// Auditor audits one archive. It saves requests by remembering the catalog between runs, which must not overlap.
type Auditor struct {
	archive store.Store
	options Options
	// catalog is as of seal, which is nil before the first.
	catalog *manifests.Catalog
	seal    *manifests.Seal
	copied  int64
}

// New returns an auditor. Any number of them may work on an archive at once.
func New(archive store.Store, options Options) *Auditor {
	options.Logger = cmp.Or(options.Logger, slog.Default())
	return &Auditor{archive: archive, options: options}
}

// Run seals the manifests that were there at its start, or as many as ctx's deadline allows.
func (a *Auditor) Run(ctx context.Context) (result Result, err error) {
	if err := a.refresh(ctx); err != nil {
		return result, err
	}
	newest, err := store.Manifests.Newest(ctx, a.archive, a.catalog.Number)
	for pacer := pace.New(ctx); err == nil && a.catalog.Number < newest && pacer.Next(); {
		known := a.catalog.Number
		if err = a.sealNext(ctx); err == nil {
			result.Sealed++
			continue
		}
		// Whatever went wrong is no matter if another auditor has done the step.
		if a.catalog = nil; a.refresh(ctx) == nil && a.catalog.Number > known {
			err = nil
		}
	}
	if a.catalog != nil {
		result.Newest = a.catalog.Number
		result.CaughtUp = a.catalog.Number >= newest
		err = errors.Join(err, a.copySeals(ctx))
	}
	if err == nil && !result.CaughtUp {
		result.Lag, err = lag.Behind(ctx, a.archive, result.Newest)
	}
	return result, err
}

// refresh continues from the newest seal, if it is one of ours.
func (a *Auditor) refresh(ctx context.Context) error {
	// The copies come first, so that they are never ahead unless seals were removed.
	if a.options.Copies != nil && a.copied == 0 {
		if err := a.findCopies(ctx); err != nil {
			return err
		}
	}
	var known int64
	if a.catalog != nil {
		known = a.catalog.Number
	}
	seal, err := manifests.NewestSeal(ctx, a.archive, known)
	if err != nil || seal == nil && a.catalog != nil {
		return err
	}
	if seal == nil {
		a.catalog = manifests.NewCatalog()
		a.seal = nil
		return nil
	}
	key, err := a.options.Signer.PublicKey(ctx)
	if err != nil {
		return err
	}
	if signer := seal.Key.Fingerprint(); signer != key.Fingerprint() &&
		!slices.Contains(a.options.PreviousKeys, signer) {
		return problem.Newf(
			"give that key with --signing-key; or, if it was yours and this one replaces it, add --previous-key "+signer,
			"%s was signed by another key than this one (%s)",
			store.Seals.Key(seal.Manifest),
			key.Fingerprint(),
		)
	}
	catalog, err := manifests.OpenAt(ctx, a.archive, seal.Manifest)
	if err != nil {
		return err
	}
	if catalog.SHA256 != seal.ManifestSHA256 {
		return store.Damaged(store.Manifests.Key(seal.Manifest), store.ErrAltered)
	}
	a.catalog = catalog
	a.seal = seal
	return nil
}

func (a *Auditor) sealNext(ctx context.Context) error {
	m, err := manifests.Read(ctx, a.archive, a.catalog.Number+1)
	if err != nil {
		return err
	}
	if err := prove(ctx, a.archive, a.catalog, m); err != nil {
		return fmt.Errorf("manifest %d gets no seal: %w", m.Number, err)
	}
	seal, err := manifests.NewSeal(ctx, a.options.Signer, m, a.seal)
	if err != nil {
		return fmt.Errorf("sign manifest %d: %w", m.Number, err)
	}
	if err := commitSeal(ctx, a.archive, seal); err != nil {
		return err
	}
	if a.seal != nil && !bytes.Equal(a.seal.Key, seal.Key) {
		a.options.Logger.Info("the signing key has changed", "manifest", m.Number, "key", seal.Key.Fingerprint())
	}
	a.seal = seal
	a.options.Logger.Debug("manifest sealed", "manifest", m.Number)
	return nil
}

func commitSeal(ctx context.Context, s store.Store, seal *manifests.Seal) error {
	return store.Commit(ctx, s, store.Seals.Key(seal.Manifest), bytes.NewReader(seal.File()), nil)
}

// findCopies refuses to go on from an archive that lacks a seal of which there is a copy.
func (a *Auditor) findCopies(ctx context.Context) error {
	copied, err := manifests.NewestSeal(ctx, a.options.Copies, 0)
	if err != nil || copied == nil {
		return err
	}
	own, err := manifests.ReadSeal(ctx, a.archive, copied.Manifest)
	if errors.Is(err, store.ErrNotFound) || err == nil && own.SHA256() != copied.SHA256() {
		return problem.Newf(
			"give each archive a place of its own in --seal-copies; if it has one, its tail was removed: run `waltrail verify`",
			"the archive does not have the seal at %s",
			a.options.Copies.Location(store.Seals.Key(copied.Manifest)),
		)
	}
	if err == nil {
		a.copied = copied.Manifest
	}
	return err
}

func (a *Auditor) copySeals(ctx context.Context) error {
	for pacer := pace.New(ctx); a.options.Copies != nil && a.copied < a.catalog.Number && pacer.Next(); a.copied++ {
		seal, err := manifests.ReadSeal(ctx, a.archive, a.copied+1)
		if err == nil {
			err = commitSeal(ctx, a.options.Copies, seal)
		}
		if err != nil {
			return fmt.Errorf("copy seal %d: %w", a.copied+1, err)
		}
	}
	return nil
}

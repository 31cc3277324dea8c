package manifests

import (
	"context"
	"errors"
	"slices"

	"github.com/waltrail/waltrail/internal/store"
)

// maxMissingRun is how many manifests in a row may be missing before the walk stops. Without it, one stray object with
// a huge number would cost a request for every number below it.
const maxMissingRun = 1000

// unknownHead is the batch number of chain.head after a manifest that could not be used.
const unknownHead = -1

// chain is how far the walk over manifests and seals has got.
type chain struct {
	// lastManifest and lastSeal are those of the previous number. Each is nil if it could not be used.
	lastManifest *Manifest
	lastSeal     *Seal
	// head is the last batch that the manifests so far have compacted.
	head Batch
	// catalog is the sum of the manifests so far. It is nil from the first break in the chain.
	catalog *Catalog
	// unreadable holds the numbers of the manifests whose true content is unknown.
	unreadable map[int64]bool
	// untrusted holds the numbers of the seals since the last one by a pinned key.
	untrusted []int64
}

func newChain() chain { return chain{catalog: NewCatalog(), unreadable: map[int64]bool{}} }

func (c *chain) headIsKnown() bool { return c.head.Number > unknownHead }

// link is the manifest and the seal with one number, or why they could not be read.
type link struct {
	number               int64
	manifest             *Manifest
	seal                 *Seal
	manifestErr, sealErr error
}

// checkChain checks every manifest and seal, oldest first.
func (v *verifier) checkChain(ctx context.Context) error {
	// Count the seals first. If the archive grows meanwhile, each of them then still has its manifest counted.
	sealed, err := store.Seals.Newest(ctx, v.archive, 0)
	if err != nil {
		return err
	}
	v.Sealed = sealed
	if v.Manifests, err = store.Manifests.Newest(ctx, v.archive, 0); err != nil {
		return err
	}
	v.identifyArchive(ctx)

	read := func(ctx context.Context, number int64) (link, error) {
		l := link{number: number}
		l.manifest, l.manifestErr = Read(ctx, v.archive, number)
		if number <= sealed {
			l.seal, l.sealErr = ReadSeal(ctx, v.archive, number)
		}
		return l, nil
	}
	var lastPresent int64
	for l := range store.ReadAhead(ctx, 1, max(v.Manifests, sealed), readAhead, read) {
		missing := errors.Is(l.manifestErr, store.ErrNotFound) && l.seal == nil
		if !missing {
			lastPresent = l.number
		}
		if l.number-lastPresent == maxMissingRun {
			const detail = "so are the next %d, and nothing behind them was checked"
			v.addFinding(store.Manifests.Key(lastPresent+1), Missing, detail, maxMissingRun-1)
			v.Manifests = lastPresent
			v.Sealed = min(sealed, lastPresent)
			return nil
		}
		if err := v.checkLink(l); err != nil {
			return err
		}
	}
	return nil
}

// identifyArchive takes the archive's id by a vote among the first, middle and last manifests and seals, so that one
// foreign object does not make all the others look foreign.
func (v *verifier) identifyArchive(ctx context.Context) {
	votes := map[string]int{}
	vote := func(id string) {
		votes[id]++
		if votes[id] > votes[v.Archive] {
			v.Archive = id
		}
	}
	for _, number := range []int64{1, (1 + v.Manifests) / 2, v.Manifests} {
		if seal, err := ReadSeal(ctx, v.archive, number); err == nil {
			vote(seal.Archive)
		}
		if m, err := Read(ctx, v.archive, number); err == nil {
			vote(m.Archive)
		}
	}
}

// isForeign reports whether an archive id is known to differ from this archive's.
func (v *verifier) isForeign(id string) bool { return v.Archive != "" && id != v.Archive }

// checkLink checks one manifest and its seal, and adds what the manifest says to the inventory and the report.
func (v *verifier) checkLink(l link) error {
	manifestKey := store.Manifests.Key(l.number)
	sealKey := store.Seals.Key(l.number)
	manifestErr := v.recordDamage(manifestKey, l.manifestErr)
	sealErr := v.recordDamage(sealKey, l.sealErr)
	if err := errors.Join(manifestErr, sealErr); err != nil {
		return err
	}

	seal := l.seal
	if seal != nil && v.isForeign(seal.Archive) {
		v.addFinding(sealKey, Foreign, "it belongs to archive %q", seal.Archive)
		seal = nil
	}
	if seal != nil {
		v.checkSeal(seal)
	}
	v.lastSeal = seal

	m := l.manifest
	if m == nil || !v.checkManifest(m, seal) {
		v.lastManifest = nil
		v.unreadable[l.number] = true
		v.head = Batch{Number: unknownHead}
		v.catalog = nil
		return nil
	}
	v.lastManifest = m

	// The catalog checks this too, but only up to the first break in the chain.
	for _, batch := range m.Batches {
		if err := batch.Follows(v.head); err != nil && v.headIsKnown() {
			v.addFinding(manifestKey, Altered, "%v", err)
		}
		v.head = batch
	}
	v.checkWait(m)
	v.noteLosses(m, seal != nil)
	v.addToInventory(m, seal != nil)
	v.addToReport(m)
	return nil
}

// checkManifest compares a manifest with its seal, which may be nil, and with the manifests before it.
// It reports whether the manifest's content can be believed.
func (v *verifier) checkManifest(m *Manifest, seal *Seal) (believable bool) {
	key := store.Manifests.Key(m.Number)
	if v.isForeign(m.Archive) {
		v.addFinding(key, Foreign, "it belongs to archive %q", m.Archive)
		return false
	}
	if seal != nil && seal.ManifestSHA256 != m.SHA256 {
		v.addFinding(key, Altered, "it is not the manifest that %s vouches for", store.Seals.Key(m.Number))
		return false
	}
	if v.lastManifest != nil && m.Previous != v.lastManifest.SHA256 {
		// The later manifest vouches for the earlier one, so the earlier one is blamed.
		v.addFinding(store.Manifests.Key(m.Number-1), Altered, "it is not the manifest that %s follows", key)
		v.catalog = nil
	}
	if v.catalog == nil {
		return true
	}
	if err := v.applyToCatalog(m, seal != nil); err != nil {
		v.addFinding(key, Altered, "%v", err)
		return false
	}
	return true
}

// applyToCatalog checks a manifest against the format's rules. That matters most for one with no seal: anyone who can
// write the archive can add it, and readers follow it. The auditor has already checked a sealed one's checkpoint.
func (v *verifier) applyToCatalog(m *Manifest, sealed bool) error {
	if !sealed {
		if err := v.catalog.CheckCheckpoint(m); err != nil {
			return err
		}
	}
	return v.catalog.Apply(m)
}

// checkSeal compares a seal, whose signature holds, with the previous and the outside seal, and notes its key.
func (v *verifier) checkSeal(seal *Seal) {
	key := store.Seals.Key(seal.Manifest)
	if v.lastSeal != nil && seal.Previous != v.lastSeal.SHA256() {
		v.addFinding(store.Seals.Key(seal.Manifest-1), Forged, "it is not the seal that %s follows", key)
	}
	if v.Outside != nil && v.Outside.Manifest == seal.Manifest && v.Outside.SHA256() != seal.SHA256() {
		v.addFinding(key, Forged, "it differs from the outside seal")
	}

	// A pinned key's seal vouches for every seal before it, so keys that were rotated out need not be pinned.
	signer := seal.Key.Fingerprint()
	pinned := slices.Contains(v.TrustedKeys, signer)
	if pinned {
		v.untrusted = nil
	} else {
		v.untrusted = append(v.untrusted, seal.Manifest)
	}

	if len(v.Keys) == 0 || v.Keys[len(v.Keys)-1].Fingerprint != signer {
		use := KeyUse{Fingerprint: signer, Pinned: pinned, FirstManifest: seal.Manifest, FirstTime: seal.Time}
		v.Keys = append(v.Keys, use)
	}
	v.Keys[len(v.Keys)-1].LastManifest = seal.Manifest
}

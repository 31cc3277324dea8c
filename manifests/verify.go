package manifests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/store"
)

// VerifyOptions say what Verify trusts and how much it reads.
type VerifyOptions struct {
	// TrustedKeys holds the fingerprints of the pinned public keys.
	TrustedKeys []string
	// Outside is a seal that was kept elsewhere, or nil.
	Outside *Seal
	// ManifestsOnly reads no batches or history.
	ManifestsOnly bool
	// From and To, if not zero, limit the report and the data that is read. The chain is always checked whole.
	From, To time.Time
}

// verifier walks the chain once, and then the objects that it names.
type verifier struct {
	VerifyOptions
	*Report
	archive store.Store

	// manifest and seal are the last ones read, or nil if those were unreadable.
	manifest *Manifest
	seal     *Seal
	head     Batch
	// catalog is nil from the first break in the chain.
	catalog *Catalog
	// unreadable holds the manifests whose content is unknown.
	unreadable map[int64]bool
	// untrusted holds the seals since the last one by a pinned key.
	untrusted []int64

	inventory
	coverage
}

// Verify checks every hash, link and seal, and writes nothing. An error means that it could not look; what it saw is in the report.
func Verify(ctx context.Context, archive store.Store, options VerifyOptions) (*Report, error) {
	v := &verifier{
		VerifyOptions: options,
		archive:       archive,
		catalog:       NewCatalog(),
		unreadable:    map[int64]bool{},
		inventory:     newInventory(),
		coverage:      newCoverage(),
	}
	v.Report = &Report{
		Location: archive.Location(""),
		Time:     time.Now().UTC(),
		Since:    options.From.UTC(),
		Until:    options.To.UTC(),
	}
	if err := v.checkChain(ctx); err != nil {
		return nil, err
	}
	if err := v.checkLabel(ctx); err != nil {
		return nil, err
	}
	if err := v.checkObjects(ctx); err != nil {
		return nil, err
	}
	v.conclude()
	return v.Report, nil
}

// find records a finding, unless the object has one.
func (v *verifier) find(key string, kind Problem, format string, args ...any) {
	if !v.found[key] {
		v.found[key] = true
		v.Findings = append(v.Findings, Finding{Object: key, Problem: kind, Detail: fmt.Sprintf(format, args...)})
	}
}

// classify turns the failure to read an object into a finding, and returns any other error.
func (v *verifier) classify(key string, err error) error {
	var damage *store.Damage
	switch {
	case errors.Is(err, store.ErrNotFound):
		v.find(key, Missing, "the archive needs it")
	case !errors.As(err, &damage):
		return err
	case errors.Is(err, store.ErrMisplaced):
		v.find(key, Reordered, "%v", damage.Cause)
	case errors.Is(err, ErrForged):
		v.find(key, Forged, "%v", damage.Cause)
	default:
		v.find(key, Altered, "%v", damage.Cause)
	}
	return nil
}

func (v *verifier) checkLabel(ctx context.Context) error {
	label, err := store.Read(ctx, v.archive, store.LabelKey)
	if err == nil && bytes.Equal(label, store.Label()) {
		return nil
	}
	// With nothing else there, the address is more likely wrong than the archive gone.
	if err := store.CheckArchive(ctx, v.archive); err != nil && !errors.Is(err, store.ErrDamaged) &&
		(!errors.Is(err, store.ErrNotFound) || v.Manifests == 0 && v.Outside == nil) {
		return err
	}
	if err == nil {
		err = store.Damaged(store.LabelKey, errors.New("it is not the label of an archive"))
	}
	return v.classify(store.LabelKey, err)
}

type link struct {
	manifest             *Manifest
	seal                 *Seal
	manifestErr, sealErr error
	number               int64
}

// maxHole is how many manifests in a row may be missing before the walk stops: one stray key must not cost a billion requests.
const maxHole = 1000

func (v *verifier) checkChain(ctx context.Context) (err error) {
	if v.Sealed, err = store.Seals.Newest(ctx, v.archive, 0); err != nil {
		return err
	}
	if v.Manifests, err = store.Manifests.Newest(ctx, v.archive, 0); err != nil {
		return err
	}
	v.identify(ctx)
	sealed := v.Sealed
	hole := []int64(nil)
	read := func(ctx context.Context, number int64) (link, error) {
		l := link{number: number}
		l.manifest, l.manifestErr = Read(ctx, v.archive, number)
		if number <= sealed {
			l.seal, l.sealErr = ReadSeal(ctx, v.archive, number)
		}
		return l, nil
	}
	for l := range store.Ahead(ctx, 1, max(v.Manifests, sealed), readAhead, read) {
		if errors.Is(l.manifestErr, store.ErrNotFound) && l.seal == nil {
			if hole = append(hole, l.number); len(hole) == maxHole {
				v.find(
					store.Manifests.Key(hole[0]),
					Missing,
					"so are the next %d, and nothing behind them was checked",
					maxHole-1,
				)
				v.Manifests = hole[0] - 1
				v.Sealed = min(sealed, hole[0]-1)
				return nil
			}
		} else {
			hole = nil
		}
		if err := v.checkLink(l); err != nil {
			return err
		}
	}
	return nil
}

// identify takes the archive's id from the majority of a few witnesses, so that one foreign object does not make the others look foreign.
func (v *verifier) identify(ctx context.Context) {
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

func (v *verifier) checkLink(l link) error {
	manifestKey := store.Manifests.Key(l.number)
	sealKey := store.Seals.Key(l.number)
	if err := errors.Join(v.classify(manifestKey, l.manifestErr), v.classify(sealKey, l.sealErr)); err != nil {
		return err
	}
	m := l.manifest
	seal := l.seal
	if seal != nil && v.Archive != "" && seal.Archive != v.Archive {
		v.find(sealKey, Foreign, "it belongs to archive %q", seal.Archive)
		seal = nil
	}
	if seal != nil {
		v.checkSeal(seal)
	}
	switch {
	case m == nil:
	case v.Archive != "" && m.Archive != v.Archive:
		v.find(manifestKey, Foreign, "it belongs to archive %q", m.Archive)
		m = nil
	case seal != nil && seal.ManifestSHA256 != m.SHA256:
		v.find(manifestKey, Altered, "it is not the manifest that %s vouches for", sealKey)
		m = nil
	case v.manifest != nil && m.Previous != v.manifest.SHA256:
		v.find(store.Manifests.Key(l.number-1), Altered, "it is not the manifest that %s follows", manifestKey)
		v.catalog = nil
	case v.catalog != nil:
		if err := v.keepsTheRules(m, seal != nil); err != nil {
			v.find(manifestKey, Altered, "%v", err)
			m = nil
		}
	}
	v.manifest = m
	v.seal = seal
	if m == nil {
		v.unreadable[l.number] = true
		v.head = Batch{Number: -1}
		v.catalog = nil
		return nil
	}
	for _, batch := range m.Batches {
		if err := batch.Follows(v.head); err != nil && v.head.Number >= 0 {
			v.find(manifestKey, Altered, "%v", err)
		}
		v.head = batch
	}
	v.expect(m, seal != nil)
	v.cover(m)
	return nil
}

// keepsTheRules matters most for a manifest with no seal, which anyone who writes the archive can add, and which readers follow.
func (v *verifier) keepsTheRules(m *Manifest, sealed bool) error {
	if !sealed {
		if err := v.catalog.CheckCheckpoint(m); err != nil {
			return err
		}
	}
	return v.catalog.Apply(m)
}

func (v *verifier) checkSeal(seal *Seal) {
	key := store.Seals.Key(seal.Manifest)
	signer := seal.Key.Fingerprint()
	if v.seal != nil && seal.Previous != v.seal.SHA256() {
		v.find(store.Seals.Key(seal.Manifest-1), Forged, "it is not the seal that %s follows", key)
	}
	if v.Outside != nil && v.Outside.Manifest == seal.Manifest && v.Outside.SHA256() != seal.SHA256() {
		v.find(key, Forged, "it differs from the outside seal")
	}
	// A pinned key's seal vouches for every seal before it, so keys that were rotated out need no pin.
	v.untrusted = append(v.untrusted, seal.Manifest)
	if slices.Contains(v.TrustedKeys, signer) {
		v.untrusted = nil
	}
	if n := len(v.Keys); n == 0 || v.Keys[n-1].Fingerprint != signer {
		v.Keys = append(
			v.Keys,
			KeyUse{
				Fingerprint:   signer,
				Pinned:        slices.Contains(v.TrustedKeys, signer),
				FirstManifest: seal.Manifest,
				FirstTime:     seal.Time,
			},
		)
	}
	v.Keys[len(v.Keys)-1].LastManifest = seal.Manifest
}

// conclude adds what follows from the whole.
func (v *verifier) conclude() {
	unproved := func(when bool, format string, args ...any) {
		if when {
			v.Unproved = append(v.Unproved, fmt.Sprintf(format, args...))
		}
	}
	for i := 0; i < len(v.untrusted) && len(v.TrustedKeys) > 0; i++ {
		v.find(
			store.Seals.Key(v.untrusted[i]),
			Forged,
			"its key is not one of the pinned public keys, and none of those has signed after it",
		)
	}
	if o := v.Outside; o != nil {
		switch key := store.Seals.Key(o.Manifest); {
		case v.Archive != "" && o.Archive != v.Archive:
			v.find(key, Foreign, "the outside seal is of archive %q, and this is archive %q", o.Archive, v.Archive)
		case o.Manifest > v.Sealed:
			v.find(
				key,
				Missing,
				"the outside seal shows that the archive's tail was removed: its seals end at %d",
				v.Sealed,
			)
			if o.Manifest > v.Manifests {
				v.find(
					store.Manifests.Key(o.Manifest),
					Missing,
					"the outside seal vouches for it, but the manifests end at %d",
					v.Manifests,
				)
			}
		}
		unproved(o.Manifest < v.Sealed, "that no seal later than the outside one (%d) was removed", o.Manifest)
	}
	unproved(
		len(v.TrustedKeys) == 0,
		"who signed the seals: with no --public-key, whoever can write the archive could have replaced all of it",
	)
	unproved(v.Outside == nil, "that the newest seals were not removed: give a seal kept elsewhere with --outside-seal")
	unproved(v.ManifestsOnly, "that batches and history are intact: --manifests-only does not read them")
	unproved(
		!v.ManifestsOnly && (!v.From.IsZero() || !v.To.IsZero()),
		"that batches and history outside the period are intact",
	)
	unproved(
		v.Manifests > v.Sealed,
		"manifests %d to %d, which are not sealed yet: run `waltrail audit`",
		v.Sealed+1,
		v.Manifests,
	)
	unproved(
		v.PendingBatches > 0,
		"the newest %d batches, which are not compacted and so not sealed yet: run `waltrail compact`, then `waltrail audit`",
		v.PendingBatches,
	)
	v.listTables()
	v.OK = len(v.Findings) == 0
}

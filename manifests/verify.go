package manifests

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/waltrail/waltrail/internal/store"
)

// Verification has two passes. The first, in verify_chain.go, reads the manifests and seals in order, checks the hashes
// that chain them, and notes each batch and history file that they list. The second, in verify_objects.go, compares the
// store with that inventory. Damage is recorded as a finding, and does not stop either pass. Each tries to blame only
// the object that was changed, and not its neighbours.

// VerifyOptions say what Verify trusts and how much it reads.
type VerifyOptions struct {
	// TrustedKeys holds the fingerprints of the public keys that the user trusts. With none, no archive passes.
	TrustedKeys []string
	// LocalKey means that TrustedKeys is only this machine's signing key, so a seal by another need not be a forgery.
	LocalKey bool
	// Outside is a seal that was kept elsewhere, or nil. It shows whether the newest seals have been removed.
	Outside *Seal
	// ManifestsOnly reads no batches or history.
	ManifestsOnly bool
	// From and To, if not zero, limit the report and the data that is read. The chain is always checked whole.
	From, To time.Time
}

// verifier is the state of one call of Verify.
type verifier struct {
	VerifyOptions
	*Report
	archive store.Store
	// reported holds the keys of the objects that have a finding.
	reported map[string]bool

	chain
	inventory
	coverage
}

// Verify checks every hash, link and seal of an archive, and writes nothing. Damage is listed in the report.
// An error means that the archive could not be read.
func Verify(ctx context.Context, archive store.Store, options VerifyOptions) (*Report, error) {
	v := &verifier{
		VerifyOptions: options,
		Report: &Report{
			Location: archive.Location(""),
			Time:     time.Now().UTC(),
			Since:    options.From.UTC(),
			Until:    options.To.UTC(),
		},
		archive:   archive,
		reported:  map[string]bool{},
		chain:     newChain(),
		inventory: newInventory(),
		coverage:  newCoverage(),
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
	v.checkSigners()
	v.checkOutsideSeal()

	v.listUnproved()
	v.listTables()
	v.OK = len(v.Findings) == 0
	return v.Report, nil
}

// addFinding records what is wrong with an object. Only an object's first finding is kept.
func (v *verifier) addFinding(key string, kind Problem, format string, args ...any) {
	if v.reported[key] {
		return
	}
	v.reported[key] = true
	v.Findings = append(v.Findings, Finding{Object: key, Problem: kind, Detail: fmt.Sprintf(format, args...)})
}

// recordDamage turns an error that says that an object is missing or damaged into a finding, and returns nil.
// It returns any other error as it is.
func (v *verifier) recordDamage(key string, err error) error {
	if errors.Is(err, store.ErrNotFound) {
		v.addFinding(key, Missing, "the archive needs it")
		return nil
	}
	damage, isDamage := errors.AsType[*store.Damage](err)
	if !isDamage {
		return err
	}
	switch {
	case errors.Is(err, store.ErrMisplaced):
		v.addFinding(key, Reordered, "%v", damage.Cause)
	case errors.Is(err, ErrForged):
		v.addFinding(key, Forged, "%v", damage.Cause)
	default:
		v.addFinding(key, Altered, "%v", damage.Cause)
	}
	return nil
}

// checkLabel checks the object that marks the archive as one.
func (v *verifier) checkLabel(ctx context.Context) error {
	label, readErr := store.Read(ctx, v.archive, store.LabelKey)
	if readErr == nil && store.IsLabel(label) {
		return nil
	}

	err := store.CheckArchive(ctx, v.archive)
	switch {
	case errors.Is(err, store.ErrDamaged):
		// This becomes a finding below.
	case errors.Is(err, store.ErrNotFound):
		// With no other sign of an archive, the address is more likely wrong than the archive gone.
		if v.Manifests == 0 && v.Outside == nil {
			return err
		}
	case err != nil:
		return err
	}

	if readErr != nil {
		return v.recordDamage(store.LabelKey, readErr)
	}
	v.addFinding(store.LabelKey, Altered, "it is not the label of an archive")
	return nil
}

// checkOutsideSeal reports it if the archive is not the outside seal's, or does not reach as far.
func (v *verifier) checkOutsideSeal() {
	outside := v.Outside
	if outside == nil {
		return
	}
	sealKey := store.Seals.Key(outside.Manifest)
	if v.isForeign(outside.Archive) {
		const detail = "the outside seal is of archive %q, and this is archive %q"
		v.addFinding(sealKey, Foreign, detail, outside.Archive, v.Archive)
		return
	}
	if outside.Manifest <= v.Sealed {
		return // checkSeal has compared it with the archive's own
	}

	const detail = "the outside seal shows that the archive's tail was removed: its seals end at %d"
	v.addFinding(sealKey, Missing, detail, v.Sealed)
	if outside.Manifest > v.Manifests {
		const detail = "the outside seal vouches for it, but the manifests end at %d"
		v.addFinding(store.Manifests.Key(outside.Manifest), Missing, detail, v.Manifests)
	}
}

// listUnproved lists what a report with no findings still leaves open.
func (v *verifier) listUnproved() {
	add := func(format string, args ...any) { v.Unproved = append(v.Unproved, fmt.Sprintf(format, args...)) }
	if v.Outside != nil && v.Outside.Manifest < v.Sealed {
		add("that no seal later than the outside one (%d) was removed", v.Outside.Manifest)
	}
	if v.Outside == nil {
		add("that the newest seals were not removed: give a seal kept elsewhere with --outside-seal")
	}
	if v.ManifestsOnly {
		add("that batches and history are intact: --manifests-only does not read them")
	} else if !v.From.IsZero() || !v.To.IsZero() {
		add("that batches and history outside the period are intact")
	}
	if v.Manifests > v.Sealed {
		add("manifests %d to %d, which are not sealed yet: run `waltrail audit`", v.Sealed+1, v.Manifests)
	}
	if v.PendingBatches > 0 {
		const fix = "run `waltrail compact`, then `waltrail audit`"
		add("the newest %d batches, which are not compacted and so not sealed yet: %s", v.PendingBatches, fix)
	}
}

package manifests

import (
	"testing"
	"time"

	"github.com/waltrail/waltrail/internal/store"
)

func TestOnlyATrustedKeysSealPasses(t *testing.T) {
	a := newTestArchive(t)
	own := []string{a.signer.public.Fingerprint()}
	another := []string{newTestSigner(t).public.Fingerprint()}
	untrusted := findings{store.Seals.Folder: Untrusted}

	requireFindings(t, findings{}, a.verify(VerifyOptions{TrustedKeys: own, LocalKey: true}))
	requireFindings(t, untrusted, a.verify(VerifyOptions{}))
	requireFindings(t, untrusted, a.verify(VerifyOptions{TrustedKeys: another, LocalKey: true}))

	a.remove(a.Keys(store.Seals.Folder)...)
	requireFindings(t, findings{store.Seals.Folder: Unsealed}, a.verify(VerifyOptions{TrustedKeys: own}))
}

func TestAManifestMayNotWaitLongForItsSeal(t *testing.T) {
	overdue := findings{store.Seals.Key(4): Unsealed}
	for age, want := range map[time.Duration]findings{
		MaxUnsealed / 2:  {},
		2 * MaxUnsealed:  overdue,
		-2 * MaxUnsealed: overdue,
	} {
		a := newTestArchive(t)
		a.compact(func(m *Manifest) { m.Created = time.Now() })
		waiting := a.compact(func(m *Manifest) { m.Created = time.Now().Add(-age) })
		requireFindings(t, want, a.verify(a.fullTrust()))
		a.remove(store.Manifests.Key(waiting.Number))
		requireFindings(t, findings{}, a.verify(a.fullTrust()))
	}
}

package manifests

import (
	"time"

	"github.com/waltrail/waltrail/internal/store"
)

// MaxUnsealed is how long a manifest may wait for its seal. Until it has one, whoever can write the archive can forge
// it, so a longer wait is a failure.
const MaxUnsealed = time.Hour

// checkSigners reports it unless a trusted key vouches for every seal, and there is at least one.
func (v *verifier) checkSigners() {
	switch {
	case v.Sealed == 0:
		v.addFinding(store.Seals.Folder, Unsealed, "the archive has no seal, so no key vouches for any of it")
	case len(v.untrusted) == 0:
	case len(v.TrustedKeys) == 0:
		const detail = "no key is pinned and this machine has no signing key, so anyone could have made the seals"
		v.addFinding(store.Seals.Folder, Untrusted, detail)
	case v.LocalKey:
		const detail = "no key is pinned, and the local signing key did not make seals %d to %d"
		v.addFinding(store.Seals.Folder, Untrusted, detail, v.untrusted[0], v.untrusted[len(v.untrusted)-1])
	default:
		for _, number := range v.untrusted {
			const detail = "its key is not one of the pinned public keys, and none of those has signed after it"
			v.addFinding(store.Seals.Key(number), Forged, detail)
		}
	}
}

// checkWait reports the first manifest that has waited too long for its seal. A date in the future does not buy time.
func (v *verifier) checkWait(m *Manifest) {
	if v.Sealed == 0 || m.Number <= v.Sealed || v.Time.Sub(m.Created).Abs() <= MaxUnsealed {
		return
	}
	const detail = "the seals end at manifest %d, though manifest %d is dated %s"
	v.addFinding(store.Seals.Key(v.Sealed+1), Unsealed, detail, v.Sealed, m.Number, m.Created.Format(time.RFC3339))
}

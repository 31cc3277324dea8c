package manifests

import (
	"maps"

	"github.com/waltrail/waltrail/internal/store"
)

// noteLosses adds a manifest's losses to the report, and stops expecting their batches. Anyone who can write the
// archive can add a manifest, so a loss stays a finding until its manifest is sealed.
func (v *verifier) noteLosses(m *Manifest, sealed bool) {
	for _, loss := range m.Losses {
		if loss.IsUncompacted() {
			v.head = loss.End
		}
		v.Losses = append(v.Losses, loss)
		if !sealed {
			const detail = "manifest %d accepts the loss of %s, but is not sealed yet: run `waltrail audit`"
			v.addFinding(store.Batches.Key(loss.FirstBatch), Missing, detail, m.Number, loss.Batches())
		}
	}
	if len(m.Losses) > 0 {
		maps.DeleteFunc(v.expected, func(key string, _ expectation) bool { return v.isAcceptedLoss(key) })
	}
}

// isAcceptedLoss reports whether a key is that of a lost batch. What is left of one stays in the store as evidence.
func (v *verifier) isAcceptedLoss(key string) bool {
	number, isBatch := store.Batches.Number(key)
	return isBatch && v.Losses.Cover(number)
}

package compact

import (
	"context"

	"github.com/waltrail/waltrail/internal/request/legalhold"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/succession"
)

// advanceRetention records in m each retention cut-off that can move forward, except those under a legal hold.
// Later steps rewrite the files that hold the expired changes.
func (c *Compactor) advanceRetention(ctx context.Context, m *manifests.Manifest) error {
	allowed := state.AllowedCutoffs(c.catalog, m.Created)
	if len(allowed) == 0 {
		return nil
	}
	legalHolds, err := legalhold.List(ctx, c.archive)
	if err != nil {
		return err
	}

	lines := succession.Read(c.catalog)
	m.RetentionCutoffs = manifests.RetentionCutoffs{}
	for table, parts := range allowed {
		for part, cutoff := range parts {
			if legalHolds.Covering(lines.Kin(table, part)...) != "" {
				continue
			}
			cutoff.Manifest = m.Number
			m.RetentionCutoffs.Set(table, part, cutoff)
		}
	}
	return nil
}

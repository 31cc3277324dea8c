package changefeed

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
)

// unannouncedAt returns the parts that have no schema marker up to a seq, if a loss lies before that. Their first
// marker may be lost, and their changes must wait for a copy like those of any new table.
func (f *Feed) unannouncedAt(seq int64) (ids []int64) {
	view := f.history.Current()
	leftGapBefore := func(loss manifests.Loss) bool { return loss.Effect == manifests.LeavesGap && loss.LastSeq <= seq }
	if view == nil || !slices.ContainsFunc(view.Losses, leftGapBefore) {
		return nil
	}

	announces := func(marker manifests.MarkerRecord) bool { return marker.Is(change.Schema) && marker.Seq <= seq }
	for _, schema := range view.TableSchemas {
		if !slices.ContainsFunc(f.history.Markers(schema.ID), announces) {
			ids = append(ids, schema.ID)
		}
	}
	return ids
}

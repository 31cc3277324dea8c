package state

import (
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
)

// AllowedCutoffs returns the retention cut-offs that are allowed at a time, where they are ahead of the catalog's.
// Their Manifest is not set.
//
// A part's cut-off is its newest base that was complete a whole retention period ago, so every moment since then can
// still be restored. For a part that had left its table by then, it is the marker with which it left.
func AllowedCutoffs(catalog *manifests.Catalog, now time.Time) manifests.RetentionCutoffs {
	retentions := retentionsByTable(catalog)
	cutoffs := manifests.RetentionCutoffs{}

	// Tables with the same retention period share one pass over the markers.
	for _, retention := range slices.Compact(slices.Sorted(maps.Values(retentions))) {
		if retention <= 0 {
			continue
		}
		propose := func(part *Part, fromSeq, copyID int64, marker manifests.MarkerRecord) {
			table := part.RootTable().ID
			expiresMore := fromSeq > part.firstMarkerSeq+1 && fromSeq > catalog.RetentionCutoffs[table][part.ID].FromSeq
			if retentions[table] != retention || !expiresMore {
				return
			}
			cutoffs.Set(table, part.ID, manifests.RetentionCutoff{
				SinceSeq: part.firstMarkerSeq,
				FromSeq:  fromSeq,
				CopyID:   copyID,
				Time:     marker.Time,
				LSN:      marker.LSN,
			})
		}

		oldMarkers := markersUpTo(catalog, now.Add(-time.Duration(retention)*time.Millisecond))
		p := readMarkers(catalog, oldMarkers, Cut{Seq: catalog.Head.CompleteSeq})
		for _, part := range p.parts {
			if part.gone || part.Stale != "" {
				continue
			}
			oldestCopy := part.Base.CopyID
			if oldestCopy == 0 {
				oldestCopy = part.Base.FromSeq
			}
			propose(part, part.Base.FromSeq, oldestCopy, part.baseMarker)
		}
		for _, d := range p.departed {
			propose(d.part, d.marker.Seq, d.marker.Seq, d.marker)
		}
	}
	return cutoffs
}

// retentionsByTable returns each table's retention period in milliseconds. It goes by the newest table schema, which
// the streamer wrote, so that a compactor cannot choose the period.
func retentionsByTable(catalog *manifests.Catalog) map[int64]int64 {
	retentions := map[int64]int64{}
	for _, e := range catalog.Markers {
		if !e.Is(change.Schema) {
			continue
		}
		schema := catalog.TableSchemas.TableSchema(e.SchemaID)
		partitionLeaves := schema.Root != nil && e.Gone != ""
		if !partitionLeaves {
			retentions[schema.RootTable().ID] = schema.RetentionMillis
		}
	}
	return retentions
}

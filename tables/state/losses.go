package state

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
)

// afterLosses notes what rules, retention and erasures mean for the part, and returns it.
func (p *Part) afterLosses(catalog *manifests.Catalog, cut Cut) *Part {
	table := p.Shown().ID
	// With the changes before the horizon gone, an earlier moment can come out as a later seq.
	if h, found := catalog.Horizons[table][p.ID]; found &&
		(p.Base.FromSeq < h.FromSeq || cut.Compare(h.Time, h.LSN) < 0) {
		p.Stale = "its changes before " + h.Time.Format(time.RFC3339Nano) + " have expired"
	}
	for _, e := range catalog.Erasures {
		if e.Covers(table) && e.Removed == 0 {
			p.Stale = "an erasure is under way"
		}
		p.thinned = p.thinned || e.Tables[table].Live > 0 && p.Base.FromSeq <= e.Seq
	}
	p.Stale = cmp.Or(p.Incomplete, p.Stale)
	return p
}

// Horizons returns those that the tables' retentions allow at a time, where they are ahead of the catalog's. Their Manifest is not set.
// A horizon is the newest base that was complete a whole retention ago, so every moment since then can be restored.
func Horizons(catalog *manifests.Catalog, now time.Time) manifests.Horizons {
	// The retention is the newest description's, which the streamer wrote and no compactor can choose.
	retentions := map[int64]int64{}
	for _, e := range catalog.Events {
		if d := catalog.Descriptions.Describe(e.SchemaID); e.Is(change.Schema) && (d.Root == nil || e.Gone == "") {
			retentions[d.Shown().ID] = d.RetentionMillis
		}
	}
	horizons := manifests.Horizons{}
	for _, retention := range slices.Compact(slices.Sorted(maps.Values(retentions))) {
		if retention <= 0 {
			continue
		}
		old := catalog.Events
		limit := now.Add(-time.Duration(retention) * time.Millisecond)
		if i := slices.IndexFunc(
			old,
			func(e manifests.Event) bool { return e.Time.After(limit) || e.Seq > catalog.Head.CompleteSeq },
		); i >= 0 {
			old = old[:i]
		}
		propose := func(part *Part, fromSeq, copyID int64, marker manifests.Event) {
			table := part.Shown().ID
			if retentions[table] == retention &&
				fromSeq > max(part.sinceSeq+1, catalog.Horizons[table][part.ID].FromSeq) {
				horizons.Set(
					table,
					part.ID,
					manifests.Horizon{
						SinceSeq: part.sinceSeq,
						FromSeq:  fromSeq,
						CopyID:   copyID,
						Time:     marker.Time,
						LSN:      marker.LSN,
					},
				)
			}
		}
		p := plan(catalog, old, Cut{Seq: catalog.Head.CompleteSeq})
		for _, part := range p.parts {
			if base := part.Base; !part.gone && part.Stale == "" {
				propose(part, base.FromSeq, cmp.Or(base.CopyID, base.FromSeq), part.whole)
			}
		}
		for _, d := range p.departed {
			propose(d.Part, d.marker.Seq, d.marker.Seq, d.marker)
		}
	}
	return horizons
}

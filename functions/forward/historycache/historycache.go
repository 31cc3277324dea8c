// Package historycache opens an archive's history on first use, and keeps it open for one forwarder. Most changes are
// forwarded straight from batches, and opening history is costly, since it compacts the remaining batches on disk.
// The packages changefeed and routing share one Cache.
package historycache

import (
	"context"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowstore"
	"github.com/waltrail/waltrail/tables/state"
)

// Cache holds a view of history, and what is derived from it. It is not safe for concurrent use.
// Its other methods answer for the view that View returned last.
type Cache struct {
	archive store.Store

	view       *history.View
	removeView func()
	// markers holds the view's markers by the id of their table or partition, and indexed counts them.
	markers map[int64][]manifests.MarkerRecord
	indexed int
	rows    *rowstore.Store
}

// noTable is the id under which the markers that belong to no table are indexed.
const noTable = 0

// New returns an empty cache, which the caller closes.
func New(archive store.Store) *Cache {
	return &Cache{archive: archive}
}

// Close frees the temporary files. The cache can be used again.
func (c *Cache) Close() {
	if c.rows != nil {
		c.rows.Close()
	}
	if c.view != nil {
		c.removeView()
	}
	*c = Cache{archive: c.archive}
}

// View returns a view that includes the change with a seq, or else reaches the archive's end.
func (c *Cache) View(ctx context.Context, seq int64) (*history.View, error) {
	if c.view != nil && c.view.Head.LastSeq >= seq {
		return c.view, nil
	}
	view, err := c.ViewUpToLoss(ctx)
	if err != nil {
		return nil, err
	}
	if view.Lost != nil && view.Head.LastSeq < seq {
		return nil, view.Lost
	}
	return view, nil
}

// ViewUpToLoss returns a view that reaches the archive's end, or else the first lost batch.
func (c *Cache) ViewUpToLoss(ctx context.Context) (*history.View, error) {
	if !c.advance(ctx) {
		c.Close()
		view, remove, err := history.OpenUpToLoss(ctx, c.archive)
		if err != nil {
			return nil, err
		}
		c.view = view
		c.removeView = remove
		c.markers = map[int64][]manifests.MarkerRecord{}
	}
	c.indexNewMarkers()
	return c.view, nil
}

// advance reports whether there is an open view, and it could be brought up to the archive's end.
func (c *Cache) advance(ctx context.Context) bool {
	if c.view == nil || c.view.Lost != nil {
		return false
	}
	current, err := c.view.Advance(ctx)
	return current && err == nil
}

func (c *Cache) indexNewMarkers() {
	for _, marker := range c.view.Markers[c.indexed:] {
		id := int64(noTable)
		if table := c.view.TableSchemas.TableSchema(marker.SchemaID); table != nil {
			id = table.ID
		}
		c.markers[id] = append(c.markers[id], marker)
	}
	c.indexed = len(c.view.Markers)
}

// Current returns the open view. The next call of View may replace it.
func (c *Cache) Current() *history.View { return c.view }

// Markers returns the markers of a table or partition, in order.
func (c *Cache) Markers(partID int64) []manifests.MarkerRecord { return c.markers[partID] }

// Gaps returns the markers that concern all tables, in order. They include handovers.
func (c *Cache) Gaps() []manifests.MarkerRecord { return c.markers[noTable] }

// PartIDs returns the ids of all tables and partitions that the archive has ever had, in rising order.
func (c *Cache) PartIDs() []int64 {
	ids := slices.Sorted(maps.Keys(c.markers))
	return slices.DeleteFunc(ids, func(id int64) bool { return id == noTable })
}

// RowStore returns the place on disk in which tables' rows are worked out. It tolerates changes that do not fit the
// rows before them, since a sink has applied those as best it could.
func (c *Cache) RowStore() (*rowstore.Store, error) {
	if c.rows != nil {
		return c.rows, nil
	}
	rows, err := rowstore.Open(c.view)
	if err != nil {
		return nil, err
	}
	rows.OnMisfit = func(*state.Part) {}
	rows.AcceptsUnknown = true
	c.rows = rows
	return rows, nil
}

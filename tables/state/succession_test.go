package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

func TestAPredecessorExpiresByItsSuccessorsRetention(t *testing.T) {
	t.Parallel()
	for _, retention := range []int64{0, 1000} {
		catalog := manifests.NewCatalog()
		mark := func(id int64, name string, retention int64, marker change.Marker) {
			schema := batchtest.Table(id, name)
			schema.SchemaID = int64(len(catalog.Markers) + 1)
			schema.RetentionMillis = retention
			catalog.TableSchemas[schema.SchemaID] = &parquet.Binding{Table: &schema}
			catalog.Tables[id] = &manifests.Table{ID: id, Gone: marker.Gone}
			catalog.Head.CompleteSeq = 10 * schema.SchemaID
			record := manifests.MarkerRecord{Seq: 10 * schema.SchemaID, Op: "s", SchemaID: schema.SchemaID, Marker: marker}
			catalog.Markers = append(catalog.Markers, record)
		}
		mark(1, "orders", 1000, change.Marker{Empty: true})
		mark(2, "orders_new", 0, change.Marker{Empty: true})
		mark(1, "orders_old", 1000-retention, change.Marker{})
		mark(2, "orders", retention, change.Marker{})
		mark(1, "orders_old", 1000-retention, change.Marker{Gone: change.Dropped})

		_, expires := AllowedCutoffs(catalog, time.Now())[1][1]
		require.Equal(t, retention != 0, expires)
	}
}

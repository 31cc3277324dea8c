// Package viewtest opens the history of a test's archive, for the tests of the commands that tell transactions apart.
package viewtest

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/history"
)

// Open cuts the archive's pending changes into a batch, and returns a view that lasts until the test ends.
// batchtest gives every change an LSN of its own. In the view, the changes of one transaction share one, as they do
// in a real archive. A transaction is a run of changes with the same id and commit time.
func Open(t *testing.T, archive *batchtest.Archive) *history.View {
	t.Helper()
	number := archive.Cut()
	batch, err := parquet.ReadBatch(t.Context(), archive.Store, number)
	require.NoError(t, err)

	writer := parquet.NewBatchWriter()
	var txID, commitTime, lsn int64
	require.NoError(t, batch.Scan(func(c *change.Change) error {
		if c.TxID != 0 && c.TxID == txID && c.CommitTime == commitTime {
			c.LSN = lsn
		}
		txID = c.TxID
		commitTime = c.CommitTime
		lsn = c.LSN
		return writer.Append(c)
	}))
	var file bytes.Buffer
	require.NoError(t, writer.Finish(&file, batch.BatchFooter, map[string]json.RawMessage{}))

	// The newest batch can be replaced, since no other has its hash yet.
	key := store.Batches.Key(number)
	require.NoError(t, archive.Store.Delete(t.Context(), key))
	require.NoError(t, archive.Store.Create(t.Context(), key, bytes.NewReader(file.Bytes()), nil))

	view, remove, err := history.OpenComplete(t.Context(), archive.Store)
	require.NoError(t, err)
	t.Cleanup(remove)
	return view
}

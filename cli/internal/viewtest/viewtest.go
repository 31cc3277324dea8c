// Package viewtest opens the history of a test's archive, for the tests of the commands that read it.
package viewtest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/history"
)

// Open cuts the archive's pending changes into a batch, and returns a view that lasts until the test ends.
func Open(t *testing.T, archive *batchtest.Archive) *history.View {
	t.Helper()
	archive.Cut()
	view, remove, err := history.OpenComplete(t.Context(), archive.Store)
	require.NoError(t, err)
	t.Cleanup(remove)
	return view
}

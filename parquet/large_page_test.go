//go:build integration

package parquet

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func TestLargeValuesComeBackAmongSmallOnes(t *testing.T) {
	footer, binding := typedTable(change.Type{Kind: change.String}, change.Type{Kind: change.String})
	texts := []string{"small", strings.Repeat("large", largePage/4), "", strings.Repeat("\xff", largePage)}
	changes := inserts(binding.Table, len(texts)*len(texts), func(row, column int) string {
		return texts[[]int{row / len(texts), row % len(texts)}[column]]
	})
	for _, c := range changes {
		c.Op = change.Update
		c.Before = change.Row{c.After[1], {Presence: change.Null}}
	}

	batch, err := OpenBatch("key", writeBatch(t, NewBatchWriter(), changes...))
	require.NoError(t, err)
	requireChanges(t, changes, batch.Scan)
	require.True(t, batch.HasLargeValues())
	roundTrip(t, footer, binding, changes)
}

func TestTheWriterIsDoneWithALargeValueWhenAppendReturns(t *testing.T) {
	text := func(int, int) string { return strings.Repeat("x", largePage+1) }
	table := textTable(1, 1)
	reused := inserts(table, 1, text)[0]
	writer := NewBatchWriter()
	require.NoError(t, writer.Append(reused))
	clear(reused.After[0].Text)

	want := inserts(table, 2, text)
	var file bytes.Buffer
	require.NoError(t, writer.Append(want[1]))
	require.NoError(t, writer.Finish(&file, BatchFooter{FirstSeq: 1, LastSeq: 2}, nil))
	batch, err := OpenBatch("key", file.Bytes())
	require.NoError(t, err)
	requireChanges(t, want, batch.Scan)
	require.False(t, batch.HasLargeValues())
}

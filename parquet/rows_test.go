package parquet

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

// writeRowFile stores three rows in two row groups. The second row is deleted, and its total is spelt unusually.
func writeRowFile(t *testing.T, keepDeleted bool) (*RowFile, HistoryFooter, *Binding) {
	footer, binding := typedTable(change.Type{Kind: change.Int64}, decimal(5, 2))
	file := newScratch(t)
	writer, err := NewRowWriter(file, footer, RowSystemFields(keepDeleted), Bindings{1: binding})
	require.NoError(t, err)
	add := func(id, total string, deletedAt int64) {
		row := change.Row{change.Text([]byte(id)), change.Text([]byte(total))}
		require.NoError(t, writer.Append(binding.Table, row, deletedAt))
	}
	add("10", "1.50", 0)
	add("20", "NaN", 77)
	require.NoError(t, writer.endGroup(writer.output))
	add("-5", "0.01", 0)
	require.NoError(t, writer.Close())

	opened, err := OpenRowFile("key", file)
	require.NoError(t, err)
	return opened, footer, binding
}

func TestRowFilesGiveBackTheWantedFields(t *testing.T) {
	cases := []struct {
		keepDeleted bool
		fromField   int32
		want        []string
	}{
		{keepDeleted: true, want: []string{"0: 10 1.50 0", "1: 20 NaN 77", "2: -5 0.01 0"}},
		{keepDeleted: false, want: []string{"0: 10 1.50 0", "1: 20 NaN 0", "2: -5 0.01 0"}},
		{fromField: FirstFieldID + 2, want: []string{"0:  1.50 0", "1:  NaN 0", "2:  0.01 0"}},
	}
	for _, c := range cases {
		file, _, binding := writeRowFile(t, c.keepDeleted)
		wanted := func(field int32) bool { return field >= c.fromField }
		var got []string
		for group := range file.Groups() {
			require.NoError(t, file.Scan(group, Bindings{1: binding}, wanted, func(r *StoredRow) error {
				spelt := fmt.Sprintf("%d: %s %s %d", r.Position, r.Values[0].Text, r.Values[1].Text, r.DeletedAt)
				got = append(got, spelt)
				return nil
			}))
		}
		require.Equal(t, c.want, got)
	}
}

func TestProbesRuleOutFilesAndRowGroups(t *testing.T) {
	file, footer, binding := writeRowFile(t, false)
	bounds := file.Bounds(footer.Fields)
	require.Len(t, bounds, 1, "decimals have no bounds")
	require.Equal(t, int64(-5), BoundInteger(bounds[FirstFieldID].Lower))
	require.Equal(t, int64(20), BoundInteger(bounds[FirstFieldID].Upper))

	// Each field but key says whether that part is ruled out.
	cases := []struct {
		key                           string
		file, firstGroup, secondGroup bool
	}{
		{key: "20", secondGroup: true},
		{key: "-5", firstGroup: true},
		{key: "15", firstGroup: true, secondGroup: true},
		{key: "21", file: true, firstGroup: true, secondGroup: true},
		{key: "no number"},
	}
	for _, c := range cases {
		probe := probeFor(binding, c.key)
		require.Equal(t, c.file, probe.RulesOut(bounds), c.key)
		require.Equal(t, c.firstGroup, file.RulesOut(0, probe), c.key)
		require.Equal(t, c.secondGroup, file.RulesOut(1, probe), c.key)
	}
}

func TestPositionDeletesComeBack(t *testing.T) {
	want := []int64{0, 7, 1 << 40}
	file, err := EncodeDeletes("s3://bucket/data.parquet", want)
	require.NoError(t, err)
	got, err := DecodeDeletes("key", file)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

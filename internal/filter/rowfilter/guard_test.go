package rowfilter

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
)

// rowOf reads values that are separated by spaces, with ? for one that is absent.
func rowOf(text string) change.Row {
	row := change.Row{}
	for _, value := range strings.Fields(text) {
		switch value {
		case "?":
			row = append(row, change.Value{})
		case "NULL":
			row = append(row, change.Value{Presence: change.Null})
		default:
			row = append(row, change.Text([]byte(value)))
		}
	}
	return row
}

// tenantSeven returns a table of tenant and name, which takes tenant 7 and redacts the name.
func tenantSeven() *change.Table {
	table := &change.Table{Columns: []change.Column{{Name: "tenant"}, {Name: "name", Mask: change.Redact}}}
	table.Filter = Filter{"tenant": {"7"}}
	return table
}

func TestGuardArchivesChanges(t *testing.T) {
	guard := NewGuard(tenantSeven(), new(mask.Keyring))
	for _, test := range []struct {
		op                              change.Op
		before, after                   string
		wantOp                          change.Op
		wantBefore, wantAfter, crossing string
	}{
		{change.Insert, "", "7 ann", change.Insert, "", "7 [redacted]", ""},
		{change.Delete, "7 ann", "", change.Delete, "7 [redacted]", "", ""},
		{change.Update, "7 ann", "7 NULL", change.Update, "7 [redacted]", "7 NULL", ""},
		{change.Update, "", "7 ?", change.Update, "", "7 ?", ""},
		{change.Update, "7 ann", "8 bob", change.Delete, "7 [redacted]", "", "left"},
		{change.Update, "NULL ann", "7 bob", change.Insert, "", "7 [redacted]", "entered"},
		{change.Truncate, "", "", change.Truncate, "", "", ""},
	} {
		c := change.Change{Op: test.op, Before: rowOf(test.before), After: rowOf(test.after)}
		want := change.Change{Op: test.wantOp, Before: rowOf(test.wantBefore), After: rowOf(test.wantAfter)}
		if test.crossing != "" {
			want.Source = []change.Pair{{Key: change.FilterKey, Value: test.crossing}}
		}
		require.True(t, guard.FilterChange(&c), "%+v", test)
		require.Equal(t, want, c)
	}
}

func TestGuardRejectsChanges(t *testing.T) {
	guard := NewGuard(tenantSeven(), new(mask.Keyring))
	for _, c := range []change.Change{
		{Op: change.Insert, After: rowOf("8 ann")},
		{Op: change.Insert, After: rowOf("NULL ann")},
		{Op: change.Update, Before: rowOf("8 ann"), After: rowOf("9 ann")},
		{Op: change.Update, After: rowOf("8 ann")},
		{Op: change.Delete, Before: rowOf("8 ann")},
		{Op: change.Delete, Before: rowOf("? ann")},
	} {
		require.False(t, guard.FilterChange(&c), "%+v", c)
	}
	require.False(t, guard.FilterRow(rowOf("8 ann")))
}

func TestATableWithoutRulesNeedsNoGuard(t *testing.T) {
	guard := NewGuard(&change.Table{Columns: []change.Column{{Name: "id"}}}, nil)
	require.Nil(t, guard)
	require.True(t, guard.FilterRow(rowOf("1")))
	require.True(t, guard.FilterChange(&change.Change{Op: change.Insert, After: rowOf("1")}))
}

func TestBindArchivedSearchesMaskedColumns(t *testing.T) {
	keys, err := mask.NewKeyring("a hash key that is long enough", "")
	require.NoError(t, err)
	ref, err := keys.NewKeyRef(t.Context(), change.Hash)
	require.NoError(t, err)
	table := tenantSeven()
	table.Columns[0].Mask = change.Hash
	table.Columns[0].KeyID = ref.KeyID
	archived := rowOf("7 ann")
	keys.Masker().Row(table, archived)

	matcher, err := Filter{"tenant": {"7"}}.BindArchived(t.Context(), table, keys)
	require.NoError(t, err)
	require.True(t, matcher.Takes(archived))
	require.False(t, matcher.Takes(rowOf("7 ann")))

	_, err = Filter{"tenant": {"7"}}.BindArchived(t.Context(), table, new(mask.Keyring))
	require.ErrorContains(t, err, "there is no key")
	_, err = Filter{"name": {"ann"}}.BindArchived(t.Context(), table, keys)
	require.ErrorContains(t, err, "is redacted")
}

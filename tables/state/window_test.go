package state

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

// effectOf writes a window's net effect: "clear", "-key", "+row", "deleted row" and "misfit". After a row, "<key"
// names the removed row that has its missing values.
func effectOf(w *Window) []string {
	keyText := func(key Key) string {
		values, _ := change.ReadRow([]byte(key), nil)
		return lineOf(values)
	}
	rowText := func(added Addition) string {
		text := lineOf(w.reader.Read(added.Row))
		if added.FillFrom != "" {
			text += "<" + keyText(added.FillFrom)
		}
		return text
	}

	var effect []string
	if w.Clear {
		effect = append(effect, "clear")
	}
	for key, count := range w.Removed {
		for range count {
			effect = append(effect, "-"+keyText(key))
		}
	}
	for _, added := range w.InOrder {
		for range added.Count {
			effect = append(effect, "+"+rowText(*added))
		}
	}
	for _, deleted := range w.Deleted {
		effect = append(effect, "deleted "+rowText(deleted.Addition))
	}
	for range w.Misfits {
		effect = append(effect, "misfit")
	}
	return effect
}

func TestWindowsHoldTheNetEffect(t *testing.T) {
	a := newArchive()
	keyed := a.create(items())
	schema := items()
	schema.Apply = change.Multiset
	schema.Key = nil
	keyless := a.create(schema)
	schema = items()
	schema.Columns[1].Unsent = true
	generated := a.create(schema)
	repairDelete := remove(keyed, "1|?|?")
	repairDelete.CopyID = 7

	type changes = []change.Change
	for _, test := range []struct {
		name        string
		mode        Mode
		keepDeleted bool
		changes     changes
		want        []string
	}{
		{name: "an insert and a delete cancel", changes: changes{insert(keyed, "1|a|x"), remove(keyed, "1|?|?")}},
		{
			name:    "many updates are one",
			changes: changes{update(keyed, "", "1|a|x"), update(keyed, "", "1|b|?"), update(keyed, "", "1|c|?")},
			want:    []string{"-1", "+1|c|x"},
		},
		{
			name:    "a TOAST value comes from the first key",
			changes: changes{update(keyed, "1|?|?", "2|a|?"), update(keyed, "2|?|?", "3|?|?")},
			want:    []string{"-1", "+3|a|?<1"},
		},
		{
			name:    "an overwritten TOAST value is not needed",
			changes: changes{update(keyed, "", "1|a|?"), update(keyed, "", "1|?|y")},
			want:    []string{"-1", "+1|a|y"},
		},
		{
			name:    "a generated value is never carried over",
			changes: changes{insert(generated, "1|computed|x"), update(generated, "", "1|?|?")},
			want:    []string{"+1|?|x"},
		},
		{
			name:    "a truncate forgets what came before",
			changes: changes{remove(keyed, "1|?|?"), insert(keyed, "2|a|x"), batchtest.Truncate(keyed), insert(keyed, "3|b|y")},
			want:    []string{"clear", "+3|b|y"},
		},
		{
			name: "equal rows are counted",
			changes: changes{
				insert(keyless, "1|a|x"), insert(keyless, "1|a|x"), insert(keyless, "1|a|x"), remove(keyless, "1|a|x"),
				remove(keyless, "2|b|y"), remove(keyless, "2|b|y"),
			},
			want: []string{"+1|a|x", "+1|a|x", "-2|b|y", "-2|b|y"},
		},
		{
			name:    "a key twice is a misfit",
			changes: changes{insert(keyed, "1|a|x"), insert(keyed, "1|b|y")},
			want:    []string{"+1|b|y", "misfit"},
		},
		{
			name:    "so is a delete after a truncate",
			changes: changes{batchtest.Truncate(keyed), remove(keyed, "1|?|?")},
			want:    []string{"clear", "misfit"},
		},
		{name: "so is a row without its key", changes: changes{insert(keyed, "?|a|x")}, want: []string{"misfit"}},
		{
			name: "in an overlay a row replaces any with its key, once", mode: Overlay,
			changes: changes{insert(keyed, "1|a|x"), insert(keyed, "1|b|y")},
			want:    []string{"-1", "+1|b|y"},
		},
		{
			name: "a deleted row keeps its last values", keepDeleted: true,
			changes: changes{update(keyed, "1|?|?", "2|a|?"), remove(keyed, "2|?|?"), remove(keyed, "3|?|?")},
			want:    []string{"-1", "-3", "deleted 2|a|?<1", "deleted 3|?|?<3"},
		},
		{name: "unless a repair deleted it", keepDeleted: true, mode: Overlay, changes: changes{repairDelete}, want: []string{"-1"}},
		{
			name: "or it may not have been copied", keepDeleted: true, mode: Partial,
			changes: changes{remove(keyed, "1|?|?")},
			want:    []string{"-1"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := NewWindow(a.catalog.TableSchemas.TableSchema)
			w.Mode = test.mode
			w.KeepDeleted = test.keepDeleted
			for _, c := range test.changes {
				w.Apply(&c)
			}
			require.Equal(t, sorted(test.want), sorted(effectOf(w)))
		})
	}
}

func TestFolderClosesWindows(t *testing.T) {
	a := newArchive()
	table := a.create(items())
	schema := items()
	schema.Key = []int32{2}
	rekeyed := a.alter(schema, change.Marker{})
	part := &Part{Table: table, Base: Base{WholeSeq: 2}}

	type window struct {
		mode Mode
		rows int
	}
	var closed []window
	folder := Folder{
		Open: func(*Part) *Window { return NewWindow(a.catalog.TableSchemas.TableSchema) },
		Close: func(_ *Part, w *Window) error {
			closed = append(closed, window{mode: w.Mode, rows: len(w.Added)})
			return nil
		},
	}
	var seq int64
	fold := func(c change.Change) {
		seq++
		c.Seq = seq
		require.NoError(t, folder.Fold(part, &c))
	}

	fold(insert(table, "1|a|x"))
	fold(insert(table, "2|b|x"))
	require.Equal(t, []window{{mode: Partial, rows: 1}}, closed, "the mode has changed")

	fold(insert(table, "3|c|x"))
	fold(insert(rekeyed, "4|d|x"))
	require.Equal(t, []window{{mode: Exact, rows: 2}}, closed[1:], "the key has changed")

	// The next row fills the window up.
	folder.size = maxWindowBytes - 1
	fold(insert(rekeyed, "5|e|x"))
	fold(insert(rekeyed, "6|f|x"))
	require.NoError(t, folder.Flush())
	require.Equal(t, []window{{mode: Exact, rows: 2}, {mode: Exact, rows: 1}}, closed[2:])
}

func TestReaderMatchesColumnsByID(t *testing.T) {
	a := newArchive()
	old := a.create(items())
	schema := items()
	schema.Columns = []change.Column{{ID: 3, Name: "name"}, {ID: 1}, {ID: 4}, {ID: 5, Fill: new("default")}}
	table := a.alter(schema, change.Marker{})

	reader := NewReader(a.catalog.TableSchemas.TableSchema, table, table)
	stored := NewRow(old, row("1|dropped|x"))
	require.Equal(t, old.SchemaID, stored.SchemaID())
	require.Equal(t, "x|1|<null>|default", lineOf(reader.Read(stored)))
	require.Equal(t, "?|?|?|?", lineOf(reader.Project(table.SchemaID, nil)))
}

func TestDifferentRowsHaveDifferentKeys(t *testing.T) {
	table := items()
	table.Apply = change.Multiset
	keyer := NewKeyer(&table)
	long := strings.Repeat("x", hashedKeySize)

	seen := map[Key]string{}
	for _, line := range []string{"1|ab|c", "1|a|bc", "1||abc", "1|<null>|abc", "1|a|" + long, "1|a|" + long + "y"} {
		key, ok := keyer.Key(row(line))
		require.True(t, ok)
		require.Less(t, len(key), hashedKeySize)
		require.NotContains(t, seen, key, line)
		seen[key] = line
	}
}

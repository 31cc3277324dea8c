package mask

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

// visits returns a table schema with no key, whose second column is encrypted, after some edits.
func visits(edits ...func(*change.Table)) *change.Table {
	table := &change.Table{
		ID:      1,
		Apply:   change.Multiset,
		Columns: []change.Column{{ID: 1}, {ID: 2, Mask: change.Encrypt}, {ID: 3}},
	}
	for _, edit := range edits {
		edit(table)
	}
	SaltColumns(table)
	return table
}

func keyedBy(id int32) func(*change.Table) {
	return func(table *change.Table) {
		table.Apply = change.Keyed
		table.Key = []int32{id}
	}
}

func adding(column change.Column) func(*change.Table) {
	return func(table *change.Table) { table.Columns = append(table.Columns, column) }
}

func insertOnly(table *change.Table) { table.InsertOnly = true }

func rowOf(texts ...string) (row change.Row) {
	for _, text := range texts {
		row = append(row, change.Text([]byte(text)))
	}
	return row
}

func TestRowsThatShareAValueShareNoCiphertext(t *testing.T) {
	masker := (&Keyring{}).Masker()
	encrypted := func(table *change.Table, texts ...string) string {
		row := rowOf(texts...)
		masker.Row(table, row)
		plain, err := masker.Decrypt(row[1].Text)
		require.NoError(t, err)
		require.Equal(t, texts[1], string(plain))
		return string(row[1].Text)
	}

	keyed := visits(keyedBy(1))
	flu := encrypted(keyed, "1", "flu", "a")
	require.Equal(t, flu, encrypted(keyed, "1", "flu", "b"))
	require.NotEqual(t, flu, encrypted(keyed, "2", "flu", "a"))
	require.NotEqual(t, flu, encrypted(visits(keyedBy(1), func(t *change.Table) { t.ID = 2 }), "1", "flu", "a"))
	for _, other := range []string{"", "\x80\x00", strings.Repeat("x", 31)} {
		require.Len(t, encrypted(keyed, "1", other, "a"), len(flu))
	}

	require.NotEqual(t, encrypted(visits(), "1", "flu", "a"), encrypted(visits(), "1", "flu", "b"))
	require.NotEqual(t, encrypted(visits(insertOnly), "1", "flu", "a"), encrypted(visits(insertOnly), "1", "flu", "a"))
	asKey := string(masker.Text(change.Encrypt, []byte(strings.Repeat("x", 32))))
	require.Equal(t, asKey, encrypted(visits(keyedBy(2)), "1", strings.Repeat("x", 32), "a"))
}

func TestARowWithNoKeyIsFoundAgain(t *testing.T) {
	masker := (&Keyring{}).Masker()
	update := &change.Change{Before: rowOf("1", "flu", "a"), After: rowOf("2", "", "a")}
	update.After[1] = change.Value{}
	masker.Change(visits(), update)

	null := change.Value{Presence: change.Null}
	deleted := append(rowOf("2", "flu", "a"), null)
	masker.Row(visits(adding(change.Column{ID: 4})), deleted)
	require.Equal(t, update.After, deleted[:3])
}

func TestBreaksKeys(t *testing.T) {
	unsalted := func(table *change.Table) *change.Table {
		table.Columns[1].Salted = false
		return table
	}
	dropping := func(table *change.Table) { table.Columns = slices.Delete(table.Columns, 2, 3) }
	cases := map[string]struct {
		old, next *change.Table
		want      bool
	}{
		"no change":                 {visits(), visits(), false},
		"a new column":              {visits(), visits(adding(change.Column{ID: 4})), false},
		"a new column with a value": {visits(), visits(adding(change.Column{ID: 4, Fill: new("x")})), true},
		"a column is dropped":       {visits(), visits(dropping), true},
		"a key is added":            {visits(), visits(keyedBy(1)), false},
		"the key is dropped":        {visits(keyedBy(1)), visits(), true},
		"another key":               {visits(keyedBy(1)), visits(keyedBy(3)), false},
		"it becomes the key":        {visits(keyedBy(1)), visits(keyedBy(2)), true},
		"deletes begin to be sent":  {visits(insertOnly), visits(), true},
		"format 1, with a key":      {unsalted(visits(keyedBy(1))), visits(keyedBy(1)), false},
		"format 1, with none":       {unsalted(visits()), visits(), true},
	}
	for name, c := range cases {
		require.Equal(t, c.want, BreaksKeys(c.old, c.next), name)
	}
}

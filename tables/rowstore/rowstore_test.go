package rowstore

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

var (
	columns = []change.Column{{ID: 1}, {ID: 2}}
	keyed   = &change.Table{SchemaID: 1, Columns: columns, Apply: change.Keyed, Key: []int32{1}}
	keyless = &change.Table{SchemaID: 2, Columns: columns, Apply: change.Multiset}
)

func openStore(t *testing.T) *Store {
	catalog := &manifests.Catalog{TableSchemas: parquet.Bindings{1: {Table: keyed}, 2: {Table: keyless}}}
	s, err := Open(&history.View{Catalog: catalog})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func text(n int) change.Value { return change.Text(fmt.Append(nil, n)) }

type modelRow struct{ key, value int }

// randomChange changes a model of the table, and returns what a source would send.
func randomChange(random *rand.Rand, table *change.Table, model *[]modelRow) *change.Change {
	c := &change.Change{Table: table, Op: change.Insert}
	row := modelRow{key: random.IntN(12), value: random.IntN(1000)}
	if random.IntN(200) == 0 {
		*model = nil
		return &change.Change{Table: table, Op: change.Truncate}
	}
	unchanged := false
	if len(*model) > 0 && random.IntN(3) > 0 {
		i := random.IntN(len(*model))
		old := (*model)[i]
		*model = slices.Delete(*model, i, i+1)
		c.Op = change.Update
		c.Before = change.Row{text(old.key), text(old.value)}
		unchanged = random.IntN(2) == 0
		if unchanged {
			row.value = old.value
		}
		if table == keyed {
			c.Before[1] = change.Value{}
		}
		if random.IntN(4) == 0 {
			c.Op = change.Delete
			return c
		}
	}
	for slices.ContainsFunc(*model, func(other modelRow) bool { return other.key == row.key }) {
		row.key++
	}
	*model = append(*model, row)
	c.After = change.Row{text(row.key), text(row.value)}
	if unchanged && table == keyed {
		c.After[1] = change.Value{}
	}
	return c
}

func TestWindowsOfAnySizeGiveTheSameRows(t *testing.T) {
	s := openStore(t)
	describe := s.view.TableSchemas.TableSchema
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		table := keyed
		set := s.newRowSet(table)
		w := state.NewWindow(describe)
		var model []modelRow
		for range 300 {
			if random.IntN(60) == 0 {
				table = []*change.Table{keyed, keyless}[random.IntN(2)]
			}
			c := randomChange(random, table, &model)
			if w.Table != nil && (!w.Accepts(c) || random.IntN(1+int(seed)) == 0) {
				require.NoError(t, s.apply(set, w))
				w = state.NewWindow(describe)
			}
			w.Apply(c)
		}
		require.NoError(t, s.apply(set, w))
		var got, want []string
		require.NoError(t, s.drain(set.keyspace, func(row []byte, count int64) error {
			values := state.NewReader(describe, table, table).Read(row)
			got = append(got, fmt.Sprintf("%d× %s %s", count, values[0].Text, values[1].Text))
			return nil
		}))
		for _, row := range model {
			want = append(want, fmt.Sprintf("1× %d %d", row.key, row.value))
		}
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) {
			t.Fatalf("seed %d:\n got %v\nwant %v", seed, got, want)
		}
	}
}

func TestChangesThatDoNotFitAreAnError(t *testing.T) {
	s := openStore(t)
	row := change.Row{text(1), text(2)}
	insert := &change.Change{Table: keyed, Op: change.Insert, After: row}
	remove := &change.Change{Table: keyed, Op: change.Delete, Before: row}
	for name, windows := range map[string][][]*change.Change{
		"a delete of nothing":    {{remove}},
		"a key twice":            {{insert, insert}},
		"a key twice, far apart": {{insert}, {insert}},
		"a delete twice":         {{insert}, {remove, remove}},
	} {
		set := s.newRowSet(keyed)
		var err error
		for _, changes := range windows {
			w := state.NewWindow(s.view.TableSchemas.TableSchema)
			for _, c := range changes {
				w.Apply(c)
			}
			err = s.apply(set, w)
		}
		if !errors.Is(err, state.ErrInconsistent) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

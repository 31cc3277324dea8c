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
	s, err := Open(
		&history.View{
			Catalog: &manifests.Catalog{Descriptions: parquet.Bindings{1: {Table: keyed}, 2: {Table: keyless}}},
		},
	)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func text(n int) change.Value { return change.Text(fmt.Append(nil, n)) }

// randomChange changes a model of the table, and returns what a source would send.
func randomChange(random *rand.Rand, table *change.Table, model *[][2]int) *change.Change {
	c := &change.Change{Table: table, Op: change.Insert}
	row := [2]int{random.IntN(12), random.IntN(1000)}
	if random.IntN(200) == 0 {
		*model = nil
		return &change.Change{Table: table, Op: change.Truncate}
	}
	unchanged := false
	if len(*model) > 0 && random.IntN(3) > 0 {
		i := random.IntN(len(*model))
		old := (*model)[i]
		*model, c.Op, c.Before = slices.Delete(*model, i, i+1), change.Update, change.Row{text(old[0]), text(old[1])}
		if unchanged = random.IntN(2) == 0; unchanged {
			row[1] = old[1]
		}
		if table == keyed {
			c.Before[1] = change.Value{}
		}
		if random.IntN(4) == 0 {
			c.Op = change.Delete
			return c
		}
	}
	for slices.ContainsFunc(*model, func(other [2]int) bool { return other[0] == row[0] }) {
		row[0]++
	}
	*model, c.After = append(*model, row), (change.Row{text(row[0]), text(row[1])})
	if unchanged && table == keyed {
		c.After[1] = change.Value{}
	}
	return c
}

func TestWindowsOfAnySizeGiveTheSameRows(t *testing.T) {
	s := openStore(t)
	describe := s.view.Descriptions.Describe
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		table := keyed
		sh := s.newShelf(table, false)
		w := state.NewWindow(describe)
		var model [][2]int
		for range 300 {
			if random.IntN(60) == 0 {
				table = []*change.Table{keyed, keyless}[random.IntN(2)]
			}
			c := randomChange(random, table, &model)
			if w.Table != nil && (!w.Takes(c) || random.IntN(1+int(seed)) == 0) {
				require.NoError(t, s.apply(sh, w))
				w = state.NewWindow(describe)
			}
			w.Apply(c)
		}
		require.NoError(t, s.apply(sh, w))
		var got, want []string
		require.NoError(t, s.drain(sh, func(row state.Row, count int64) error {
			values := state.NewReader(describe, table, table).Read(row)
			got = append(got, fmt.Sprintf("%d× %s %s", count, values[0].Text, values[1].Text))
			return nil
		}))
		for _, row := range model {
			want = append(want, fmt.Sprintf("1× %d %d", row[0], row[1]))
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
		"a delete of nothing": {{remove}}, "a key twice": {{insert, insert}}, "a key twice, far apart": {{insert}, {insert}}, "a delete twice": {{insert}, {remove, remove}},
	} {
		sh := s.newShelf(keyed, false)
		var err error
		for _, changes := range windows {
			w := state.NewWindow(s.view.Descriptions.Describe)
			for _, c := range changes {
				w.Apply(c)
			}
			err = s.apply(sh, w)
		}
		if !errors.Is(err, state.ErrInconsistent) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

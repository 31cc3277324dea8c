package rowstore

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/foldtest"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

// readRows returns the rows at a view's end. It points the store at the view, since opening another store is slow.
func readRows(t *testing.T, s *Store, view *history.View) ([]string, error) {
	s.view = view
	table, cut := foldtest.Plan(t, view)
	var rows []string
	err := s.Rows(t.Context(), table, cut, func(row change.Row) error {
		rows = append(rows, foldtest.Line(row))
		return nil
	})
	return rows, err
}

func TestSharedCases(t *testing.T) {
	s := openStore(t)
	for _, c := range foldtest.WithRandom(3) {
		t.Run(c.Name, func(t *testing.T) {
			rows, err := readRows(t, s, c.Views(t, nil))
			require.NoError(t, err)
			c.Check(t, rows)
		})
	}
}

func TestOnMisfitReplacesTheError(t *testing.T) {
	view := foldtest.View(t, func(s *foldtest.Script) {
		table := s.Create(foldtest.Keyed())
		s.Commit(foldtest.Insert(table, "1|a|x"), foldtest.Delete(table, "2|b|y"))
	})
	s := openStore(t)
	_, err := readRows(t, s, view)
	require.ErrorIs(t, err, state.ErrInconsistent)

	var told []int64
	s.OnMisfit = func(part *state.Part) { told = append(told, part.ID) }
	rows, err := readRows(t, s, view)
	require.NoError(t, err)
	require.Equal(t, []string{"1|a|x"}, rows)
	require.Equal(t, []int64{foldtest.TableID}, told)
}

func TestCellsResolveByWriteTimeInAnyOrder(t *testing.T) {
	// The key is (id, name), and body is the only cell.
	type write struct {
		at            int64
		op            change.Op
		before, after string
		bounds        string
	}
	insert := func(at int64, row string) write { return write{at: at, op: change.Insert, after: row} }
	update := func(at int64, row string) write { return write{at: at, op: change.Update, after: row} }
	remove := func(at int64, row string) write { return write{at: at, op: change.Delete, before: row} }
	writes := []write{
		// The latest value wins.
		insert(1, "1|a|z"), update(2, "1|a|new"), update(3, "1|a|<unsent>"),
		// At one time NULL wins, and then the greater text.
		insert(1, "2|a|x"), update(1, "2|a|<null>"),
		insert(1, "3|a|x"), update(1, "3|a|y"),
		// A delete removes what was written up to and including its time.
		insert(2, "4|a|x"), remove(2, "4|a|<unsent>"),
		insert(1, "5|a|x"), remove(2, "5|a|<unsent>"), insert(3, "5|a|<unsent>"),
		// With no insert, a row is there only while it has a value.
		update(1, "6|a|x"),
		update(1, "7|a|x"), update(2, "7|a|<null>"),
		// A range delete leaves out an end with a round bracket, and what was written later.
		insert(1, "8|a|x"), insert(1, "8|b|x"), insert(3, "8|c|x"), insert(1, "8|d|x"), insert(1, "9|b|x"),
		{at: 2, op: change.RangeDelete, before: "8|a|<unsent>", after: "8|d|<unsent>", bounds: "(]"},
	}
	want := []string{"1|a|new", "2|a|<null>", "3|a|y", "5|a|<null>", "6|a|x", "8|a|x", "8|c|x", "9|b|x"}

	s := openStore(t)
	for _, order := range []string{"forward", "backward"} {
		view := foldtest.View(t, func(s *foldtest.Script) {
			schema := foldtest.Keyed()
			schema.Apply = change.Cells
			schema.Key = []int32{1, 2}
			table := s.Create(schema)
			for _, w := range writes {
				c := change.Change{Op: w.op, Table: table, Before: foldtest.Row(w.before), After: foldtest.Row(w.after)}
				if w.bounds != "" {
					c.Source = []change.Pair{{Key: change.BoundsKey, Value: w.bounds}}
				}
				s.Now = time.Unix(w.at, 0)
				s.Commit(c)
			}
		})
		rows, err := readRows(t, s, view)
		require.NoError(t, err)
		require.ElementsMatch(t, want, rows, order)
		slices.Reverse(writes)
	}
}

func TestSorterOrdersBySeq(t *testing.T) {
	sorter := openStore(t).NewSorter()
	for _, seq := range []int64{256, 1, 70000, 255} {
		require.NoError(t, sorter.Add(&change.Change{Seq: seq, Op: change.Truncate, Table: keyed}))
	}
	var seqs []int64
	collect := func(c *change.Change) error {
		seqs = append(seqs, c.Seq)
		return nil
	}
	require.NoError(t, sorter.Drain(collect))
	require.NoError(t, sorter.Drain(collect))
	require.Equal(t, []int64{1, 255, 256, 70000}, seqs, "the second Drain finds nothing")
}

func TestTallyGroupsSidesByKey(t *testing.T) {
	tally := openStore(t).NewTally()
	for _, row := range []struct {
		side        byte
		key, digest string
	}{
		{side: 1, key: "b", digest: "x"},
		{side: 0, key: "a", digest: "x"},
		{side: 2, key: "a", digest: "x"},
		{side: 1, key: "b", digest: "y"},
	} {
		require.NoError(t, tally.Add(row.side, []byte(row.key), []byte(row.digest)))
	}

	var matches []Match
	require.NoError(t, tally.Drain(func(m Match) error {
		matches = append(matches, m)
		return nil
	}))
	x := []byte("x")
	require.Equal(t, []Match{
		{Key: []byte("a"), Rows: [3]int64{1, 0, 1}, Digests: [3][]byte{x, nil, x}, SameDigest: true},
		{Key: []byte("b"), Rows: [3]int64{0, 2, 0}, Digests: [3][]byte{nil, x, nil}},
	}, matches)
}

package changefeed

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/functions/forward/routing"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

// Each case starts with the table orders, which has the rows 1,a and 2,b.
func TestItemsOfEachKindOfChange(t *testing.T) {
	tests := []struct {
		name  string
		write func(f *fixture, orders *change.Table)
		want  []string
	}{{
		name: "live changes pass through",
		write: func(f *fixture, orders *change.Table) {
			f.Commit(batchtest.Update(orders, nil, row("1", "x")), batchtest.Delete(orders, row("2", "b")))
		},
		want: []string{"u orders >1,x", "d orders 2,b>"},
	}, {
		name: "changes wait for the first copy, and those from before its snapshot are in its rows",
		write: func(f *fixture, orders *change.Table) {
			users := f.addUncopied(2, "users")
			f.Commit(batchtest.Insert(users, row("7", "early")))
			copyID := f.BeginCopy(users)
			f.Commit(batchtest.Delete(users, row("7", "early")), batchtest.Insert(orders, row("3", "c")))
			f.CopyRows(users, copyID, row("7", "early"))
			f.EndCopy(users, copyID, change.Marker{FromSeq: copyID, Rows: 1})
		},
		want: []string{"s users", "c orders >3,c", "r users >7,early", "d users 7,early>"},
	}, {
		name: "the copy after a gap is sent as its difference",
		write: func(f *fixture, orders *change.Table) {
			f.Commit(batchtest.Insert(orders, row("3", "same")))
			f.gap()
			f.Copy(orders, row("1", "x"), row("3", "same"), row("4", "new"))
		},
		want: []string{"c orders >3,same", "u orders 1,a>1,x", "d orders 2,b>", "r orders >4,new"},
	}, {
		name:  "a truncate as deletes",
		write: func(f *fixture, orders *change.Table) { f.Commit(batchtest.Truncate(orders)) },
		want:  []string{"d orders 1,a>", "d orders 2,b>"},
	}, {
		name: "a truncate as an event",
		write: func(f *fixture, orders *change.Table) {
			f.settings.Truncates = routing.TruncateAsEvent
			f.Commit(batchtest.Truncate(orders))
		},
		want: []string{"t orders"},
	}, {
		name: "a skipped truncate",
		write: func(f *fixture, orders *change.Table) {
			f.settings.Truncates = routing.SkipTruncates
			f.Commit(batchtest.Truncate(orders))
		},
		want: []string{},
	}, {
		name: "a new column sends no rows",
		write: func(f *fixture, _ *change.Table) {
			f.Alter(batchtest.Table(1, "orders", "note", "extra"), change.Marker{})
		},
		want: []string{"s orders"},
	}, {
		name:  "a rename moves the rows",
		write: func(f *fixture, _ *change.Table) { f.Alter(batchtest.Table(1, "sales", "note"), change.Marker{}) },
		want:  []string{"s sales", "d orders 1,a>", "d orders 2,b>", "r sales >1,a", "r sales >2,b"},
	}, {
		name:  "a drop removes the rows",
		write: func(f *fixture, orders *change.Table) { f.Alter(*orders, change.Marker{Gone: change.Dropped}) },
		want:  []string{"s orders", "d orders 1,a>", "d orders 2,b>"},
	}, {
		name:  "a table that leaves the capture keeps its rows",
		write: func(f *fixture, orders *change.Table) { f.Alter(*orders, change.Marker{Gone: change.Left}) },
		want:  []string{"s orders"},
	}, {
		name: "an excluded table sends nothing",
		write: func(f *fixture, _ *change.Table) {
			f.settings.Tables, _ = tablefilter.New(nil, []string{"users"})
			users := f.addUncopied(2, "users")
			f.Copy(users, row("7", "g"))
			f.Commit(batchtest.Insert(users, row("8", "h")))
		},
		want: []string{},
	}, {
		name: "old rows are looked up, and the items stay in order",
		write: func(f *fixture, orders *change.Table) {
			f.settings.CompleteRows = true
			f.Commit(batchtest.Update(orders, nil, row("1", "x")), batchtest.Insert(orders, row("3", "c")))
			f.Commit(batchtest.Delete(orders, row("1", batchtest.Unsent)))
		},
		want: []string{"u orders 1,a>1,x", "c orders >3,c", "d orders 1,x>"},
	}, {
		name: "a value that is masked by now is not sent in the clear",
		write: func(f *fixture, _ *change.Table) {
			masked := batchtest.Table(1, "orders", "note")
			masked.Columns[1].Mask = change.Hash
			f.Copy(f.Alter(masked, change.Marker{Stale: "a rule has changed"}), row("1", "hash"))
		},
		want: []string{"s orders", "u orders 1,<unsent>>1,hash", "d orders 2,<unsent>>"},
	}}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			orders := f.Create(batchtest.Table(1, "orders", "note"))
			f.Commit(batchtest.Insert(orders, row("1", "a")), batchtest.Insert(orders, row("2", "b")))
			test.write(f, orders)
			f.Cut()

			got := f.read(Beginning)
			require.Equal(t, []string{"s orders", "c orders >1,a", "c orders >2,b"}, got.items[:3])
			require.Equal(t, test.want, got.items[3:])
			require.Empty(t, got.misfits)
		})
	}
}

// model is a source with one table, whose changes are archived in a fixture.
type model struct {
	*fixture
	random *rand.Rand
	table  *change.Table
	// notes has each row's second column, by its id.
	notes map[string]string
}

// mutate changes a random row, and returns the change without archiving it.
func (m *model) mutate() change.Change {
	id := strconv.Itoa(m.random.IntN(6))
	note := strconv.Itoa(m.random.IntN(1000))
	old, exists := m.notes[id]
	switch {
	case !exists:
		m.notes[id] = note
		return batchtest.Insert(m.table, row(id, note))
	case m.random.IntN(3) == 0:
		delete(m.notes, id)
		return batchtest.Delete(m.table, row(id, old))
	}
	m.notes[id] = note
	return batchtest.Update(m.table, row(id, old), row(id, note))
}

// copyWhileBusy archives a copy whose rows come after a change that they do not reflect.
func (m *model) copyWhileBusy() {
	var rows []change.Row
	for _, id := range slices.Sorted(maps.Keys(m.notes)) {
		rows = append(rows, row(id, m.notes[id]))
	}
	copyID := m.BeginCopy(m.table)
	m.Commit(m.mutate())
	m.CopyRows(m.table, copyID, rows...)
	m.EndCopy(m.table, copyID, change.Marker{FromSeq: copyID, Rows: int64(len(rows))})
}

// writeRandomArchive archives a first copy, and then a gap, a truncate, a rename and live changes in a random order.
func writeRandomArchive(t *testing.T, seed uint64) *model {
	m := &model{fixture: newFixture(t), random: rand.New(rand.NewPCG(seed, 0)), notes: map[string]string{"9": "old"}}
	m.table = m.addUncopied(1, "orders")
	m.Commit(m.mutate())
	m.copyWhileBusy()

	actions := []func(){
		func() {
			m.gap()
			m.mutate()
			m.mutate()
			m.copyWhileBusy()
		},
		func() {
			m.Commit(batchtest.Truncate(m.table))
			clear(m.notes)
		},
		func() { m.table = m.Alter(batchtest.Table(1, "sales", "note"), change.Marker{}) },
		func() { m.Cut() },
	}
	for _, i := range m.random.Perm(len(actions)) {
		actions[i]()
		m.Commit(m.mutate(), m.mutate(), m.mutate())
	}
	m.Cut()
	return m
}

func (m *model) wantRows() map[string]string {
	rows := map[string]string{}
	for id, note := range m.notes {
		rows["sales/"+id] = id + "," + note
	}
	return rows
}

func TestItemsAddUpToTheTable(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m := writeRandomArchive(t, seed)
			all := m.read(Beginning)
			require.Empty(t, all.misfits)
			require.Equal(t, m.wantRows(), all.rows)

			// A position with no batch reads history instead.
			require.Equal(t, all.numbered, m.read(checkpoint.Position{}).numbered)

			end, err := m.feed.PositionAt(t.Context(), m.Seq())
			require.NoError(t, err)
			end.Snapshot = true
			require.Equal(t, m.wantRows(), m.read(end).rows)
		})
	}
}

func TestResumingGivesTheSameItems(t *testing.T) {
	t.Parallel()
	m := writeRandomArchive(t, 7)
	all := m.read(Beginning)
	requireRest := func(from checkpoint.Position, sent int) {
		resumed := slices.Concat(all.numbered[:sent], m.read(from).numbered)
		require.Equal(t, all.numbered, resumed, "from %+v", from)
	}

	for _, reported := range all.reports {
		requireRest(reported.position, reported.items)
	}
	// Every third seq keeps the test short, and still falls into each copy.
	for seq := int64(1); seq <= m.Seq(); seq += 3 {
		position, err := m.feed.PositionAt(t.Context(), seq)
		require.NoError(t, err)
		sent := 0
		for _, line := range all.numbered {
			var itemSeq int64
			_, _ = fmt.Sscanf(line, "%d.", &itemSeq)
			if itemSeq <= seq {
				sent++
			}
		}
		requireRest(position, sent)
	}
}

// Rows of this size make the feed report a position after every two items.
func TestResumingInsideAJob(t *testing.T) {
	t.Parallel()
	large := string(make([]byte, maxBytes/2))
	f := newFixture(t)
	orders := f.addUncopied(1, "orders")
	f.Copy(orders, row("1", large), row("2", large), row("3", "c"))
	f.Commit(batchtest.Truncate(orders))
	f.Cut()

	all := f.read(Beginning)
	require.Len(t, all.items, 1+3+3)
	inside := slices.DeleteFunc(all.reports, func(r report) bool { return r.position.Job.Done == 0 })
	require.Len(t, inside, 2, "one position in the copy, and one among the deletes")
	for _, reported := range inside {
		rest := f.read(reported.position).numbered
		require.True(t, slices.Equal(all.numbered[reported.items:], rest), "from %+v", reported.position)
	}
}

func TestChangesAreNumberedWithinTheirTransaction(t *testing.T) {
	orders := &change.Table{ID: 1}
	users := &change.Table{ID: 2}
	var r reader
	for _, test := range []struct {
		change            change.Change
		order, tableOrder int64
	}{
		{change: change.Change{Table: orders, TxID: 1, LSN: 10}, order: 1, tableOrder: 1},
		{change: change.Change{Table: users, TxID: 1, LSN: 10}, order: 2, tableOrder: 1},
		{change: change.Change{Table: orders, TxID: 1, LSN: 10}, order: 3, tableOrder: 2},
		{change: change.Change{Table: orders, LSN: 15}},
		{change: change.Change{Table: orders, TxID: 2, LSN: 20}, order: 1, tableOrder: 1},
	} {
		test.change.Op = change.Insert
		item := r.numberInTransaction(&test.change)
		require.Equal(t, test.order, item.Order)
		require.Equal(t, test.tableOrder, item.TableOrder)
	}
}

package capture

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/scaffold"
	"github.com/waltrail/waltrail/streamer/streamertest"
	"github.com/waltrail/waltrail/tables/replay"
)

// family is a session with the tables orders, items and notes, in which each refers to the one before by its column a.
type family struct {
	*Session
	t *testing.T
}

func withFamily(t *testing.T, test func(family)) {
	layouts := []Layout{childOf(orders), childOf(items, keyTo(orders, "a")), childOf(notes, keyTo(items, "a"))}
	withTables(t, layouts, func(s *Session) {
		defer s.closeMirrors()
		position := func() streamer.Position { return streamertest.At(s.lsn) }
		s.loop = scaffold.NewLoop(s.log, scaffold.Stream{Position: position})
		s.OpenHistory = func(ctx context.Context, archive store.Store) (History, error) {
			return replay.Open(ctx, archive)
		}
		s.Cascades = Cascades{
			Weigher: func(context.Context, *change.Column, *change.Column) (Weigher, error) { return nil, nil },
			Copies:  func(_, _ *change.Column) bool { return true },
		}
		s.Begin(Transaction{LSN: s.lsn})
		test(family{Session: s, t: t})
	})
}

func (f family) insert(table change.Name, id, parent string) {
	require.NoError(f.t, f.Row(f.Table(table), change.Insert, nil, rowOf(id, parent, "")))
}

// changeOrder cascades the delete of an order, or else its update to a new id.
func (f family) changeOrder(id, newID string) {
	var after change.Row
	if newID != "" {
		after = rowOf(newID, "", "")
	}
	require.NoError(f.t, f.Cascade(f.t.Context(), f.Table(orders), rowOf(id, "", ""), after))
}

// archivedAfter spells the changes of rows after a seq.
func (f family) archivedAfter(seq int64) (changes []string) {
	require.NoError(f.t, f.loop.Flush())
	for _, c := range streamertest.Changes(f.t, f.archive)[seq:] {
		if c.Op.IsRow() {
			changes = append(changes, string(c.Op)+" "+c.Table.Name.Name+" "+c.Before+">"+c.After)
		}
	}
	return changes
}

func TestACascadeAppendsChildrenFirstAndOnlyOnce(t *testing.T) {
	withFamily(t, func(f family) {
		f.insert(items, "i", "1")
		f.insert(items, "j", "2")
		f.insert(notes, "n", "i")
		start := f.log.Seq()

		f.changeOrder("1", "")
		f.changeOrder("2", "3")
		f.closeMirrors()
		f.changeOrder("1", "")
		f.changeOrder("2", "3")
		require.Equal(t, []string{"d notes n,i,>", "d items i,1,>", "u items j,2,>j,3,"}, f.archivedAfter(start))

		for id, want := range map[string]bool{"i": true, "j": false} {
			repeats, err := f.RepeatsCascade(t.Context(), f.Table(items), rowOf(id, "1", ""), false)
			require.NoError(t, err)
			require.Equal(t, want, repeats)
		}
	})
}

func TestACascadeThatCannotBeFollowedMakesDescendantsStale(t *testing.T) {
	for name, spoil := range map[string]func(family){
		"an opaque key": func(f family) { f.Table(items).Layout.dropForeignKey("perhaps", false) },
		"no history": func(f family) {
			f.OpenHistory = func(context.Context, store.Store) (History, error) {
				return nil, errors.New("access denied")
			}
		},
	} {
		withFamily(t, func(f family) {
			spoil(f)
			f.changeOrder("1", "1")
			require.False(t, f.Table(items).Stale, name)

			f.changeOrder("1", "")
			require.False(t, f.Table(orders).Stale, name)
			require.True(t, f.Table(items).Stale, name)
			require.True(t, f.Table(notes).Stale, name)
		})
	}
}

// copyItems copies three items of the orders 1, 2 and 3, and returns the corrections for what happens meanwhile.
func (f family) copyItems(meanwhile func()) []string {
	table := f.Table(items)
	f.Invalidate(items, "a test")
	c := &copier{Session: f.Session}
	j := c.prepare(table)
	meanwhile()
	f.Commit()

	var rows []byte
	for _, row := range []change.Row{rowOf("i", "1", ""), rowOf("j", "2", ""), rowOf("k", "3", "")} {
		rows = change.AppendRow(rows, row)
	}
	_, err := c.appendRows(j, rows)
	require.NoError(f.t, err)
	start := f.log.Seq()
	require.NoError(f.t, c.finish(f.t.Context(), j))
	return f.archivedAfter(start)
}

func TestACopyEndsWithTheCascadesThatItMayHaveMissed(t *testing.T) {
	withFamily(t, func(f family) {
		corrections := f.copyItems(func() {
			f.changeOrder("1", "")
			f.insert(items, "later", "1")
			f.changeOrder("2", "4")
			f.changeOrder("4", "5")
		})
		require.Equal(t, []string{"d items i,1,>", "r items >j,4,", "r items >j,5,"}, corrections)
		require.False(t, f.Table(items).Stale)
		require.True(t, f.Table(notes).Stale)
	})
}

func TestACopyIsRepeatedIfAKeyReturnsMeanwhile(t *testing.T) {
	withFamily(t, func(f family) {
		require.Empty(t, f.copyItems(func() {
			f.changeOrder("1", "")
			f.changeOrder("2", "1")
		}))
		require.True(t, f.Table(items).Stale)
		require.Less(t, f.Table(items).NotBefore.Sub(f.Table(items).Copied), recopyPause)
	})
}

func TestGrandchildrenAreCopiedAfterChildren(t *testing.T) {
	withFamily(t, func(f family) {
		f.InvalidateAll("a test")
		require.Equal(t, []*Table{f.Table(orders), f.Table(items)}, f.withoutWaiting(f.Captured()))
	})
}

package kafka

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/kafka/envelope"
)

var orders = change.Name{Schema: "shop", Name: "orders"}

func mutation(value int, node string) *envelope.Event {
	return &envelope.Event{
		Op:         change.Insert,
		Table:      orders,
		Time:       1,
		IsMutation: true,
		Node:       node,
		Columns:    []change.Column{{Name: "id"}},
		After:      change.Row{change.Text(fmt.Append(nil, value))},
		Source:     []change.Pair{{Key: "node", Value: node}},
	}
}

func TestAMutationIsArchivedOnceWhicheverNodesSendIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var f follower
	var p partition
	seen := map[int]bool{}
	for offset := range int64(300) {
		value := random.IntN(100)
		e := mutation(value, fmt.Sprint("node", random.IntN(3)))
		require.Equal(t, seen[value], f.isDuplicate(&p, offset, e))
		seen[value] = true
	}
}

func TestMutationsThatOnlyLookAlike(t *testing.T) {
	for name, alter := range map[string]func(*envelope.Event){
		"write time": func(e *envelope.Event) { e.Time++ },
		"table":      func(e *envelope.Event) { e.Table.Name = "users" },
		"op":         func(e *envelope.Event) { e.Op = change.Update },
		"column":     func(e *envelope.Event) { e.Columns[0].Name = "other" },
		"bounds":     func(e *envelope.Event) { e.Source = []change.Pair{{Key: change.BoundsKey, Value: "(]"}} },
		"snapshot":   func(e *envelope.Event) { e.Snapshot = true },
	} {
		var f follower
		var p partition
		f.isDuplicate(&p, 0, mutation(1, "a"))
		other := mutation(1, "a")
		alter(other)
		require.False(t, f.isDuplicate(&p, 1, other), name)
	}
}

func TestAMutationIsRememberedForTwoGenerations(t *testing.T) {
	p := new(partition)
	f := follower{position: position{Partitions: map[string]*partition{"t/0": p}}}
	f.isDuplicate(p, 10, mutation(1, "a"))
	f.isDuplicate(p, 11, mutation(2, "a"))

	p.Next = 12
	f.startGeneration()
	require.Equal(t, newReplayWindow(10, 12), p.Window)
	require.True(t, f.isDuplicate(p, 12, mutation(1, "b")))

	p.Next = 13
	f.startGeneration()
	require.Equal(t, newReplayWindow(12, 13), p.Window)
	require.False(t, f.isDuplicate(p, 13, mutation(2, "b")))
}

func TestDuplicatesByPosition(t *testing.T) {
	var f follower
	var p partition
	for offset, c := range []struct {
		why, table, commit, position string
		time                         int64
		duplicate                    bool
	}{
		{why: "the first event", commit: "A", position: "A5", time: 1},
		{why: "a position may fall within a transaction", commit: "A", position: "A2", time: 1},
		{why: "but not repeat", commit: "A", position: "A2", time: 1, duplicate: true},
		{why: "the next transaction", commit: "B", position: "B1", time: 2},
		{why: "an earlier transaction", commit: "A", position: "A9", time: 1, duplicate: true},
		{why: "each table has its own mark", table: "users", position: "A1", time: 1},
		{why: "a restored database", commit: "A", position: "A1", time: 3},
		{why: "an event with no position", time: 1},
		{why: "and the same again", time: 1},
	} {
		place := envelope.Place{Commit: c.commit, Position: c.position}
		e := &envelope.Event{Table: change.Name{Name: c.table}, Place: place, Time: c.time}
		require.Equal(t, c.duplicate, f.isDuplicate(&p, int64(offset), e), c.why)
	}
}

func TestReplayRestoresTheLastTransaction(t *testing.T) {
	event := func(position string) *envelope.Event {
		return &envelope.Event{Table: orders, Place: envelope.Place{Commit: "A", Position: position}, Time: 1}
	}
	var f follower
	var p partition
	f.isDuplicate(&p, 7, event("A5"))
	require.EqualValues(t, 7, p.Window.older())

	restarted := partition{Marks: p.Marks, Window: p.Window}
	f.replay(&restarted, event("A5"))
	require.True(t, f.isDuplicate(&restarted, 8, event("A5")))
	require.False(t, f.isDuplicate(&restarted, 9, event("A2")))
}

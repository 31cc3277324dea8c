package kafka

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/kafka/envelope"
)

var null = change.Value{Presence: change.Null}

func text(s string) change.Value { return change.Text([]byte(s)) }

func TestAbsurdTimesAreRepaired(t *testing.T) {
	now := time.Unix(1_700_000_000, 0)
	earlier := now.Add(-time.Hour)
	future := now.Add(48 * time.Hour)
	never := time.Unix(0, 0)
	for name, c := range map[string]struct {
		sent, written, want time.Time
		isMutation          bool
	}{
		"a sound time stays":        {sent: now, written: earlier, want: earlier},
		"a missing time":            {sent: earlier, written: never, want: earlier},
		"a future time":             {sent: earlier, written: future, want: earlier},
		"both absurd":               {sent: future, written: never, want: now},
		"a future write time stays": {sent: now, written: future, isMutation: true, want: future},
	} {
		r := record{Record: &kgo.Record{Timestamp: c.sent}}
		r.event = envelope.Event{Time: c.written.UnixMicro(), IsMutation: c.isMutation}
		r.repairTimes(now)
		require.Equal(t, c.want.UnixMicro(), r.event.Time, name)
	}
}

func TestOnlyARowNeedsAReadableKey(t *testing.T) {
	var f follower
	raw := &kgo.Record{Key: []byte("not JSON"), Value: []byte(`{"ts_ms": 1}`)}
	_, err := f.decode(t.Context(), raw)
	require.NoError(t, err)

	raw.Value = []byte(`{"op": "c", "source": {"db": "shop", "table": "orders"}, "after": {"id": 1}}`)
	raw.Headers = []kgo.RecordHeader{{Key: "Node", Value: []byte("n\xff")}}
	e, err := f.decode(t.Context(), raw)
	require.ErrorAs(t, err, new(envelope.Unreadable))
	require.Equal(t, orders, e.Table)
	require.Equal(t, "n?", e.Node)
}

func TestAnUnreadableRecordIsKeptWhole(t *testing.T) {
	r := record{Record: &kgo.Record{Topic: "t", Partition: 1, Offset: 2, Value: []byte{0, 255}}, unreadable: "why"}
	want := change.Row{text("t"), text("1"), text("2"), text("why"), null, text(`\x00ff`)}
	require.Equal(t, want, r.asUnreadableRow().After)
}

func TestArrange(t *testing.T) {
	layout := &capture.Layout{Columns: make([]change.Column, 3)}
	m := columnMap{indexes: []int{2, 0}}
	row := change.Row{text("a"), text("b")}
	require.Equal(t, change.Row{text("b"), null, text("a")}, m.arrange(nil, row, layout))
	require.Empty(t, m.arrange(row, nil, layout))

	layout.Cells = true
	require.Equal(t, change.Row{text("b"), {}, text("a")}, m.arrange(nil, row, layout))
}

func TestLayoutOfAnEvent(t *testing.T) {
	id := change.Column{Name: "id", SourceType: "int64"}
	untypedID := change.Column{Name: "id", SourceType: "unknown"}
	extra := change.Column{Name: "extra"}
	previous := &capture.Layout{Columns: []change.Column{id}, Key: []string{"id", "day"}}

	deleted := layoutOf(orders, &envelope.Event{Op: change.Delete, Columns: []change.Column{extra, untypedID}}, previous)
	require.Equal(t, []change.Column{id, extra}, deleted.Columns, "a delete changes no type")
	require.Equal(t, previous.Key, deleted.Key)

	shorterKey := &envelope.Event{Op: change.Insert, Key: []string{"id"}}
	require.Equal(t, []string{"id"}, layoutOf(orders, shorterKey, previous).Key)
	shorterKey.IsMutation = true
	require.Equal(t, previous.Key, layoutOf(orders, shorterKey, previous).Key)

	require.True(t, layoutOf(orders, &envelope.Event{Op: change.Insert}, nil).FullBefore)
	require.False(t, layoutOf(orders, shorterKey, nil).FullBefore)
}

func TestAMaskBreaksARangeOnlyWhereItsEndsDiffer(t *testing.T) {
	columns := []change.Column{{Name: "user", Mask: "hash"}, {Name: "day"}}
	table := &capture.Table{Layout: capture.Layout{Columns: columns}, TableSchema: &change.Table{Columns: columns}}
	first := change.Row{text("ann"), text("1")}
	require.False(t, rulesBreakRange(table, first, change.Row{text("ann"), text("9")}))
	require.True(t, rulesBreakRange(table, first, change.Row{text("bob"), text("1")}))
}

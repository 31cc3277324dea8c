package envelope

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

const ordersSource = `"source": {"db": "shop", "schema": "public", "table": "orders", "ts_ms": 5, "lsn": 77}`

func read(t *testing.T, key, value string) (Event, error) {
	t.Helper()
	return Read(decode(t, key), decode(t, value))
}

func mustRead(t *testing.T, key, value string) Event {
	t.Helper()
	e, err := read(t, key, value)
	require.NoError(t, err, value)
	return e
}

// spell writes a row as name=value pairs, with ? for an absent value.
func spell(e Event, row change.Row) string {
	var pairs []string
	for i, value := range row {
		text := string(value.Text)
		switch value.Presence {
		case change.Null:
			text = "NULL"
		case change.Absent:
			text = "?"
		}
		pairs = append(pairs, e.Columns[i].Name+"="+text)
	}
	return strings.Join(pairs, " ")
}

func TestRowEvents(t *testing.T) {
	for _, c := range []struct {
		fields        string
		op            change.Op
		before, after string
		stale         bool
	}{
		{fields: `"op": "c", "after": {"id": 1, "a": null}`, op: change.Insert, after: "id=1 a=NULL"},
		{fields: `"op": "r", "after": {"id": 1}`, op: change.Insert, after: "id=1"},
		{fields: `"op": "u", "before": null, "after": {"id": 1}`, op: change.Update, after: "id=1"},
		{fields: `"op": "u", "before": {"b": 3, "id": 1}, "after": {"id": 1, "a": 2}`, op: change.Update, before: "id=1 a=? b=3", after: "id=1 a=2 b=?"},
		{fields: `"op": "u", "after": {"id": 1, "a": "__debezium_unavailable_value"}`, op: change.Update, after: "id=1 a=?"},
		{fields: `"op": "c", "after": {"id": 1, "a": "__debezium_unavailable_value"}`, op: change.Insert, after: "id=1 a=?", stale: true},
		{fields: `"op": "d", "before": null`, op: change.Delete, before: "id=1"},
	} {
		e := mustRead(t, `{"id": 1}`, "{"+ordersSource+", "+c.fields+"}")
		require.Equal(t, c.op, e.Op, c.fields)
		require.Equal(t, c.before, spell(e, e.Before), c.fields)
		require.Equal(t, c.after, spell(e, e.After), c.fields)
		require.Equal(t, c.stale, e.Stale != "", c.fields)
		require.Equal(t, []string{"id"}, e.Key)
		require.Equal(t, change.Name{Schema: "public", Name: "orders"}, e.Table)
		require.EqualValues(t, 5000, e.Time)
		require.Contains(t, e.Source, change.Pair{Key: "lsn", Value: "77"})
	}
}

func TestRecordsThatAreNoRows(t *testing.T) {
	require.Zero(t, mustRead(t, "", `{"ts_ms": 1}`))
	require.Zero(t, mustRead(t, "", `{"status": "END", "id": "1"}`))
	require.Equal(t, change.Truncate, mustRead(t, "", `{"op": "t", `+ordersSource+`}`).Op)

	message := mustRead(t, "", `{"op": "m", "message": {"prefix": "p", "content": "aGk="}}`)
	require.Equal(t, Message{Prefix: "p", Content: "hi"}, message.Message)
	ddl := mustRead(t, "", `{"ddl": "DROP TABLE t", "tableChanges": []}`)
	require.Equal(t, Message{Prefix: SchemaChange, Content: "DROP TABLE t"}, ddl.Message)

	tombstone := mustRead(t, `{"id": 1}`, "")
	require.Equal(t, change.Delete, tombstone.Op)
	require.Zero(t, tombstone.Table)
	require.Equal(t, "id=1", spell(tombstone, tombstone.Before))
}

func TestAnUnreadableRecordStillNamesItsTable(t *testing.T) {
	for fields, reason := range map[string]string{
		`"op": "x"`:                     "op is unknown",
		`"op": "c", "after": null`:      "no row",
		`"op": "u", "after": {"id": 1}`: "neither a key nor the old row",
	} {
		e, err := read(t, "", "{"+ordersSource+", "+fields+"}")
		require.ErrorAs(t, err, new(Unreadable))
		require.ErrorContains(t, err, reason)
		require.Equal(t, "orders", e.Table.Name)
	}
}

func TestSQLServerPositionsSortAsItsLog(t *testing.T) {
	position := func(op, commitLSN string, serial int) string {
		const format = `{"op": %q, "before": {"id": 1}, "after": {"id": 1},
			"source": {"db": "d", "table": "t", "commit_lsn": %q, "change_lsn": "01", "event_serial_no": %d}}`
		return mustRead(t, `{"id": 1}`, fmt.Sprintf(format, op, commitLSN, serial)).Position
	}
	require.IsIncreasing(t, []string{
		position("d", "0a", 2), position("c", "0a", 2), position("u", "0a", 10), position("d", "0B", 1),
	})
}

func TestForwardedEventsGetTheirExactValuesBack(t *testing.T) {
	e := mustRead(t, `{"id": 1}`, `{"op": "u", "seq": 9, "after": {"id": 1, "day": null, "big": null},
		"source": {"name": "waltrail", "db": "d", "table": "t", "exact": {"day": "infinity"}, "unchanged": ["big"]}}`)
	require.Equal(t, "id=1 day=infinity big=?", spell(e, e.After))
	require.NotEmpty(t, e.Position)
}

func TestCassandraMutations(t *testing.T) {
	cell := func(name string, value int) string { return fmt.Sprintf(`%q: {"value": %d, "set": true}`, name, value) }
	mutate := func(op string, cells ...string) Event {
		const format = `{"op": %q, "source": {"keyspace": "k", "table": "t", "ts_ms": 1700000000000000}, "after": {%s}}`
		return mustRead(t, `{"p": 1, "c": 2}`, fmt.Sprintf(format, op, strings.Join(cells, ",")))
	}
	bound := func(field, method, typeName string) string {
		return fmt.Sprintf(`%q: {"method": %q, "values": [{"name": "c", "value": "5", "type": %q}]}`, field, method, typeName)
	}

	update := mutate("u", cell("p", 1), cell("c", 2), `"a": null`, `"b": {"value": null, "set": true}`)
	require.True(t, update.IsMutation)
	require.EqualValues(t, 1700000000000000, update.Time)
	require.Equal(t, "p=1 c=2 a=? b=NULL", spell(update, update.After))

	static := mutate("i", cell("p", 1), `"c": null`, cell("s", 3))
	require.Equal(t, "p=1 c=NULL s=3", spell(static, static.After))

	row := mutate("d", cell("p", 1), cell("c", 2), cell("a", 3))
	require.Equal(t, change.Delete, row.Op)
	require.Equal(t, "p=1 c=2 a=?", spell(row, row.Before))

	partition := mutate("d", cell("p", 1), `"c": null`)
	require.Equal(t, change.RangeDelete, partition.Op)
	require.Equal(t, "p=1 c=?", spell(partition, partition.Before))
	require.Equal(t, partition.Before, partition.After)

	const openEnd = `"_range_end": {"method": "INCL_END_BOUND"}`
	ranged := mutate("r", cell("p", 1), `"c": null`, bound(rangeStart, "EXCL_START_BOUND", "ReversedType(Int32Type)"), openEnd)
	require.Equal(t, "p=1 c=5", spell(ranged, ranged.Before))
	require.Equal(t, "p=1 c=?", spell(ranged, ranged.After))
	require.Equal(t, []change.Pair{
		{Key: change.BoundsKey, Value: "(]"}, {Key: change.OrderKey, Value: "text,number desc"},
	}, ranged.Source)
	require.Empty(t, ranged.Stale)

	unordered := mutate("r", cell("p", 1), `"c": null`, bound(rangeStart, "INCL_START_BOUND", "UUIDType"), openEnd)
	require.NotEmpty(t, unordered.Stale)
}

//go:build integration

package e2e

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv"
)

func january(day int) time.Time { return time.Date(2024, 1, day, 0, 0, 0, 0, time.UTC) }

// topicEvent is an event of the connector for PostgreSQL, in its table's own topic.
type topicEvent struct {
	table, op, snapshot, note string
	id, day                   int
	keyless                   bool
}

func (k topicSite) emit(events ...topicEvent) {
	for _, e := range events {
		table := cmp.Or(e.table, "t")
		const value = `{"op": %q, "after": {"id": %d, "note": %q}, "source": {"db": "shop", "schema": "public",
			"table": %q, "snapshot": %q, "ts_ms": %d, "txId": %d, "lsn": %[7]d}}`
		record := &kgo.Record{Topic: "shop." + table}
		record.Value = fmt.Appendf(nil, value,
			e.op, e.id, e.note, table, cmp.Or(e.snapshot, "false"), january(e.day).UnixMilli(), e.day)
		if !e.keyless {
			record.Key = fmt.Appendf(nil, `{"id": %d}`, e.id)
		}
		k.send(record)
	}
}

func (k topicSite) expire(topic string, before int64) {
	var upTo kadm.Offsets
	upTo.AddOffset(topic, 0, before, -1)
	_, err := kadm.NewClient(k.client).DeleteRecords(k.t.Context(), upTo)
	require.NoError(k.t, err)
}

func (k topicSite) queryOnDay(day int, sql string) string {
	at := january(day).Add(12 * time.Hour).Format(time.RFC3339)
	got := k.run("query", "--csv", "--duckdb", testenv.OfflineDuckDB(k.t), "--at", at, sql)
	return strings.ReplaceAll(got.stdout, "\r\n", "\n")
}

const idsOfT = "SELECT string_agg(id, ' ' ORDER BY id) AS ids FROM t"

func TestTopicsAreCutByTheirRecordsTimes(t *testing.T) {
	k := newTopicSite(t, 3)
	for day := 1; day <= 9; day++ {
		k.emit(topicEvent{op: "c", id: day, day: day}, topicEvent{table: "u", op: "c", id: day, day: day})
	}
	k.run("stream", "--once")
	k.run("compact")
	require.NotContains(t, k.run("status").stdout, "load behind")
	k.run("run", "--once")
	const counts = `SELECT (FROM t SELECT count(*)) AS t, (FROM u SELECT count(*)) AS u,
		(FROM t_history SELECT count(*)) AS h, (FROM u_versions SELECT count(DISTINCT valid_from)) AS v,
		(FROM changes SELECT count(*) WHERE op = 'c') AS c`
	equal(t, "the first day", k.queryOnDay(1, counts), "t,u,h,v,c\n1,1,1,1,2")
	equal(t, "the fifth day", k.queryOnDay(5, counts), "t,u,h,v,c\n5,5,5,5,10")
	require.NotContains(t, k.run("status").stdout, "stream lag")
}

func TestTopicsHealWithASnapshot(t *testing.T) {
	snapshot := func(day int) []topicEvent {
		return []topicEvent{
			{op: "r", snapshot: "first", id: 1, day: day},
			{op: "r", snapshot: "true", id: 2, day: day},
			{op: "r", snapshot: "last", id: 3, day: day},
		}
	}
	for name, damage := range map[string]func(topicSite){
		"an expired start": func(k topicSite) { k.expire("shop.t", 1) },
		"a record that names no table": func(k topicSite) {
			k.run("stream", "--once")
			k.send(kgo.StringRecord("noise"))
		},
		"a table that was left out": func(k topicSite) {
			k.emit(topicEvent{table: "u", op: "c", id: 1, day: 2})
			k.run("stream", "--once", "--include", "u")
			k.emit(topicEvent{op: "c", id: 8, day: 3})
			k.run("stream", "--once", "--include", "t")
		},
		"an accepted loss": func(k topicSite) {
			k.run("run", "--once")
			before := len(k.objects(store.Batches.Folder))
			for day := 3; day <= 4; day++ {
				k.emit(topicEvent{op: "c", id: day + 3, day: day})
				k.run("stream", "--once")
			}
			k.write(k.objects(store.Batches.Folder)[before], []byte("noise"))
			k.expect(0, args("accept-loss"), "snapshot")
		},
	} {
		t.Run(name, func(t *testing.T) {
			k := newTopicSite(t, 1)
			k.emit(append(snapshot(1), topicEvent{op: "c", id: 9, day: 2})...)
			damage(k)
			k.run("run", "--once")
			k.queryFails("FROM t", "stale", "take a blocking snapshot")
			k.expect(0, args("status"), "waiting for a snapshot")

			k.emit(snapshot(5)...)
			k.run("run", "--once")
			equal(t, "rows", k.query(idsOfT), "ids\n1 2 3")
		})
	}
}

func TestTopicsThatAreCompactedNeedNoStart(t *testing.T) {
	k := newTopicSite(t, 1)
	k.emit(topicEvent{op: "c", id: 1, day: 1}, topicEvent{op: "u", id: 1, day: 2})
	k.expire("shop.t", 1)
	policy := []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}
	_, err := kadm.NewClient(k.client).AlterTopicConfigs(t.Context(), policy, "shop.t")
	require.NoError(t, err)
	k.run("run", "--once")
	equal(t, "rows", k.query(idsOfT), "ids\n1")

	const unavailable = "__debezium_unavailable_value"
	k.emit(topicEvent{op: "u", id: 1, day: 3, note: unavailable}, topicEvent{op: "u", id: 2, day: 3, note: unavailable})
	k.run("run", "--once")
	k.queryFails("FROM t", "no earlier change has")
	k.emit(topicEvent{op: "u", id: 2, day: 4, note: "known"})
	k.run("run", "--once")
	equal(t, "values", k.query("SELECT count(note) AS n FROM t"), "n\n2")
}

func TestTopicsDoubleNoRowsOfAKeylessTable(t *testing.T) {
	k := newTopicSite(t, 1)
	row := func(op, snapshot string, id, day int) topicEvent {
		return topicEvent{op: op, snapshot: snapshot, id: id, day: day, keyless: true}
	}
	k.emit(row("r", "first", 1, 1), row("r", "last", 2, 1), row("c", "", 3, 2), row("c", "", 4, 3))
	k.run("stream", "--once")
	k.emit(row("c", "", 3, 2), row("c", "", 4, 3), row("c", "", 5, 3))
	k.run("stream", "--once")
	equal(t, "rows after a redelivery", k.query(idsOfT), "ids\n1 2 3 4 5")
	k.emit(row("r", "first", 1, 4), row("r", "last", 5, 4))
	k.run("run", "--once")
	equal(t, "rows after a second snapshot", k.query(idsOfT), "ids\n1 5")
	equal(t, "rows before it", k.queryOnDay(2, idsOfT), "ids\n1 2 3")
}

func TestTopicsOfMongoDB(t *testing.T) {
	k := newTopicSite(t, 1)
	k.configure("tables:\n\tt: {columns: {card.number: drop}}\n" +
		"\twaltrail.unreadable: {columns: {key: drop, value: drop}}\n")
	send := func(op, id, after string) {
		const value = `{"op": %q, "after": %s, "source": {"db": "shop", "collection": "t", "ts_ms": 1700000000000}}`
		k.send(kgo.KeyStringRecord(fmt.Sprintf(`{"id": %q}`, id), fmt.Sprintf(value, op, after)))
	}
	document := func(id, fields string) string { return fmt.Sprintf("%q", `{"_id": `+id+", "+fields+"}") }
	const objectID = `{"$oid": "68122a1c92da88b53346576c"}`
	send("r", objectID, document(objectID, `"name": "old"`))
	send("u", objectID, document(objectID, `"name": "KEPT-canary", "card": {"number": "GONE-canary"}`))
	send("c", "2", document(`{"$numberLong": "2"}`, `"name": "b"`))
	send("u", "2", "null")
	send("d", "2", "null")
	send("c", `"c"`, document(`"c"`, `"name": "c"`))
	k.send(&kgo.Record{Key: []byte(`{"id": "\"c\""}`)})
	logs := k.run("run", "--once").stderr
	equal(t, "documents", k.query("SELECT _id, document->>'name' AS name FROM shop.t"),
		"_id,name\n68122a1c92da88b53346576c,KEPT-canary")
	checkCanaries(t, k.archive, logs)

	send("u", objectID, "null")
	k.run("run", "--once")
	k.queryFails("FROM shop.t", "stale")
}

func TestTopicsOfCassandraApplyTTLsAndStaticColumns(t *testing.T) {
	k := newTopicSite(t, 1)
	send := func(op string, p int, c string, day int, column, expires string) {
		const value = `{"op": %q, "source": {"keyspace": "shop", "table": "t", "ts_ms": %d}, "after": {"p": {"value": %d,
			"set": true}, "c": {"value": %s, "set": true}, %q: {"value": "x", "deletion_ts": %s, "set": true}}}`
		k.send(kgo.KeyStringRecord(fmt.Sprintf(`{"p": %d, "c": %s}`, p, c),
			fmt.Sprintf(value, op, january(day).UnixMicro(), p, c, column, expires)))
	}
	third := fmt.Sprint(january(3).UnixMicro())
	send("i", 1, "1", 1, "a", third)
	send("i", 1, "2", 1, "a", "null")
	send("u", 1, "2", 2, "a", third)
	send("i", 1, "3", 1, "a", fmt.Sprint(time.Now().Add(time.Hour).UnixMicro()))
	send("u", 1, "null", 1, "s", "null")
	send("u", 2, "null", 1, "s", "null")
	k.run("run", "--once")
	const rows = "SELECT p, c, a, s FROM shop.t ORDER BY p, c"
	equal(t, "rows today", k.query(rows), lines("p,c,a,s", "1,2,NULL,x", "1,3,x,x", "2,NULL,NULL,x"))
	equal(t, "rows before the TTL ended", k.queryOnDay(2, rows),
		lines("p,c,a,s", "1,1,x,x", "1,2,x,x", "1,3,x,x", "2,NULL,NULL,x"))
}

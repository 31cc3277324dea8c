//go:build integration

package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestTopicsTakeBackWhatForwardSends(t *testing.T) {
	s := newSite(t)
	_, kafka := testenv.StartKafka(t, nil)
	registry := srfake.New()
	defer registry.Close()
	s.sql(`CREATE TABLE things (id int PRIMARY KEY, flag boolean, big bigint, ratio double precision, small real, price numeric, cost numeric(9,2), day date, at timestamp, zoned timestamptz, blob bytea, note text, tags text[], counts integer[]);
ALTER TABLE things ALTER note SET STORAGE EXTERNAL; CREATE TABLE plain (id int PRIMARY KEY, note text); CREATE TABLE loose (n int); ALTER TABLE loose REPLICA IDENTITY FULL;
INSERT INTO things VALUES (1, true, 9007199254740993, 'NaN', 1.1, -0.050, -1.28, '0044-03-15 BC', 'infinity', '12026-01-02 03:04:05.678+00', '\x00ff', U&'\FFFDbase64:"', '{a,NULL,"b c"}', '{{1},{2}}'),
(2, NULL, NULL, 1e-300, '-Infinity', 'NaN', 0, 'infinity', '1969-12-31 23:59:59.999999', '0044-01-01 BC', '', repeat('large', 1000), '{}', '{-1}');
INSERT INTO plain SELECT n, 'n' || n FROM generate_series(1, 3000) n; INSERT INTO loose VALUES (1), (1), (2)`)
	s.run("stream", "--once")
	s.sql(`UPDATE things SET big = 7 WHERE id = 2; INSERT INTO things (id) VALUES (3); UPDATE things SET id = 4 WHERE id = 1; DELETE FROM plain WHERE id % 3 = 0; UPDATE plain SET id = -id WHERE id % 7 = 0;
DELETE FROM loose WHERE n = 2; UPDATE loose SET n = 5`)
	s.run("stream", "--once")
	for prefix, flags := range map[string][]string{"json": {"--schemas"}, "avro": {"--registry", registry.URL()}, "bare": {"--table", "plain"}} {
		t.Run(prefix, func(t *testing.T) {
			s := s.clone(t)
			s.run(append(
				args("forward", "--sink", prefix, "--to", "kafka://"+kafka.URL, "--topic", prefix+".{schema}.{table}"),
				flags...)...)
			back := siteAt(t, "kafka://"+kafka.URL+"/"+prefix)
			back.env = append(back.env, "WALTRAIL_SOURCE_REGISTRY="+registry.URL())
			back.run("doctor")
			for kill := range 4 {
				process := back.startStreaming("stream", "--batch-size", "16KiB")
				time.Sleep(time.Duration(kill*40) * time.Millisecond)
				process.Stop(os.Kill)
			}
			back.run("run", "--once")
			back.checkSeq()
			back.run("verify")
			equal(t, "offsets that are doubled, and unreadable records",
				back.duck(`SELECT count(*) - count(DISTINCT source), count(*) FILTER (table_name = 'unreadable') FROM raw WHERE op IN ('c', 'u', 'd')`),
				"0|0")
			equal(t, "deletes", back.duck("SELECT count(*) FROM raw WHERE op = 'd' AND table_name = 'plain'"), "1286")
			restored := s.db.NewDatabase(t)
			want := s.db.Rows(t)
			back.run("restore", "--to", restored.URL())
			if prefix == "bare" {
				want = slices.DeleteFunc(want, func(row string) bool { return !strings.HasPrefix(row, "public.plain") })
			}
			sameLines(t, restored.Rows(t), want)
			equal(t, "the warehouse", back.query("SELECT count(*) AS n FROM public.plain"), "n\n2000")
		})
	}
}

type topicSite struct {
	*site
	client *kgo.Client
}

func newTopicSite(t *testing.T, partitions int) topicSite {
	t.Parallel()
	_, kafka := testenv.StartKafka(t, nil, kfake.DefaultNumPartitions(partitions))
	client, err := kgo.NewClient(kgo.SeedBrokers(kafka.URL), kgo.AllowAutoTopicCreation(), kgo.DisableClientMetrics())
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return topicSite{siteAt(t, "kafka://"+kafka.URL+"/shop"), client}
}

func (k topicSite) send(records ...*kgo.Record) {
	for _, record := range records {
		record.Topic = cmp.Or(record.Topic, "shop.t")
	}
	require.NoError(k.t, k.client.ProduceSync(k.t.Context(), records...).FirstErr())
}

func sqlServerEvent(op string, lsn, serial, id int, name string) *kgo.Record {
	row := fmt.Sprintf(`{"id": %d, "name": %q}`, id, name)
	images := map[bool]string{true: `"before": ` + row + `, "after": null`, false: `"before": null, "after": ` + row}[op == "d"]
	return kgo.KeyStringRecord(fmt.Sprintf(`{"id": %d}`, id), fmt.Sprintf(
		`{%s, "op": %q, "ts_ms": 1, "source": {"connector": "sqlserver", "name": "shop", "db": "erp", "schema": "dbo", "table": "t", "ts_ms": %d,
"commit_lsn": "00000027:%08x:0009", "change_lsn": "00000027:%08[4]x:0002", "event_serial_no": %d}}`,
		images,
		op,
		1700000000000+lsn,
		lsn,
		serial,
	))
}

func TestTopicsOfSQLServer(t *testing.T) {
	k := newTopicSite(t, 1)
	k.expect(1, args("stream", "--once"), "no topic is called shop")
	tombstone := func(id int) *kgo.Record { return &kgo.Record{Key: fmt.Appendf(nil, `{"id": %d}`, id)} }
	events := func() []*kgo.Record {
		return []*kgo.Record{
			sqlServerEvent("c", 9, 1, 1, "a"),
			sqlServerEvent("c", 10, 1, 2, "b"),
			sqlServerEvent("u", 11, 2, 1, "c"),
			sqlServerEvent("d", 16, 1, 2, "b"),
			tombstone(2),
			sqlServerEvent("c", 16, 2, 3, "b"),
			sqlServerEvent("c", 17, 1, 2, "again"),
			sqlServerEvent("c", 18, 1, 4, "d"),
		}
	}
	k.send(events()...)
	k.run("stream", "--once")
	// The connector has crashed and sends some again. Compaction has left only a tombstone of row 4's delete.
	k.send(events()[:5]...)
	stray := func(value string) *kgo.Record { return &kgo.Record{Topic: "shop.stray", Value: []byte(value)} }
	k.send(stray("\xffKEPT-canary"), stray(`{"op": "c"}`), stray("\x00\x00\x00\x00\x07avro"))
	k.send(tombstone(4), sqlServerEvent("u", 19, 2, 3, "last"))
	k.send(&kgo.Record{Topic: "shop.transaction", Value: []byte(`{"status": "BEGIN", "id": "1"}`)},
		&kgo.Record{Topic: "shopping", Value: []byte("another prefix")})
	k.expect(0, args("run", "--once"), "archived as it is")
	equal(t, "changes", k.duck("SELECT string_agg(op || coalesce(after['id'], before['id']), ' ' ORDER BY seq) FROM raw WHERE table_name = 't' AND op <> 's'"),
		"c1 c2 u1 d2 c3 c2 c4 d4 u3")
	equal(t, "rows", k.query("SELECT id, name FROM dbo.t ORDER BY id"), "id,name\n1,c\n2,again\n3,last")
	equal(t, "raw records",
		k.query(`SELECT count(*) AS n, min(hex(value)) FILTER ("offset" = 0) AS first FROM waltrail.unreadable`),
		"n,first\n3,FF4B4550542D63616E617279")
	k.expect(0, args("status"), "19 records; 4 duplicates", "3 unreadable")
	k.expect(0, args("history", "dbo.t", "1"), "update")
	k.expect(2, args("diff"), "no rows to compare")
	k.expect(2, args("stream", "--tables", "{t: {columns: {name: drop}}}"), "waltrail.unreadable")

	k.send(sqlServerEvent("c", 20, 1, 5, "lost"), sqlServerEvent("c", 21, 1, 6, "GONE-canary"))
	var upTo kadm.Offsets
	upTo.AddOffset("shop.t", 0, 16, -1)
	_, err := kadm.NewClient(k.client).DeleteRecords(t.Context(), upTo)
	require.NoError(t, err)
	k.configure("tables:\n\tt: {columns: {name: hash}}\n\twaltrail.unreadable: {columns: {key: drop, value: drop}}\n")
	k.send(stray("GONE-canary"))
	logs := k.expect(0, args("run", "--once"), "lost the offsets from 15 to 15").stderr
	k.expect(0, args("status"), "STALE")
	checkCanaries(t, k.archive, logs)
	k.run("copy", "dbo.t")
	k.send(sqlServerEvent("r", 0, 0, 7, "snapshot"))
	k.run("run", "--once")
	equal(t, "rows after a new start", k.query("SELECT id FROM dbo.t"), "id\n7")

	edited := func(record *kgo.Record, from, to string) *kgo.Record {
		record.Value = bytes.Replace(record.Value, []byte(from), []byte(to), 1)
		return record
	}
	badKey := sqlServerEvent("u", 40, 2, 8, "b")
	badKey.Key = []byte("Struct{id=8}")
	k.send(edited(sqlServerEvent("d", 30, 1, 7, "a"), `"name"`, `"note": null, "name"`),
		edited(sqlServerEvent("c", 30, 1, 8, "a"), `"name"`, `"note": "new", "name"`),
		edited(sqlServerEvent("c", 31, 1, 9, "GONE-canary"), "erp", "erp2"))
	k.run("run", "--once")
	equal(t, "a create at its delete's position, with a new column", k.query("SELECT id, note FROM dbo.t"),
		"id,note\n8,new")
	checkCanaries(t, k.archive)
	k.send(badKey)
	k.run("run", "--once")
	k.expect(0, args("status"), "STALE: one of its records could not be read")
}

// An update of several keys comes as the deletes and then the inserts, each pair at one change_lsn.
func TestTopicsOfSQLServerKeepChangesWhosePositionFalls(t *testing.T) {
	k := newTopicSite(t, 1)
	event := func(op string, place, id int) *kgo.Record {
		record := sqlServerEvent(op, 10, 1, id, "a")
		record.Value = bytes.Replace(record.Value, []byte(":0002"), fmt.Appendf(nil, ":%04x", place), 1)
		return record
	}
	k.send(sqlServerEvent("c", 8, 1, 1, "a"), sqlServerEvent("c", 9, 1, 2, "a"), event("d", 1, 1), event("d", 2, 2))
	k.run("stream", "--once")
	k.send(event("d", 2, 2), event("c", 1, 2))
	k.run("stream", "--once")
	k.send(sqlServerEvent("c", 9, 1, 2, "a"), event("d", 1, 1), event("d", 2, 2), event("c", 1, 2), event("c", 2, 3))
	k.run("stream", "--once")
	equal(
		t,
		"changes",
		k.duck(
			"SELECT string_agg(op || coalesce(after['id'], before['id']), ' ' ORDER BY seq) FROM raw WHERE op <> 's'",
		),
		"c1 c2 d1 d2 c2 c3",
	)
}

func TestTopicsThatGainPartitionsMakeTheirTablesStale(t *testing.T) {
	k := newTopicSite(t, 1)
	event := func(topic, table string, lsn int) *kgo.Record {
		record := sqlServerEvent("c", lsn, 1, lsn, "a")
		record.Topic, record.Value = topic, bytes.Replace(record.Value, []byte(`"table": "t"`),
			fmt.Appendf(nil, `"table": %q`, table), 1)
		return record
	}
	grow := func(topic string) {
		answers, err := kadm.NewClient(k.client).CreatePartitions(t.Context(), 2, topic)
		require.NoError(t, cmp.Or(err, answers.Error()))
	}
	stale := func() string {
		var names []string
		for _, table := range k.status().Tables {
			if table.Stale != "" {
				names = append(names, table.String())
			}
		}
		slices.Sort(names)
		return strings.Join(names, " ")
	}
	k.send(event("shop.shared", "a", 1), event("shop.shared", "b", 2), event("shop.c", "c", 3))
	k.run("run", "--once")
	k.send(event("shop.d", "d", 4))
	k.run("run", "--once")
	equal(t, "stale tables after a new topic", stale(), "")

	grow("shop.shared")
	k.expect(0, args("run", "--once"), "gained partitions")
	equal(t, "stale tables after growth while stopped", stale(), "dbo.a dbo.b")

	streamer := k.startStreaming("stream")
	grow("shop.c")
	k.awaitLog(streamer, "gained partitions")
	k.stop(streamer)
	k.run("run", "--once")
	equal(t, "stale tables after growth while streaming", stale(), "dbo.a dbo.b dbo.c")

	k.run("copy", "dbo.a")
	k.send(event("shop.shared", "a", 5))
	k.run("run", "--once")
	equal(t, "stale tables after a new start", stale(), "dbo.b dbo.c")
	equal(t, "its rows", k.query("SELECT id FROM dbo.a"), "id\n5")
	k.run("verify")
}

func TestTopicsThatAreReplacedLeaveAGap(t *testing.T) {
	k := newTopicSite(t, 1)
	k.send(sqlServerEvent("c", 1, 1, 1, "old"))
	k.run("stream", "--once")
	_, err := kadm.NewClient(k.client).DeleteTopic(t.Context(), "shop.t")
	require.NoError(t, err)
	k.client.PurgeTopicsFromClient("shop.t")
	k.send(sqlServerEvent("c", 2, 1, 2, "new"), sqlServerEvent("c", 3, 1, 3, "new"))
	k.expect(0, args("stream", "--once"), "has been replaced")
	equal(t, "changes",
		k.duck("SELECT string_agg(op || coalesce(after['id'], ''), ' ' ORDER BY seq) FROM raw WHERE op <> 's'"),
		"c1 g c2 c3")
}

func TestTopicsOfCassandra(t *testing.T) {
	k := newTopicSite(t, 3)
	random := rand.New(rand.NewPCG(5, 6))
	// The model applies the mutations in the order of their write times.
	type row struct {
		inserted bool
		cells    map[string]string
	}
	model := map[[2]int]*row{}
	var records []*kgo.Record
	const mutations = 600
	for n := range mutations {
		part := random.IntN(6)
		cluster := random.IntN(14)
		cell := func(value string) string { return `{"value": ` + value + `, "deletion_ts": null, "set": true}` }
		fields := map[string]string{
			"p":            cell(strconv.Itoa(part)),
			"c":            cell(strconv.Itoa(cluster)),
			"a":            "null",
			"b":            "null",
			"_range_start": "null",
			"_range_end":   "null",
		}
		op := "d"
		switch kind := random.IntN(40); {
		case kind == 0:
			fields["c"] = "null"
			maps.DeleteFunc(model, func(key [2]int, _ *row) bool { return key[0] == part })
		case kind < 4:
			last := cluster + random.IntN(5)
			open := random.IntN(2)
			bound := func(method string, value int) string {
				return fmt.Sprintf(`{"method": %q, "values": [{"name": "c", "value": "%d", "type": "org.apache.cassandra.db.marshal.Int32Type"}]}`,
					method, value)
			}
			op, fields["c"], fields["_range_start"], fields["_range_end"] = "r", "null", bound(
				[]string{"INCL_START_BOUND", "EXCL_START_BOUND"}[open],
				cluster,
			), bound("EXCL_END_BOUND", last)
			maps.DeleteFunc(model,
				func(key [2]int, _ *row) bool { return key[0] == part && key[1] >= cluster+open && key[1] < last })
		case kind < 8:
			delete(model, [2]int{part, cluster})
		default:
			r := cmp.Or(model[[2]int{part, cluster}], &row{cells: map[string]string{}})
			op = []string{"i", "u"}[kind%2]
			model[[2]int{part, cluster}] = r
			name := []string{"a", "b"}[random.IntN(2)]
			r.inserted, r.cells[name], fields[name] = r.inserted ||
				op == "i", fmt.Sprint("v", n), cell(fmt.Sprintf(`"v%d"`, n))
			if random.IntN(4) == 0 {
				fields[name] = cell("null")
				delete(r.cells, name)
			}
		}
		var after []string
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			after = append(after, fmt.Sprintf("%q: %s", name, fields[name]))
		}
		for node := range 3 {
			records = append(records, &kgo.Record{
				Headers: []kgo.RecordHeader{{Key: "node", Value: fmt.Append(nil, "node", node)}},
				Key: fmt.Appendf(nil, `{"p": %d, "c": %s}`, part,
					map[bool]string{true: "null", false: strconv.Itoa(cluster)}[fields["c"] == "null"]),
				Value: fmt.Appendf(nil, `{"op": %q, "ts_ms": 1, "source": {"connector": "cassandra", "cluster": "one", "file": "CommitLog-7-%d.log", "pos": %d, "keyspace": "shop", "table": "t", "ts_ms": %d}, "after": {%s}}`,
					op, node, random.IntN(1e6), 1700000000000000+n, strings.Join(after, ", ")),
			})
		}
	}
	random.Shuffle(len(records), reflect.Swapper(records))
	for part := range slices.Chunk(records, 700) {
		k.send(part...)
		k.run("run", "--once")
	}
	want := []string{"p,c,a,b"}
	for _, key := range slices.SortedFunc(maps.Keys(model), func(a, b [2]int) int { return slices.Compare(a[:], b[:]) }) {
		if r := model[key]; r.inserted || len(r.cells) > 0 {
			want = append(want,
				fmt.Sprintf("%d,%d,%s,%s", key[0], key[1], cmp.Or(r.cells["a"], "NULL"), cmp.Or(r.cells["b"], "NULL")))
		}
	}
	equal(t, "rows", k.query("SELECT p, c, a, b FROM shop.t ORDER BY p::int, c::int"), lines(want...))
	equal(t, "mutations", k.duck("SELECT count(*), count(*) FILTER (op = 'x') > 30 FROM raw WHERE op <> 's'"),
		fmt.Sprint(mutations, "|true"))
	k.expect(0, args("status"), "1200 duplicates (66.7%)", "node     node2", "node behind")
	k.run("verify")
	k.expect(0, args("history", "t", "3", "4"), "insert")
	equal(
		t,
		"forwarded mutations",
		strings.Count(k.run("forward", "--to", "-", "--operation", "insert,update,delete,delete-range").stdout,
			`"table":"t"`),
		mutations,
	)
	equal(t, "replayed rows", strings.Count(k.run("replay", "--to", "-", "--snapshot").stdout, `"op":"r"`), len(want)-1)
}

func TestTopicsOfCassandraAreErased(t *testing.T) {
	k := newTopicSite(t, 1)
	send := func(op, cluster string, at int64, more string) {
		k.send(kgo.KeyStringRecord(`{"p": 1, "c": `+cluster+`}`,
			fmt.Sprintf(`{"op": %q, "source": {"keyspace": "shop", "table": "t", "ts_ms": %d, "snapshot": true},
"after": {"p": {"value": 1, "set": true}, "c": {"value": %s, "set": true}%s}}`, op, at, cluster, more)))
	}
	bound := func(name string, value int) string {
		return fmt.Sprintf(
			`, "_range_%s": {"method": "INCL_%s_BOUND", "values": [{"name": "c", "value": "%d", "type": "Int32Type"}]}`,
			name,
			strings.ToUpper(name),
			value,
		)
	}
	const at = 1700000000000000
	for _, cluster := range []string{"2", "3", "9"} {
		send("i", cluster, at, `, "a": {"value": "KEPT-canary", "set": true}, "b": null`)
	}
	send("r", "null", at+1, `, "a": null, "b": null`+bound("start", 2)+bound("end", 5))
	send("u", "null", at+2, `, "a": {"value": "ann", "set": true}, "b": null`)
	send("u", "null", at+3, `, "a": null, "b": {"value": "GONE-canary", "set": true}`)
	k.run("run", "--once")
	k.expect(0, args("erase", "--table", "t", "--where", "c=2"), "range tombstone")
	k.run("erase", "--table", "t", "--where", "a=ann")
	k.run("run", "--once")
	equal(t, "rows", k.query("SELECT c FROM shop.t"), "c\n9")
	checkCanaries(t, k.archive)
	// A write time in nanoseconds must not stop the stream.
	send("i", "1", at*1000, "")
	k.expect(0, args("run", "--once"), "archived as it is")
}

package events

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/historycache"
	"github.com/waltrail/waltrail/functions/forward/routing"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

var row = batchtest.Row

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// summary writes an event as its step, op, topic, key, value and headers. Of an envelope it shows only the new row.
func summary(event Event) string {
	var envelope struct{ After, Source json.RawMessage }
	value := event.Value
	if json.Unmarshal(value, &envelope) == nil && envelope.Source != nil {
		value = envelope.After
	}
	line := fmt.Sprintf("%d %c %s %s %s", event.Step, event.Op, event.Topic, event.Key, value)
	for _, header := range event.Headers {
		line += " " + header.Key + "=" + header.Value
	}
	if event.Rejected != "" {
		line += " rejected"
	}
	return strings.Join(strings.Fields(line), " ")
}

func TestEventsOfAChange(t *testing.T) {
	archive := batchtest.New(t, storetest.NewMemory())
	users := archive.Create(batchtest.Table(1, "users", "org"))
	outbox := archive.Create(batchtest.Table(2, "outbox", "aggregatetype", "aggregateid", "payload"))
	// A setting that names this later column means org in the schema above too.
	archive.Alter(batchtest.Table(1, "users", "tenant"), change.Marker{})
	archive.Cut()
	history := historycache.New(archive.Store)
	defer history.Close()

	onlyA := func(s *routing.Settings) { s.Where = rowfilter.Filter{"tenant": {"a"}} }
	documents := func(s *routing.Settings) {
		s.Traits = sink.Traits{Form: sink.Documents}
		s.Encoding.Format = debezium.Document
	}
	asOutbox := func(s *routing.Settings) { s.Outbox = must(tablefilter.Parse([]string{"outbox"})) }
	message := func(prefix, content string) change.Change {
		details := []change.Pair{{Key: "prefix", Value: prefix}, {Key: "content", Value: content}}
		return change.Change{Op: change.Message, Details: details}
	}

	tests := []struct {
		name   string
		adjust func(*routing.Settings)
		change change.Change
		want   []string
	}{{
		name:   "insert",
		change: batchtest.Insert(users, row("1", "a")),
		want:   []string{`0 c users {"id":1} {"id":1,"org":"a"}`},
	}, {
		name:   "a tombstone follows a delete",
		change: batchtest.Delete(users, row("1", "a")),
		want:   []string{`0 d users {"id":1} null`, `1 d users {"id":1}`},
	}, {
		name:   "a key that rows share gets no tombstone",
		adjust: func(s *routing.Settings) { s.Key = []string{"org"} },
		change: batchtest.Delete(users, row("1", "a")),
		want:   []string{`0 d users {"org":"a"} null`},
	}, {
		name:   "a key change is a delete and a create, which has the TOAST values",
		change: batchtest.Update(users, row("1", "a"), row("2", batchtest.Unsent)),
		want: []string{
			`0 d users {"id":1} null __debezium.newkey={"id":2}`,
			`1 d users {"id":1}`,
			`2 c users {"id":2} {"id":2,"org":"a"} __debezium.oldkey={"id":1}`,
		},
	}, {
		name:   "a key that does not fit its type is its text",
		change: batchtest.Insert(users, row("x", "a")),
		want:   []string{`0 c users {"id":"x"} {"id":"x","org":"a"}`},
	}, {
		name:   "an update into the filter is a create",
		adjust: onlyA,
		change: batchtest.Update(users, row("1", "b"), row("1", "a")),
		want:   []string{`2 c users {"id":1} {"id":1,"org":"a"}`},
	}, {
		name:   "an update out of the filter is a delete",
		adjust: onlyA,
		change: batchtest.Update(users, row("1", "a"), row("1", "b")),
		want:   []string{`0 d users {"id":1} null`, `1 d users {"id":1}`},
	}, {
		name:   "a row that may be another tenant's is not sent",
		adjust: onlyA,
		change: batchtest.Delete(users, row("1", batchtest.Unsent)),
	}, {
		name: "an excluded column stays excluded under its other name",
		adjust: func(s *routing.Settings) {
			s.ExcludedColumns = []routing.ColumnName{must(routing.ParseColumn("users.tenant"))}
		},
		change: batchtest.Insert(users, row("1", "a")),
		want:   []string{`0 c users {"id":1} {"id":1}`},
	}, {
		name:   "an operation that is not listed",
		adjust: func(s *routing.Settings) { s.Ops = []change.Op{change.Delete} },
		change: batchtest.Insert(users, row("1", "a")),
	}, {
		name:   "a document",
		adjust: documents,
		change: batchtest.Update(users, nil, row("1", "a")),
		want:   []string{`0 u users 1 {"id":1,"org":"a","__seq":1}`},
	}, {
		name:   "a deleted document has no value",
		adjust: documents,
		change: batchtest.Delete(users, row("1", "a")),
		want:   []string{`0 d users 1`},
	}, {
		name: "the cache keys of the old row and the new, once each",
		adjust: func(s *routing.Settings) {
			s.Traits = sink.Traits{Form: sink.Keys}
			for _, text := range []string{"{table}:{key}", "users=org:{org}"} {
				s.Invalidate = append(s.Invalidate, must(routing.ParseCacheKey(text)))
			}
		},
		change: batchtest.Update(users, row("1", "a"), row("1", "b")),
		want:   []string{"0 u users:1", "0 u org:a", "0 u org:b"},
	}, {
		name:   "an outbox's insert",
		adjust: asOutbox,
		change: batchtest.Insert(outbox, row("1", "Order", "7", "text")),
		want:   []string{"0 c outbox.event.Order 7 text id=1 type="},
	}, {
		name:   "an outbox's delete is dropped",
		adjust: asOutbox,
		change: batchtest.Delete(outbox, row("1", "Order", "7", "text")),
	}, {
		name: "an outbox message, for a sink with no headers",
		adjust: func(s *routing.Settings) {
			s.OutboxPrefix = "out"
			s.Traits.Headers = false
		},
		change: message("out", `{"id": 1, "aggregatetype": "A", "aggregateid": 7, "type": "T", "payload": "x"}`),
		want: []string{`0 m outbox.event.A 7 ` +
			`{"id":"1","aggregatetype":"A","aggregateid":"7","type":"T","payload":"x","seq":1,"step":0} id=1 type=T`},
	}, {
		name:   "a message that was too large",
		change: change.Change{Op: change.Message, Details: []change.Pair{{Key: change.ContextErrorKey, Value: "x"}}},
		want:   []string{"0 m cdc.message rejected"},
	}, {
		name:   "a logical message",
		change: message("note", "hello"),
		want:   []string{`0 m cdc.message {"prefix":"note"}`},
	}, {
		name:   "a schema change",
		change: change.Change{Op: change.Schema, Table: users},
		want:   []string{`0 s cdc {"databaseName":"shop"}`},
	}}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			settings := routing.Settings{
				Encoding: debezium.Options{Format: debezium.Envelope},
				Traits:   sink.Traits{Headers: true, Binary: true, Tombstones: true},
				Topic:    must(routing.ParseTopic("{table}")),
				Ops:      []change.Op{change.Insert, change.Update, change.Delete, change.Message, change.Schema},
			}
			if test.adjust != nil {
				test.adjust(&settings)
			}
			shaper := New(routing.New(settings, "shop", history, slog.New(slog.DiscardHandler)))

			test.change.Seq = 1
			events, err := shaper.Shape(t.Context(), changefeed.Item{Change: &test.change})
			require.NoError(t, err)
			var got []string
			for _, event := range events {
				got = append(got, summary(event))
			}
			require.Equal(t, test.want, got)
		})
	}
}

func TestKeyHashDependsOnTheKeyAlone(t *testing.T) {
	users := batchtest.Table(1, "users", "org")
	hash := func(step int64, values ...string) uint16 {
		insert := batchtest.Insert(&users, row(values...))
		return keyHash(changefeed.Item{Change: &insert, Step: step * stepsPerItem})
	}
	require.Zero(t, hash(0, "1", "a"), "a change with one row needs none")
	require.Equal(t, hash(1, "1", "a"), hash(5, "1", "b"))
	require.NotEqual(t, hash(1, "1", "a"), hash(1, "2", "a"))
}

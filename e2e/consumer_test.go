//go:build integration

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type fields = map[string]json.RawMessage

// envelope is an event as a consumer of Debezium reads it.
type envelope struct {
	Op            string
	Before, After fields
	Seq, Step     int64
	Source        struct {
		Schema, Table           string
		Details, Exact, Context map[string]string
		Unchanged               []string
	}
	TableChanges []struct {
		ID    string
		Table *layout
	}
}

type layout struct {
	PrimaryKeyColumnNames []string
	Columns               []struct {
		ID   int
		Name string
	}
}

func decode[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatalf("%v: %.500s", err, text)
	}
	return value
}

func envelopes(t *testing.T, printed string) (events []envelope) {
	t.Helper()
	for line := range strings.Lines(printed) {
		events = append(events, decode[envelope](t, []byte(line)))
	}
	return events
}

func (e envelope) table() string { return e.Source.Schema + "." + e.Source.Table }

func (e envelope) place() [2]int64 { return [2]int64{e.Seq, e.Step} }

// heldRow has JSON by column id.
type heldRow map[int]string

// agrees ignores the columns that only one has, since adding or dropping a column sends no rows.
func (r heldRow) agrees(other heldRow) bool {
	for id, value := range r {
		if theirs, found := other[id]; found && theirs != value {
			return false
		}
	}
	return true
}

// consumer keeps any tables from their events, following the schema changes.
type consumer struct {
	t       *testing.T
	layouts map[string]*layout
	// tables has rows by key, which is "" for all rows of a table that has none.
	tables map[string]map[string][]heldRow
}

func (c *consumer) read(e envelope, image fields) (key string, row heldRow) {
	l := c.layouts[cmp.Or(e.Source.Details["partition"], e.table())]
	row = heldRow{}
	for _, column := range l.Columns {
		if value, found := image[column.Name]; found && !slices.Contains(e.Source.Unchanged, column.Name) {
			row[column.ID] = string(value)
		}
	}
	for _, name := range l.PrimaryKeyColumnNames {
		key += string(image[name]) + ","
	}
	return key, row
}

func (c *consumer) apply(events []envelope) {
	var announced []envelope
	for _, e := range events {
		// The deletes that a schema change causes are of rows in the layout before it.
		if len(announced) > 0 && (e.Op != "d" || e.Seq != announced[0].Seq) {
			c.learn(announced[0])
			announced = nil
		}
		if c.tables[e.table()] == nil || e.Op == "t" {
			c.tables[e.table()] = map[string][]heldRow{}
		}
		switch e.Op {
		case "s":
			announced = []envelope{e}
		case "c", "r", "u", "d":
			c.change(e, c.tables[e.table()])
		}
	}
	for _, e := range announced {
		c.learn(e)
	}
}

func (c *consumer) learn(e envelope) {
	if change := e.TableChanges[0]; change.Table != nil {
		c.layouts[strings.NewReplacer(`"."`, ".", `""`, `"`).Replace(change.ID[1:len(change.ID)-1])] = change.Table
	}
}

func (c *consumer) change(e envelope, rows map[string][]heldRow) {
	key, row := c.read(e, e.After)
	if e.Op == "d" {
		key, _ = c.read(e, e.Before)
	}
	if key != "" {
		for _, earlier := range rows[key] {
			maps.Copy(earlier, row)
			row = earlier
		}
		rows[key] = []heldRow{row}
		if e.Op == "d" {
			delete(rows, key)
		}
		return
	}
	if _, old := c.read(e, e.Before); e.Before != nil {
		rows[""] = without(rows[""], old)
	}
	if e.After != nil {
		rows[""] = append(rows[""], row)
	}
}

// without removes one row that agrees, the one that shares most columns if there are several.
func without(rows []heldRow, gone heldRow) []heldRow {
	shared := func(row heldRow) (count int) {
		for id := range row {
			count += min(1, len(gone[id]))
		}
		return count
	}
	slices.SortStableFunc(rows, func(a, b heldRow) int { return shared(b) - shared(a) })
	if i := slices.IndexFunc(rows, gone.agrees); i >= 0 {
		return slices.Delete(rows, i, i+1)
	}
	return rows
}

// checkForward demands that the events, applied in order, give the rows of a snapshot, and that history gives the same events as the batches.
func (s *site) checkForward() {
	s.t.Helper()
	flags := args("--to", "-", "--decimals", "string")
	printed := s.run(append(args("forward"), flags...)...).stdout
	events := envelopes(s.t, printed)
	followed := &consumer{s.t, map[string]*layout{}, map[string]map[string][]heldRow{}}
	followed.apply(events)
	fresh := &consumer{s.t, followed.layouts, map[string]map[string][]heldRow{}}
	fresh.apply(envelopes(s.t, s.run(append(args("replay", "--snapshot"), flags...)...).stdout))
	for table, byKey := range fresh.tables {
		for key, rows := range byKey {
			for _, row := range rows {
				had := followed.tables[table][key]
				if followed.tables[table][key] = without(had, row); len(followed.tables[table][key]) == len(had) {
					s.t.Fatalf("the events leave %s without %.300s; it has %.300s", table, fmt.Sprint(row),
						fmt.Sprint(had))
				}
			}
		}
	}
	for table, byKey := range followed.tables {
		if left := slices.Concat(slices.Collect(maps.Values(byKey))...); len(left) > 0 {
			s.t.Fatalf("the events leave %s with too many rows: %.300s", table, fmt.Sprint(left))
		}
	}
	for i := 1; i < len(events); i++ {
		last := events[i-1].place()
		next := events[i].place()
		equal(s.t, fmt.Sprint(next, " rises from ", last), slices.Compare(last[:], next[:]), -1)
	}
	// A start behind the first change has no batch to begin with.
	if replayed := s.run(append(args("replay", "--from", "2"), flags...)...).stdout; len(events) > 0 {
		_, rest, _ := strings.Cut(printed, "\n")
		sameRows(s.t, timeless(replayed), timeless(map[bool]string{true: rest, false: printed}[events[0].Seq == 1]))
	}
}

var processingTime = regexp.MustCompile(`"op":"(.)","ts_ms":\d+,"ts_us":\d+,"ts_ns":\d+`)

func timeless(printed string) []string {
	return strings.Split(processingTime.ReplaceAllString(printed, `"op":"$1"`), "\n")
}

// records returns all that the topics which match have, by topic, partition and offset.
func records(t *testing.T, address, topics string, options ...kgo.Opt) (all []*kgo.Record) {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(address), kgo.ConsumeRegex(),
		kgo.ConsumeTopics(topics), kgo.FetchMaxWait(50*time.Millisecond))...)
	require.NoError(t, err)
	defer client.Close()
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), client)
	require.NoError(t, err)
	ends := kmsg.NewPtrListOffsetsRequest()
	count := 0
	for _, topic := range metadata.Topics {
		asked := kmsg.ListOffsetsRequestTopic{Topic: *topic.Topic}
		for _, partition := range topic.Partitions {
			asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{
				Partition:          partition.Partition,
				Timestamp:          -1,
				CurrentLeaderEpoch: -1,
			})
		}
		if regexp.MustCompile(topics).MatchString(asked.Topic) {
			ends.Topics = append(ends.Topics, asked)
		}
	}
	offsets, err := ends.RequestWith(t.Context(), client)
	require.NoError(t, err)
	for _, topic := range offsets.Topics {
		for _, partition := range topic.Partitions {
			count += int(partition.Offset)
		}
	}
	for len(all) < count {
		all = append(all, client.PollFetches(t.Context()).Records()...)
	}
	slices.SortStableFunc(all, func(a, b *kgo.Record) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return all
}

package events

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
)

func (s *Shaper) keep(text []byte) []byte {
	if text == nil {
		return nil
	}
	if len(s.slab)+len(text) > cap(s.slab) {
		s.slab = make([]byte, 0, max(256<<10, len(text)))
	}
	s.slab = append(s.slab, text...)
	return slices.Clip(s.slab[len(s.slab)-len(text):])
}

func encoded(item changefeed.Item) debezium.Change {
	return debezium.Change{Change: item.Change, Step: item.Step, Order: item.Order, TableOrder: item.TableOrder}
}

func eventOf(item changefeed.Item, topic string) *sink.Event {
	return &sink.Event{Topic: topic, Op: item.Op, Seq: item.Seq, Step: item.Step}
}

func (s *Shaper) row(item changefeed.Item, r *route, before, after change.Row, headers ...change.Pair) {
	if !s.sends(item.Op) {
		return
	}
	c := *item.Change
	e := eventOf(item, r.topic)
	keyed := after
	item.Change = &c
	c.Before = before
	c.After = after
	if len(after) == 0 {
		keyed = before
	}
	e.Headers = headers
	e.Unordered = len(r.key) == 0 && c.Table.InsertOnly
	switch {
	case s.Traits.Form == sink.Documents:
		e.Key, e.Rejected = documentID(item, r, keyed)
	case len(keyed) > 0:
		key, ok := r.encoder.Key(keyed)
		e.Key = s.keep(key)
		if !ok {
			e.Rejected = "a value of its key is unknown, or does not fit the key's type; `decimals: string` may help"
		}
	}
	if s.Traits.Form == sink.Messages || c.Op != change.Delete {
		value, unchanged := r.encoder.Value(encoded(item))
		e.Value = s.keep(value)
		e.Unchanged = unchanged
		e.Copying = item.Step >= StepsPerItem
	}
	// A key that several rows share must not be compacted away.
	s.Emit(item, e)
	if c.Op == change.Delete && s.Traits.Tombstones && e.Key != nil && slices.Equal(r.key, r.rowKey) {
		s.Emit(item, &sink.Event{Topic: r.topic, Key: e.Key, Op: c.Op, Seq: e.Seq, Step: e.Step + 1})
	}
}

// documentID is the key's text, or for several columns a JSON array of theirs.
func documentID(item changefeed.Item, r *route, row change.Row) (id []byte, rejected string) {
	var texts []string
	for _, position := range r.rowKey {
		texts = append(texts, string(change.Escape(row[position].Text)))
	}
	switch {
	case len(texts) == 1:
		return []byte(texts[0]), ""
	case len(texts) > 1:
		id, _ = json.Marshal(texts)
		return id, ""
	case item.Op == change.Update || item.Op == change.Delete:
		return nil, "its table has no key by which to find the document"
	}
	return fmt.Appendf(nil, "%d.%d", item.Seq, item.Step), ""
}

func (s *Shaper) invalidate(item changefeed.Item, r *route, rows ...change.Row) {
	var keys []string
	for _, row := range rows {
		for i := 0; len(row) > 0 && i < len(r.cacheKeys) && s.sends(item.Op); i++ {
			if key := r.cacheKeys[i].of(row); key != nil && !slices.Contains(keys, string(key)) {
				e := eventOf(item, "")
				e.Key = key
				keys = append(keys, string(key))
				s.Emit(item, e)
			}
		}
	}
}

func (s *Shaper) message(ctx context.Context, item changefeed.Item) (err error) {
	if s.OutboxPrefix != "" && change.Lookup(item.Details, "prefix") == s.OutboxPrefix {
		s.outboxEvent(item, parseOutbox(change.Lookup(item.Details, "content")))
		return nil
	}
	if !s.sends(change.Message) {
		return nil
	}
	topic, whole := s.Topic.topicOf(s.database, nil)
	if !whole {
		topic += ".message"
	}
	if s.messages == nil {
		if s.messages, err = s.encoder.Messages(ctx, topic); err != nil {
			s.messages = nil
			return err
		}
	}
	e := eventOf(item, topic)
	key, value := s.messages.Message(encoded(item))
	e.Key = key
	e.Value = s.keep(value)
	s.Emit(item, e)
	return nil
}

func (s *Shaper) schemaChange(ctx context.Context, item changefeed.Item) error {
	if !s.sends(change.Schema) || !s.Waits(item.Table) {
		return nil
	}
	n, err := s.namesOf(ctx, item.Table, item.Seq)
	topic, _ := s.Topic.topicOf(s.database, nil)
	if s.schemaChanges == nil && err == nil {
		s.schemaChanges, err = s.encoder.SchemaChanges(ctx, topic)
	}
	if err != nil {
		s.schemaChanges = nil
		return err
	}
	e := eventOf(item, topic)
	key, value := s.schemaChanges.SchemaChange(
		encoded(item),
		item.Created,
		n.shownBy(&s.Settings),
		changefeed.RowKey(item.Table),
	)
	e.Key = key
	e.Value = s.keep(value)
	s.Emit(item, e)
	return nil
}

package events

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/routing"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// shapeRowChange makes the events of a change to a table's rows.
func (s *Shaper) shapeRowChange(ctx context.Context, item changefeed.Item) error {
	route, err := s.router.Route(ctx, item.Table, item.Seq)
	if err != nil {
		return err
	}
	if route.TakesNoRows {
		return nil
	}
	form := s.router.Traits.Form
	if form == sink.Documents && item.Table.Apply == change.Cells && item.Op != change.Copied {
		return problem.Newf("leave it out with `table`, and send its resolved rows with `waltrail replay --snapshot`",
			"the changes of %s come in no order, so an index cannot follow them", item.Table.Name)
	}

	old := item.Before
	next := item.After
	if item.Op == change.Update {
		old, next = s.router.Images(item.Change)
	}
	// A row that lacks a value which the filter tests does not pass, since it may be another tenant's. If the sink has
	// it after all, the copy that heals the table removes it.
	oldPasses := len(old) > 0 && route.Where.Takes(old)
	nextPasses := len(next) > 0 && route.Where.Takes(next)

	switch {
	case route.Outbox != nil:
		if nextPasses && len(old) == 0 {
			s.addOutboxEvent(item, readOutboxRow(route.Outbox, next))
		}
	case item.Op == change.Truncate:
		s.addRow(item, route, nil, nil)
	case form == sink.Keys:
		s.addCacheKeys(item, route, rowIf(oldPasses, old), rowIf(nextPasses, next))
	case oldPasses && nextPasses && !route.ChangesKey(old, next):
		s.addRow(item, route, item.Before, next)
	case item.Op == change.Update:
		s.splitUpdate(item, route, rowIf(oldPasses, old), rowIf(nextPasses, next))
	case oldPasses || nextPasses:
		s.addRow(item, route, old, next)
	}
	return nil
}

func rowIf(passes bool, row change.Row) change.Row {
	if !passes {
		return nil
	}
	return row
}

// splitUpdate sends an update that changes a key, or crosses the filter, as a delete of the old row and a create of
// the new one. A row that does not pass the filter is nil.
func (s *Shaper) splitUpdate(item changefeed.Item, route *routing.Route, old, next change.Row) {
	// Each of two messages names the other's key in a header.
	var deleteHeaders, createHeaders []change.Pair
	if old != nil && next != nil && s.router.Traits.Form == sink.Messages {
		oldKey, _ := route.Encoder.Key(old)
		createHeaders = []change.Pair{{Key: "__debezium.oldkey", Value: string(oldKey)}}
		newKey, _ := route.Encoder.Key(next)
		deleteHeaders = []change.Pair{{Key: "__debezium.newkey", Value: string(newKey)}}
	}

	half := *item.Change
	item.Change = &half
	if old != nil {
		half.Op = change.Delete
		s.addRow(item, route, old, nil, deleteHeaders...)
	}
	if next != nil {
		half.Op = change.Insert
		item.Step += createOffset
		s.addRow(item, route, nil, next, createHeaders...)
	}
}

// addRow makes the message or document of an item with the given rows, and after a delete its tombstone.
func (s *Shaper) addRow(item changefeed.Item, route *routing.Route, before, after change.Row, headers ...change.Pair) {
	if !s.router.Sends(item.Op) {
		return
	}
	c := *item.Change
	c.Before = before
	c.After = after
	item.Change = &c
	traits := s.router.Traits

	event := newEvent(item, route.Topic)
	event.Headers = headers
	event.Unordered = len(route.MessageKey) == 0 && c.Table.InsertOnly

	row := newestRow(before, after)
	switch {
	case traits.Form == sink.Documents:
		event.Key, event.Rejected = documentID(item, route, row)
	case len(row) > 0:
		key, ok := route.Encoder.Key(row)
		event.Key = s.keep(key)
		if !ok {
			event.Rejected = "a value of its key is unknown, or does not fit the key's schema; " +
				"for a decimal that is not finite, `decimals: string` helps"
		}
	}

	// A document is deleted by an event with no value.
	if traits.Form == sink.Messages || c.Op != change.Delete {
		value, unchanged := route.Encoder.Value(debeziumChange(item))
		event.Value = s.keep(value)
		event.Unchanged = unchanged
		event.Copying = isOneOfMany(item)
	}
	s.add(item, event)

	// A key that several rows share gets no tombstone, since Kafka would compact the other rows away too.
	if c.Op == change.Delete && traits.Tombstones && event.Key != nil && slices.Equal(route.MessageKey, route.RowKey) {
		tombstone := newEvent(item, route.Topic)
		tombstone.Key = event.Key
		tombstone.Step += tombstoneOffset
		s.add(item, tombstone)
	}
}

// documentID returns the text of a row's key, or for several columns a JSON array of their texts.
// A row with no key goes by its seq and step, so it can be added but never found again.
func documentID(item changefeed.Item, route *routing.Route, row change.Row) (id []byte, rejected string) {
	var texts []string
	for _, position := range route.RowKey {
		texts = append(texts, string(change.Escape(row[position].Text)))
	}
	switch {
	case len(texts) == 1:
		return []byte(texts[0]), ""
	case len(texts) > 1:
		id, _ = json.Marshal(texts) // strings cannot fail
		return id, ""
	case item.Op == change.Update || item.Op == change.Delete:
		return nil, "its table has no key by which to find the document"
	}
	return fmt.Appendf(nil, "%d.%d", item.Seq, item.Step), ""
}

// addCacheKeys makes one event for each distinct cache key of the rows, which may be nil.
func (s *Shaper) addCacheKeys(item changefeed.Item, route *routing.Route, rows ...change.Row) {
	if !s.router.Sends(item.Op) {
		return
	}
	var added []string
	for _, row := range rows {
		if len(row) == 0 {
			continue
		}
		for _, cacheKey := range route.CacheKeys {
			key := cacheKey.Of(row)
			if key == nil || slices.Contains(added, string(key)) {
				continue
			}
			added = append(added, string(key))

			event := newEvent(item, "")
			event.Key = key
			s.add(item, event)
		}
	}
}

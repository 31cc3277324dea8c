// Package events turns the items of a change feed into a sink's events: messages, documents or cache keys. Package
// forward passes each item to a Shaper, which filters, keys and encodes it as the table's route says.
package events

import (
	"context"
	"hash/crc32"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/routing"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
)

// An item can make up to three events: a delete, its tombstone and a create. So its step is multiplied by
// stepsPerItem, and the later two get an offset.
const (
	tombstoneOffset = 1
	createOffset    = 2
	stepsPerItem    = 3
)

// Event is an event for the sink, with what a dead letter needs to find it again.
type Event struct {
	*sink.Event
	changefeed.Origin
	// Table is nil for a logical message.
	Table *change.Table
	// KeyHash tells the rows apart where one change yields many, as a truncate does. Otherwise it is 0.
	KeyHash uint16
}

// Shaper makes the events of one sink. It is not safe for concurrent use.
type Shaper struct {
	router *routing.Router
	// messages and schemaChanges are made on first use, since that may register their Avro schemas.
	messages      *debezium.Notices
	schemaChanges *debezium.Notices

	// events collects the result of Shape.
	events []Event
	// slab is the memory that keys and values are cut from, which spares each an allocation.
	slab []byte
}

// New returns a shaper that follows a router's settings.
func New(router *routing.Router) *Shaper {
	return &Shaper{router: router}
}

// Shape returns an item's events, in order. The caller may keep the events, but the next call reuses the slice.
func (s *Shaper) Shape(ctx context.Context, item changefeed.Item) ([]Event, error) {
	s.events = s.events[:0]
	item.Step *= stepsPerItem

	var err error
	switch item.Op {
	case change.Message:
		err = s.shapeMessage(ctx, item)
	case change.Schema:
		err = s.shapeSchemaChange(ctx, item)
	default:
		err = s.shapeRowChange(ctx, item)
	}
	return s.events, err
}

// add appends an event to the result of Shape.
func (s *Shaper) add(item changefeed.Item, event *sink.Event) {
	s.events = append(s.events, Event{Event: event, Origin: item.Origin, Table: item.Table, KeyHash: keyHash(item)})
}

// isOneOfMany reports whether the feed has made an item as part of a copy, a snapshot or the like.
func isOneOfMany(item changefeed.Item) bool { return item.Step >= stepsPerItem }

// keyHash returns a short hash of the key of an item that is one of many, or of its whole row if it has no key.
func keyHash(item changefeed.Item) uint16 {
	row := newestRow(item.Before, item.After)
	if !isOneOfMany(item) || len(row) == 0 {
		return 0
	}

	sum := uint32(item.Table.ID)
	key := routing.RowKey(item.Table)
	for i, value := range row {
		if len(key) == 0 || slices.Contains(key, i) {
			sum = crc32.Update(sum, crc32.IEEETable, value.Text)
		}
	}
	return uint16(sum)
}

// newestRow returns after, or for a delete before.
func newestRow(before, after change.Row) change.Row {
	if len(after) == 0 {
		return before
	}
	return after
}

const slabSize = 256 << 10

// keep copies text out of the encoder's buffer. nil stays nil.
func (s *Shaper) keep(text []byte) []byte {
	if text == nil {
		return nil
	}
	if len(s.slab)+len(text) > cap(s.slab) {
		s.slab = make([]byte, 0, max(slabSize, len(text)))
	}
	start := len(s.slab)
	s.slab = append(s.slab, text...)
	return slices.Clip(s.slab[start:])
}

func newEvent(item changefeed.Item, topic string) *sink.Event {
	return &sink.Event{Topic: topic, Op: item.Op, Seq: item.Seq, Step: item.Step}
}

func debeziumChange(item changefeed.Item) debezium.Change {
	return debezium.Change{
		Change:     item.Change,
		Step:       item.Step,
		Order:      item.Order,
		TableOrder: item.TableOrder,
		Edge:       item.Edge,
	}
}

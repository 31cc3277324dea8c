// Package sink is the contract between package forward and the services that it feeds. Each service is a subpackage
// that implements Sink, and describes itself as a Target.
package sink

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"

	"github.com/waltrail/waltrail/internal/change"
)

// Sink is a connection to a service.
type Sink interface {
	// Send marks each event as Sent or Rejected, or else returns an error. An event must not arrive until every earlier
	// one with its topic and key has arrived or is rejected. After an error the sink is closed, and a new one gets the
	// unmarked events.
	Send(ctx context.Context, events []*Event) error
	Close()
}

// Claimer is a Sink in which the events of two archives must not mix.
type Claimer interface {
	// Claim records that the destinations of these events belong to an owner. It fails if one has another.
	Claim(ctx context.Context, owner Owner, events []*Event) error
}

// Owner is the archive that events come from.
type Owner struct {
	Archive string
	// SentUpTo is the highest seq that an earlier run can have sent. It is 0 for a sink that is new.
	SentUpTo int64
}

// Target is a service that has not been contacted yet.
type Target struct {
	Traits
	Open func(context.Context) (Sink, error)
}

// Form says what a sink's events are.
type Form int

const (
	// Messages describe each change.
	Messages Form = iota
	// Documents are rows. An event's Key is the row's id, and an event with no Value deletes the row.
	Documents
	// Keys name the entries that a cache must delete.
	Keys
)

// Traits say what a service can take.
type Traits struct {
	Form Form
	// Ordered means that a table's events stay in order whatever their keys, so a truncate can be one event.
	Ordered bool
	// Headers means that an event can carry headers beside its value.
	Headers bool
	// Binary means that a value need not be UTF-8.
	Binary bool
	// Tombstones means that a delete is followed by an event with no value, for Kafka's log compaction.
	Tombstones bool
	// MaxSize is the largest Size of an event, or 0 for no limit.
	MaxSize int
}

// Event is one message, document or cache key.
type Event struct {
	// Topic is empty for a cache key.
	Topic      string
	Key, Value []byte
	Headers    []change.Pair
	Op         change.Op
	// Seq and Step rise with each event, and are the same when it is sent again.
	Seq, Step int64
	// Unordered means that the event may pass others of its topic and key.
	Unordered bool
	// Unchanged names the TOAST values that a document lacks, and keeps from its stored version.
	Unchanged []string
	// Copying means that the event is part of a copy, whose later events may still bring those values.
	Copying bool

	// Sent is set by the sink once the service has the event.
	Sent bool
	// Rejected says why no retry can help. It is stored in a dead letter, so it must quote no row value.
	Rejected string
}

// Done reports whether the event needs no further attempt.
func (e *Event) Done() bool { return e.Sent || e.Rejected != "" }

// These cover a service's framing, and the attributes that have a fixed size.
const (
	eventOverhead  = 256
	headerOverhead = 16
)

// Size returns at least as many bytes as any service counts for the event.
func (e *Event) Size() int {
	size := eventOverhead + len(e.Topic) + len(e.Key) + len(e.Value)
	for _, header := range e.Headers {
		size += headerOverhead + len(header.Key) + len(header.Value)
	}
	return size
}

// Group returns a short name for the events that must stay in order with this one: a hash of its topic and key.
func (e *Event) Group() string {
	key := e.Key
	if e.Unordered {
		key = fmt.Appendf(nil, "%d.%d", e.Seq, e.Step)
	}
	sum := sha256.Sum256(slices.Concat([]byte(e.Topic), []byte{0}, key))
	return hex.EncodeToString(sum[:16])
}

// Attributes returns the topic, key, op, seq, step and headers, for a service that has no other place for them.
// It leaves out those that are empty.
func (e *Event) Attributes() []change.Pair {
	attributes := []change.Pair{
		{Key: "topic", Value: e.Topic},
		{Key: "key", Value: string(e.Key)},
		{Key: "op", Value: string(e.Op)},
		{Key: "seq", Value: strconv.FormatInt(e.Seq, 10)},
		{Key: "step", Value: strconv.FormatInt(e.Step, 10)},
	}
	attributes = append(attributes, e.Headers...)
	return slices.DeleteFunc(attributes, func(p change.Pair) bool { return p.Value == "" })
}

// MarkSent marks all events of a call that has succeeded as a whole.
func MarkSent(events []*Event) {
	for _, e := range events {
		e.Sent = true
	}
}

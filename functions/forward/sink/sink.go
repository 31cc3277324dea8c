// Package sink is what the forwarder and the services that it feeds agree on. Each service is a subpackage.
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
	// Send marks each event as Sent or Rejected, or else fails. No event may arrive unless every earlier one with its topic and key has, or is rejected.
	// After a failure the sink is closed, and a new one gets the unmarked events.
	Send(ctx context.Context, events []*Event) error
	Close()
}

// Target is a service that has not been contacted yet.
type Target struct {
	Traits
	Open func(context.Context) (Sink, error)
}

// Form is what a sink makes of a change.
type Form int

const (
	// Messages tell of each change.
	Messages Form = iota
	// Documents are rows. An event's Key is the row's id, and no Value deletes it.
	Documents
	// Keys name what a cache must forget.
	Keys
)

// Traits say what a service can take.
type Traits struct {
	Form Form
	// Ordered means that a table's events stay in order whatever their keys, so a truncate can be one event.
	Ordered bool
	// Headers travel beside the value, which may be Binary, or missing in Tombstones.
	Headers, Binary, Tombstones bool
	// MaxSize, unless 0, bounds an event's Size.
	MaxSize int
}

// Event is one message, document or key.
type Event struct {
	Topic      string
	Key, Value []byte
	Headers    []change.Pair
	Op         change.Op
	Seq, Step  int64
	// Unordered events need no order among those of their topic.
	Unordered bool
	// Unchanged names the fields that a document lacks, and keeps from its stored version.
	Unchanged []string
	// Copying means that a copy may bring those later.
	Copying bool

	Sent bool
	// Rejected says why no retry can help. It is stored, so it must quote no row value.
	Rejected string
}

// Done reports whether the event needs no further attempt.
func (e *Event) Done() bool { return e.Sent || e.Rejected != "" }

// overhead covers the framing, and the attributes that have a fixed size.
const overhead = 256

// Size is at least what any service counts for the event.
func (e *Event) Size() int {
	size := overhead + len(e.Topic) + len(e.Key) + len(e.Value)
	for _, header := range e.Headers {
		size += 16 + len(header.Key) + len(header.Value)
	}
	return size
}

// Group is a short name for the events that must stay in order with this one.
func (e *Event) Group() string {
	key := e.Key
	if e.Unordered {
		key = fmt.Appendf(nil, "%d.%d", e.Seq, e.Step)
	}
	sum := sha256.Sum256(slices.Concat([]byte(e.Topic), []byte{0}, key))
	return hex.EncodeToString(sum[:16])
}

// Attributes are the headers, and what else a service with no topics and keys of its own would lose. None is empty.
func (e *Event) Attributes() []change.Pair {
	return slices.DeleteFunc(append([]change.Pair{
		{Key: "topic", Value: e.Topic}, {Key: "key", Value: string(e.Key)}, {Key: "op", Value: string(e.Op)},
		{Key: "seq", Value: strconv.FormatInt(e.Seq, 10)}, {Key: "step", Value: strconv.FormatInt(e.Step, 10)},
	}, e.Headers...), func(p change.Pair) bool { return p.Value == "" })
}

// MarkSent is for a call that succeeds or fails as a whole.
func MarkSent(events []*Event) {
	for _, e := range events {
		e.Sent = true
	}
}

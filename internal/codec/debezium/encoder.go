// Package debezium writes changes as Debezium's connector for PostgreSQL does, in JSON or Avro. The forwarder makes one
// Encoder for a sink, and from that a Table for each table schema, and Notices for messages and schema changes.
//
// Events are written straight from the source's text, part by part, since a library's encoder would need each value
// boxed first. So the code that writes a struct must keep to the order of the fields in that struct's schema.
package debezium

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"

	"github.com/waltrail/waltrail/internal/change"
)

// Format is the shape of a row's event.
type Format string

const (
	// Envelope has the old row, the new row and the source, as Debezium's own events do.
	Envelope Format = "debezium"
	// Flat is the row, and metadata in fields that start with two underscores.
	Flat Format = "flat"
	// Document is the row and its seq, for a search index. It leaves out the values that the source did not send.
	Document Format = "document"
)

// Decimals says how decimal numbers are written.
type Decimals string

const (
	// DecimalPrecise writes the bytes of the unscaled number.
	DecimalPrecise Decimals = "precise"
	// DecimalString writes the source's text.
	DecimalString Decimals = "string"
	// DecimalDouble writes a floating-point number.
	DecimalDouble Decimals = "double"
)

// Options describe the events.
type Options struct {
	Format   Format
	Decimals Decimals
	// ISOTimes writes dates, times and intervals in ISO 8601, and not as numbers.
	ISOTimes bool
	// Schemas puts the schema into each JSON event.
	Schemas bool
	// Register, if set, makes the events Avro. It returns a schema's id in the registry.
	Register func(ctx context.Context, subject, schema string) (int, error)
	// Version is waltrail's own, which each event's source names.
	Version string
}

// Change is a change, with the numbers that its event carries besides.
type Change struct {
	*change.Change
	// Step orders the events that have one Seq.
	Step int64
	// Order counts the transaction's changes from 1, and TableOrder those of this table. They are 0 if unknown.
	Order, TableOrder int64
	// Edge is set for the copied rows with which a snapshot begins and ends.
	Edge SnapshotEdge
}

// SnapshotEdge is what source.snapshot says in place of "true".
type SnapshotEdge string

// The edges. A snapshot's only row is its last.
const (
	FirstRow SnapshotEdge = "first"
	LastRow  SnapshotEdge = "last"
)

// Encoder holds the options and buffers that its Tables and Notices share. It is not safe for concurrent use, and the
// bytes that any of them returns are valid only until the next call.
type Encoder struct {
	Options
	database []byte
	w        writer
	// scratch spares an allocation where a string must become bytes.
	scratch []byte

	// exact has the text of each value of the last row that its type could not hold.
	exact []change.Pair
	// unchanged names the TOAST values that the last new row lacked.
	unchanged []string

	// Most events repeat these parts of the one before.
	lastSource memo[sourceHeader]
	lastTime   memo[int64]
}

// New returns the encoder of a database's changes.
func New(options Options, database string) *Encoder {
	e := &Encoder{Options: options, database: []byte(database), w: &jsonWriter{}}
	if e.isAvro() {
		e.w = &avroWriter{}
	}
	return e
}

func (e *Encoder) isAvro() bool { return e.Register != nil }

// memo remembers the bytes that were written for the last key.
type memo[Key comparable] struct {
	key   Key
	bytes []byte
}

// write repeats the remembered bytes if the key is the same, and otherwise calls encode and remembers what that writes.
func (m *memo[Key]) write(w writer, key Key, encode func()) {
	out := w.buffer()
	if m.bytes != nil && m.key == key {
		*out = append(*out, m.bytes...)
		return
	}
	start := len(*out)
	encode()
	m.key = key
	m.bytes = append(m.bytes[:0], (*out)[start:]...)
}

// frame is the bytes around each value of a schema: the schema's id for Avro, or the schema itself for JSON.
type frame struct{ head, tail []byte }

// avroMagic is the first byte of Confluent's wire format. The schema's id follows.
const avroMagic = 0

// frameOf returns a schema's frame. For Avro it registers the schema under a subject.
func (e *Encoder) frameOf(ctx context.Context, subject string, s schema) (frame, error) {
	switch {
	case e.isAvro():
		id, err := e.Register(ctx, subject, string(s.avro(map[string]bool{})))
		return frame{head: binary.BigEndian.AppendUint32([]byte{avroMagic}, uint32(id))}, err
	case e.Schemas:
		encoded, err := json.Marshal(s)
		return frame{head: fmt.Appendf(nil, `{"schema":%s,"payload":`, encoded), tail: []byte("}")}, err
	}
	return frame{}, nil
}

// begin starts a key or a value, in place of the last one.
func (e *Encoder) begin(f frame) {
	out := e.w.buffer()
	*out = append((*out)[:0], f.head...)
	e.exact = e.exact[:0]
	e.unchanged = nil
	e.w.open(structKind)
}

// end finishes a key or a value, and returns it.
func (e *Encoder) end(f frame) []byte {
	e.w.close(structKind)
	out := e.w.buffer()
	*out = append(*out, f.tail...)
	return *out
}

// optionalField starts a field that may be null. It returns present, which says whether the value must follow.
func (e *Encoder) optionalField(name string, present bool) bool {
	e.w.field(name)
	if present {
		e.w.present()
	} else {
		e.w.null()
	}
	return present
}

// extraField is optionalField for a field that Debezium does not have. JSON leaves it out unless it is present.
func (e *Encoder) extraField(name string, present bool) bool {
	if !present && !e.isAvro() {
		return false
	}
	return e.optionalField(name, present)
}

func (e *Encoder) writeText(text string) {
	e.scratch = append(e.scratch[:0], text...)
	e.w.text(change.Escape(e.scratch))
}

func (e *Encoder) writeTextList(values []string) {
	e.w.open(arrayKind)
	for _, value := range values {
		e.w.item()
		e.writeText(value)
	}
	e.w.close(arrayKind)
}

func (e *Encoder) textField(name, value string) {
	e.w.field(name)
	e.writeText(value)
}

// optionalTextField writes null for "".
func (e *Encoder) optionalTextField(name, value string) {
	if e.optionalField(name, value != "") {
		e.writeText(value)
	}
}

func (e *Encoder) integerField(name string, value int64) {
	e.w.field(name)
	e.w.integer(value)
}

// optionalIntegerField writes null for 0.
func (e *Encoder) optionalIntegerField(name string, value int64) {
	if e.optionalField(name, value != 0) {
		e.w.integer(value)
	}
}

func (e *Encoder) extraMapField(name string, pairs []change.Pair) {
	if !e.extraField(name, len(pairs) > 0) {
		return
	}
	e.w.open(mapKind)
	for _, pair := range pairs {
		e.w.entry(change.Escape([]byte(pair.Key)))
		e.writeText(pair.Value)
	}
	e.w.close(mapKind)
}

func (e *Encoder) extraListField(name string, values []string) {
	if e.extraField(name, len(values) > 0) {
		e.writeTextList(values)
	}
}

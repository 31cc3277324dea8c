// Package debezium writes changes as Debezium's connector for PostgreSQL does, in JSON or Avro.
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

// The formats.
const (
	Envelope Format = "debezium"
	// Flat is the row, and fields that start with two underscores.
	Flat Format = "flat"
	// Document is the row and its seq. It leaves out what the source did not send.
	Document Format = "document"
)

// Decimals says how those are written.
type Decimals string

// The ways.
const (
	DecimalPrecise Decimals = "precise"
	DecimalString  Decimals = "string"
	DecimalDouble  Decimals = "double"
)

// Options describe the events.
type Options struct {
	Format   Format
	Decimals Decimals
	ISOTimes bool
	// Schemas puts the schema into each JSON event.
	Schemas bool
	// Register, if set, makes the events Avro. It returns a schema's id in the registry.
	Register func(ctx context.Context, subject, schema string) (int, error)
	// Version is waltrail's.
	Version string
}

// Change is a change as consumers get it.
type Change struct {
	*change.Change
	// Step orders the events that have one Seq.
	Step int64
	// Order and TableOrder count from 1 in the transaction, and in its changes of this table. They are 0 if unknown.
	Order, TableOrder int64
}

// Encoder is for one goroutine. What it returns is valid until its next call.
type Encoder struct {
	Options
	database []byte
	w        writer
	spare    []byte
	// exact and unchanged are about the row that was written last.
	exact     []change.Pair
	unchanged []string
	// Most events repeat these parts of the one before.
	lastOrigin memo[origin]
	lastTime   memo[int64]
}

// memo is the bytes that were written for a key.
type memo[Key comparable] struct {
	key   Key
	bytes []byte
}

func (m *memo[Key]) write(w writer, key Key, write func()) {
	out := w.bytesSoFar()
	if m.bytes != nil && m.key == key {
		*out = append(*out, m.bytes...)
		return
	}
	start := len(*out)
	write()
	m.key, m.bytes = key, append(m.bytes[:0], (*out)[start:]...)
}

// New returns the encoder of a database's changes.
func New(options Options, database string) *Encoder {
	e := &Encoder{Options: options, database: []byte(database), w: &jsonWriter{}}
	if options.Register != nil {
		e.w = &avroWriter{}
	}
	return e
}

// frame is what stands around the values of a schema.
type frame struct{ head, tail []byte }

func (e *Encoder) frameOf(ctx context.Context, subject string, s schema) (frame, error) {
	switch {
	case e.Register != nil:
		id, err := e.Register(ctx, subject, string(s.avro(map[string]bool{})))
		return frame{head: binary.BigEndian.AppendUint32([]byte{0}, uint32(id))}, err
	case e.Schemas:
		spelt, err := json.Marshal(s)
		return frame{fmt.Appendf(nil, `{"schema":%s,"payload":`, spelt), []byte("}")}, err
	}
	return frame{}, nil
}

func (e *Encoder) begin(f frame) {
	*e.w.bytesSoFar() = append((*e.w.bytesSoFar())[:0], f.head...)
	e.exact = e.exact[:0]
	e.unchanged = nil
	e.w.open('{')
}

func (e *Encoder) end(f frame) []byte {
	e.w.close('}')
	*e.w.bytesSoFar() = append(*e.w.bytesSoFar(), f.tail...)
	return *e.w.bytesSoFar()
}

// optional starts a field that may be null, and reports whether its value must follow.
func (e *Encoder) optional(name string, present bool) bool {
	e.w.field(name)
	if present {
		e.w.present()
	} else {
		e.w.null()
	}
	return present
}

func (e *Encoder) write(text string) {
	e.spare = append(e.spare[:0], text...)
	e.w.text(change.Escape(e.spare))
}

func (e *Encoder) text(name, value string) {
	e.w.field(name)
	e.write(value)
}

func (e *Encoder) textOrNull(name, value string) {
	if e.optional(name, value != "") {
		e.write(value)
	}
}

func (e *Encoder) integer(name string, value int64) {
	e.w.field(name)
	e.w.integer(value)
}

func (e *Encoder) integerOrNull(name string, value int64) {
	if e.optional(name, value != 0) {
		e.w.integer(value)
	}
}

func (e *Encoder) list(values []string) {
	e.w.open('[')
	for _, value := range values {
		e.w.item()
		e.write(value)
	}
	e.w.close(']')
}

// extra starts one of waltrail's own optional fields, which JSON leaves out when it is empty.
func (e *Encoder) extra(name string, present bool) bool {
	return (present || e.Register != nil) && e.optional(name, present)
}

func (e *Encoder) extraMap(name string, pairs []change.Pair) {
	if !e.extra(name, len(pairs) > 0) {
		return
	}
	e.w.open('<')
	for _, pair := range pairs {
		e.w.entry(change.Escape([]byte(pair.Key)))
		e.write(pair.Value)
	}
	e.w.close('>')
}

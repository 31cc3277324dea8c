package postgres

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"

	"github.com/jackc/pglogrepl"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// pglogrepl allocates for every value that it parses, so the messages that come by the million are read here.

var errMalformed = problem.Temporary("if this recurs, report it as a bug, with the server's version",
	errors.New("malformed replication message"))

// wire reads a message's fields. Once one is missing, the rest are zero and bad is set.
type wire struct {
	rest []byte
	bad  bool
	// skipped has the values of the tuples so far whose bytes the trimmer left out.
	skipped []skippedValue
}

// skippedValue is the size of a value, and its column's index in the table schema.
type skippedValue struct{ position, size int }

// take returns the next n bytes, which point into the message.
func (w *wire) take(n int) []byte {
	if n < 0 || n > len(w.rest) {
		w.rest = nil
		w.bad = true
		return nil
	}
	taken := w.rest[:n:n]
	w.rest = w.rest[n:]
	return taken
}

var zeros [8]byte

// fixed is take for a number, with zeros for one that is missing.
func (w *wire) fixed(size int) []byte {
	if taken := w.take(size); taken != nil {
		return taken
	}
	return zeros[:]
}

func (w *wire) byte() byte { return w.fixed(1)[0] }

func (w *wire) uint32() uint32 { return binary.BigEndian.Uint32(w.fixed(4)) }

func (w *wire) int64() int64 { return int64(binary.BigEndian.Uint64(w.fixed(8))) }

// time returns microseconds since 1970. PostgreSQL counts from 2000.
func (w *wire) time() int64 { return w.int64() + 946_684_800_000_000 }

// string returns the text before the next zero byte.
func (w *wire) string() []byte {
	text := w.take(bytes.IndexByte(w.rest, 0))
	w.take(1)
	return text
}

// frame returns bytes that come after their length.
func (w *wire) frame() []byte { return w.take(int(w.uint32())) }

// value is frame for bytes that the trimmer may have left out. Size is more than their length if it has.
func (w *wire) value() (text []byte, size int) {
	length := w.uint32()
	if length > skippedFlag {
		return nil, int(length &^ skippedFlag)
	}
	return w.take(int(length)), int(length)
}

// tuple reads TupleData into the given positions of row, and skips a value whose position is -1.
// The values point into the message.
func (w *wire) tuple(row change.Row, positions []int) {
	columns := int(binary.BigEndian.Uint16(w.fixed(2)))
	if columns != len(positions) {
		w.bad = true
		return
	}
	for _, position := range positions {
		var value change.Value
		switch w.byte() {
		case pglogrepl.TupleDataTypeText:
			text, size := w.value()
			if size == len(text) {
				value = change.Text(text)
			} else if position >= 0 {
				w.skipped = append(w.skipped, skippedValue{position: position, size: size})
			}
		case pglogrepl.TupleDataTypeNull:
			value.Presence = change.Null
		case pglogrepl.TupleDataTypeToast:
			// An unchanged TOAST value stays absent.
		default:
			w.bad = true
			return
		}
		if position >= 0 {
			row[position] = value
		}
	}
}

// appendTuple writes a query's row as TupleData, so that copies and the stream share one reader.
func appendTuple(data []byte, values [][]byte) []byte {
	data = binary.BigEndian.AppendUint16(data, uint16(len(values)))
	for _, value := range values {
		if value == nil {
			data = append(data, pglogrepl.TupleDataTypeNull)
		} else {
			data = append(data, pglogrepl.TupleDataTypeText)
			data = appendFrame(data, value)
		}
	}
	return data
}

// appendFrame writes content after its length.
func appendFrame(data, content []byte) []byte {
	return append(binary.BigEndian.AppendUint32(data, uint32(len(content))), content...)
}

// frames reverses appendFrame.
func frames(data []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		w := wire{rest: data}
		for len(w.rest) > 0 {
			if !yield(w.frame()) {
				return
			}
		}
	}
}

// bufferSize is how much is passed between goroutines at once.
const bufferSize = 256 << 10

// recycled returns a buffer emptied for reuse, or nil if a large value has grown it.
func recycled(buffer []byte) []byte {
	if cap(buffer) > 4*bufferSize {
		return nil
	}
	return buffer[:0]
}

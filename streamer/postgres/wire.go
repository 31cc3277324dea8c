package postgres

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// pglogrepl allocates for every value that it parses, so the messages that come by the million are read here.

var errMalformed = problem.Temporary(
	"if this recurs, report it as a bug, with the server's version",
	errors.New("malformed replication message"),
)

// wire reads a message's fields. Once one is missing, the rest are zero and bad is set.
type wire struct {
	rest []byte
	bad  bool
}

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

func (w *wire) byte() byte     { return w.fixed(1)[0] }
func (w *wire) uint32() uint32 { return binary.BigEndian.Uint32(w.fixed(4)) }
func (w *wire) int64() int64   { return int64(binary.BigEndian.Uint64(w.fixed(8))) }

// time returns microseconds since 1970. PostgreSQL counts from 2000.
func (w *wire) time() int64 { return w.int64() + 946_684_800_000_000 }

func (w *wire) string() []byte {
	text := w.take(bytes.IndexByte(w.rest, 0))
	w.take(1)
	return text
}

// tuple reads TupleData into the given positions of row, and skips a value whose position is -1. The values point into the message.
func (w *wire) tuple(row change.Row, positions []int) {
	if int(binary.BigEndian.Uint16(w.fixed(2))) != len(positions) {
		w.bad = true
		return
	}
	for _, position := range positions {
		var value change.Value
		switch w.byte() {
		case 't':
			value = change.Text(w.take(int(w.uint32())))
		case 'n':
			value.Presence = change.Null
		case 'u':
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
			data = append(data, 'n')
		} else {
			data = appendFrame(append(data, 't'), value)
		}
	}
	return data
}

func appendFrame(data, content []byte) []byte {
	return append(binary.BigEndian.AppendUint32(data, uint32(len(content))), content...)
}

// frames reverses appendFrame.
func frames(data []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for w := (wire{rest: data}); len(w.rest) > 0 && yield(w.take(int(w.uint32()))); {
			continue
		}
	}
}

// chunkSize is how much is passed between goroutines at once.
const chunkSize = 256 << 10

// emptied returns a chunk for reuse, unless a large value has blown it up.
func emptied(chunk []byte) []byte {
	if cap(chunk) > 4*chunkSize {
		return nil
	}
	return chunk[:0]
}

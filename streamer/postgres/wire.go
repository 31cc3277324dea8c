package postgres

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"

	"github.com/waltrail/waltrail/internal/change"
)

// pglogrepl allocates for every value that it parses, so the messages that come by the million are read here.

var errMalformed = errors.New("malformed replication message")

// wire reads a message's fields. Once one is missing, the rest are zero and bad is set.
type wire struct {
	rest []byte
	bad  bool
}

func (w *wire) take(n int) []byte {
	if n < 0 || n > len(w.rest) {
		w.rest, w.bad = nil, true
		return nil
	}
	taken := w.rest[:n:n]
	w.rest = w.rest[n:]
	return taken
}

func (w *wire) number(size int) (n uint64) {
	for _, b := range w.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (w *wire) byte() byte     { return byte(w.number(1)) }
func (w *wire) uint32() uint32 { return uint32(w.number(4)) }
func (w *wire) int64() int64   { return int64(w.number(8)) }

// time returns microseconds since 1970. PostgreSQL counts from 2000.
func (w *wire) time() int64 { return w.int64() + 946_684_800_000_000 }

func (w *wire) string() []byte {
	text := w.take(bytes.IndexByte(w.rest, 0))
	w.take(1)
	return text
}

// tuple reads TupleData into the given positions of row. The values point into the message.
func (w *wire) tuple(row change.Row, positions []int) {
	if int(w.number(2)) != len(positions) {
		w.bad = true
		return
	}
	for _, position := range positions {
		switch w.byte() {
		case 't':
			row[position] = change.Text(w.take(int(w.uint32())))
		case 'n':
			row[position].Presence = change.Null
		case 'u':
		default:
			w.bad = true
			return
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

package postgres

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/scaffold"
)

// This file reads a diverted message into bounded memory. It skips the values that are too large, and keeps their
// sizes. Whether that matters is decided later, since the table may not be captured, or a rule may drop the column.

// skippedFlag is set in the length of a value whose bytes are left out. No real length has that bit.
const skippedFlag = 1 << 31

// minReportSize is the size of a report that is read however low the limit for values is.
const minReportSize = 16 << 20

// trimmer reads one diverted message.
type trimmer struct {
	*largeBody
	// limit is the largest value, and room what is left for the change's large values together.
	limit, room int
}

func newTrimmer(body *largeBody, maxValueSize int64) *trimmer {
	limit := int(min(maxValueSize, int64(body.left)))
	return &trimmer{largeBody: body, limit: limit, room: streamer.ValuesPerChange * limit}
}

// keeps reports whether to read a value of a row with so many columns.
// Small values need no room, so that large ones in dropped columns cannot crowd them out.
func (t *trimmer) keeps(size, columns int) bool {
	switch {
	case size <= t.limit/(2*columns):
		return true
	case size > min(t.limit, t.room):
		return false
	}
	t.room -= size
	return true
}

// dataRow reads a query's row. A value that is skipped is nil, like a NULL, but has its size.
func (t *trimmer) dataRow() (values [][]byte, sizes []int) {
	columns := int(t.uint16())
	values = make([][]byte, columns)
	sizes = make([]int, columns)
	for i := range values {
		size := t.size()
		if size == -1 {
			continue
		}
		sizes[i] = size
		if t.keeps(size, columns) {
			values[i] = t.appendTo([]byte{}, size)
		} else {
			t.skip(size)
		}
	}
	return values, sizes
}

// appendFrame appends a message of the replication protocol, after its length.
func (t *trimmer) appendFrame(buffer []byte) []byte {
	start := len(buffer)
	buffer = appendFrame(buffer, nil)
	buffer = t.appendTo(buffer, 1+xlogHeaderSize)
	kind := t.byte()
	buffer = append(buffer, kind)

	switch pglogrepl.MessageType(kind) {
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		buffer = t.appendTo(buffer, 4) // the table's OID
		for t.left > 0 && t.err == nil {
			buffer = t.appendImage(buffer)
		}
	case pglogrepl.MessageTypeMessage:
		buffer = t.appendLogicalMessage(buffer)
	default:
		buffer = t.appendTo(buffer, t.left)
	}
	binary.BigEndian.PutUint32(buffer[start:], uint32(len(buffer)-start-4))
	return buffer
}

// appendImage appends a tuple, with the byte that announces it.
func (t *trimmer) appendImage(buffer []byte) []byte {
	buffer = append(buffer, t.byte())
	columns := t.uint16()
	buffer = binary.BigEndian.AppendUint16(buffer, columns)
	for range columns {
		kind := t.byte()
		buffer = append(buffer, kind)
		if kind == pglogrepl.TupleDataTypeText {
			size := t.size()
			buffer = t.appendValue(buffer, size, t.keeps(size, int(columns)))
		}
	}
	return buffer
}

func (t *trimmer) appendLogicalMessage(buffer []byte) []byte {
	buffer = t.appendTo(buffer, flagsAndLSNSize)
	start := len(buffer)
	// One byte more than the limit shows that a prefix is too long.
	buffer = t.appendString(buffer, scaffold.MaxPrefixSize+1)

	limit := t.limit
	if bytes.HasPrefix(buffer[start:], []byte(internalPrefix)) {
		limit = max(2*t.limit, minReportSize)
	}
	size := t.size()
	return t.appendValue(buffer, size, size <= limit)
}

// appendValue appends the next value after its length, or skips it and appends only that.
func (t *trimmer) appendValue(buffer []byte, size int, keep bool) []byte {
	if !keep {
		t.skip(size)
		return binary.BigEndian.AppendUint32(buffer, uint32(size)|skippedFlag)
	}
	// The buffer grows once for all large values, since each growth would copy those before.
	if size > bufferSize && len(buffer)+size > cap(buffer) {
		most := size + t.room + t.limit
		buffer = slices.Grow(buffer, 4+min(t.left, most))
	}
	buffer = binary.BigEndian.AppendUint32(buffer, uint32(size))
	return t.appendTo(buffer, size)
}

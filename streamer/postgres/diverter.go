package postgres

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// The types of the protocol's messages that carry values.
const (
	copyDataType = 'd'
	dataRowType  = 'D'
)

const (
	// headerSize is that of a message's type and length. The length counts its own four bytes.
	headerSize = 5
	// largeMessage is the size above which a message is diverted.
	largeMessage = 1 << 20
)

// diverter keeps large messages from pgx, which reads each message into memory whole.
//
// It lies between pgx and the connection. In place of a large message it gives pgx a dummy with no values, and
// leaves the real body on the connection. Whoever gets the dummy from pgx can then read that in parts.
type diverter struct {
	in *bufio.Reader
	// kind is the type of message that is diverted, or 0 for none. After a failure pgx reads in the background.
	kind atomic.Int32
	// passing is what pgx has yet to read of the current message or its dummy.
	passing io.LimitedReader
	// diverted is the body of the last message, if pgx got a dummy for it.
	diverted *largeBody
}

// newDiverter returns the diverter of the connection that will be made with config.
func newDiverter(config *pgconn.Config) *diverter {
	d := &diverter{}
	config.BuildFrontend = func(in io.Reader, out io.Writer) *pgproto3.Frontend {
		*d = diverter{in: bufio.NewReaderSize(in, 32<<10)}
		return pgproto3.NewFrontend(d, out)
	}
	return d
}

// Read never goes beyond one message. So pgx cannot read ahead, and a dummy is the last thing that it has read.
func (d *diverter) Read(into []byte) (int, error) {
	if d.passing.N == 0 {
		if err := d.startMessage(); err != nil {
			return 0, err
		}
	}
	return d.passing.Read(into)
}

// startMessage skips what is left of a diverted body, and decides what pgx gets of the next message.
func (d *diverter) startMessage() error {
	if body := d.diverted; body != nil {
		d.diverted = nil
		body.skip(body.left)
		if body.err != nil {
			return body.err
		}
	}

	header, err := d.in.Peek(headerSize)
	if err != nil {
		return err
	}
	kind := header[0]
	length := int64(binary.BigEndian.Uint32(header[1:]))
	if int32(kind) != d.kind.Load() || length <= largeMessage {
		d.passing = io.LimitedReader{R: d.in, N: 1 + length}
		return nil
	}

	dummy, err := d.dummy(kind)
	if err != nil {
		return err
	}
	d.passing = io.LimitedReader{R: bytes.NewReader(dummy), N: int64(len(dummy))}
	d.diverted = &largeBody{in: d.in, left: int(length) - 4}
	_, err = d.in.Discard(headerSize)
	return err
}

// dummy returns an empty CopyData, or a DataRow with a NULL for each column of the next message.
func (d *diverter) dummy(kind byte) ([]byte, error) {
	if kind == copyDataType {
		return (&pgproto3.CopyData{}).Encode(nil)
	}
	start, err := d.in.Peek(headerSize + 2)
	if err != nil {
		return nil, err
	}
	columns := binary.BigEndian.Uint16(start[headerSize:])
	return (&pgproto3.DataRow{Values: make([][]byte, columns)}).Encode(nil)
}

// largeBody reads the fields of a diverted message from the connection. Once that fails, the rest are zero.
type largeBody struct {
	in   *bufio.Reader
	left int
	err  error
}

// claim counts the next n bytes as read, and reports whether to read them.
func (b *largeBody) claim(n int) bool {
	if b.err == nil && (n < 0 || n > b.left) {
		b.err = errMalformed
	}
	if b.err != nil {
		return false
	}
	b.left -= n
	return true
}

// appendTo appends the next n bytes.
func (b *largeBody) appendTo(data []byte, n int) []byte {
	if !b.claim(n) {
		return data
	}
	start := len(data)
	data = append(data, make([]byte, n)...)
	_, b.err = io.ReadFull(b.in, data[start:])
	return data
}

func (b *largeBody) skip(n int) {
	if b.claim(n) {
		_, b.err = b.in.Discard(n)
	}
}

// fixed returns the next bytes of a number, or zeros if they are missing.
func (b *largeBody) fixed(size int) []byte {
	if number := b.appendTo(nil, size); b.err == nil {
		return number
	}
	return zeros[:]
}

func (b *largeBody) byte() byte { return b.fixed(1)[0] }

func (b *largeBody) uint16() uint16 { return binary.BigEndian.Uint16(b.fixed(2)) }

// size returns the length of a value, which is -1 for a DataRow's NULL.
func (b *largeBody) size() int { return int(int32(binary.BigEndian.Uint32(b.fixed(4)))) }

// appendString appends at most limit bytes of the text before the next zero byte, and then that byte.
func (b *largeBody) appendString(data []byte, limit int) []byte {
	for b.err == nil {
		fragment, err := b.in.ReadSlice(0)
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			b.err = err
		}
		b.claim(len(fragment))

		text, ended := bytes.CutSuffix(fragment, []byte{0})
		text = text[:min(len(text), limit)]
		data = append(data, text...)
		limit -= len(text)
		if ended {
			break
		}
	}
	return append(data, 0)
}

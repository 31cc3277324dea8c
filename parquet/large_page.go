package parquet

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/klauspost/compress/zstd"
)

// A page with large values is compressed straight from where they are, into small fragments. The usual way would copy
// them into the column and again into the page's buffer, and grow the output by copying that too.

// largePage is the size of values from which a page is written in this way.
const largePage = maxReused

// borrow adds a byte array without copying it. The page must end before the content changes, and until then the
// column may only borrow. It must have no statistics and no dictionary.
func (c *column) borrow(content []byte, repetition byte) {
	c.addLevels(repetition, c.maxDefinition)
	c.borrowed = append(c.borrowed, content)
}

// plainParts returns the open page's values in the PLAIN encoding, as parts that point to them.
func (c *column) plainParts() [][]byte {
	var parts [][]byte
	add := func(content []byte) {
		parts = append(parts, binary.LittleEndian.AppendUint32(nil, uint32(len(content))), content)
	}
	for i := range int32(c.plain.count) {
		add(c.plain.bytesAt(i))
	}
	for _, content := range c.borrowed {
		add(content)
	}
	return parts
}

// compressParts fills p with the compressed levels and parts, and returns when it is done with them.
// Levels is the buffer from takeBuffer.
func (c *compressor) compressParts(p *page, levels []byte, parts [][]byte) {
	p.err = fillFromParts(p, append([][]byte{levels}, parts...))
	c.free <- reusable(levels)
}

func fillFromParts(p *page, parts [][]byte) error {
	encoder, err := zstd.NewWriter(nil, encoderOptions(zstd.SpeedDefault, 1)...)
	if err != nil {
		return err
	}
	size := 0
	for _, part := range parts {
		size += len(part)
	}

	encoder.ResetContentSize(pageWriter{page: p}, int64(size))
	for _, part := range parts {
		if _, err := encoder.Write(part); err != nil {
			return err
		}
	}
	closeErr := encoder.Close()
	return errors.Join(closeErr, p.encodeHeader(size))
}

// pageWriter adds each write to a page's body, as a fragment of its own.
type pageWriter struct{ page *page }

func (w pageWriter) Write(fragment []byte) (int, error) {
	w.page.body = append(w.page.body, bytes.Clone(fragment))
	return len(fragment), nil
}

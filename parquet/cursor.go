package parquet

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	pq "github.com/parquet-go/parquet-go"
)

// cursor walks one column of a row group, a row at a time. Our writers never split a row between pages.
type cursor struct {
	// row is a part of buffer, and next is where the one after it starts.
	row, buffer []pq.Value
	next        int
	// nulls counts the further rows of a page that has only NULLs. For those, row stays as it is.
	nulls int
	// levels are the repetition levels of the page's unread values. It is empty if each row has one value.
	levels []byte

	pages  pq.Pages
	page   pq.Page
	reader pq.ValueReader
	// unread counts the page's values that are not in buffer yet.
	unread int
}

const cursorValues = 256

func newCursor(chunk pq.ColumnChunk) cursor {
	return cursor{pages: chunk.Pages(), buffer: make([]pq.Value, 0, cursorValues)}
}

// advance sets row to the next row's values.
func (c *cursor) advance() error {
	for c.next == len(c.buffer) && c.unread == 0 {
		if err := c.turnPage(); err != nil {
			return err
		}
	}
	count := 1
	if len(c.levels) > 0 {
		for count < len(c.levels) && c.levels[count] != 0 {
			count++
		}
		c.levels = c.levels[count:]
	}
	if c.next+count > len(c.buffer) {
		if err := c.fill(count); err != nil {
			return err
		}
	}
	c.row = c.buffer[c.next : c.next+count]
	c.next += count
	return nil
}

// fill reads on in the page, so that buffer starts with at least count unused values.
func (c *cursor) fill(count int) error {
	kept := copy(c.buffer, c.buffer[c.next:])
	c.buffer = slices.Grow(c.buffer[:kept], count-kept)
	c.next = 0
	for len(c.buffer) < count {
		n, err := c.reader.ReadValues(c.buffer[len(c.buffer):min(cap(c.buffer), len(c.buffer)+c.unread)])
		if n == 0 || err != nil && !errors.Is(err, io.EOF) {
			return errors.Join(errors.New("a page has fewer values than it says"), err)
		}
		c.buffer = c.buffer[:len(c.buffer)+n]
		c.unread = c.unread - n
	}
	return nil
}

func (c *cursor) turnPage() (err error) {
	c.release()
	if c.page, err = c.pages.ReadPage(); err != nil {
		return fmt.Errorf("read page: %w", err)
	}
	c.reader, c.unread, c.levels = c.page.Values(), int(c.page.NumValues()), c.page.RepetitionLevels()
	if len(c.levels) > 0 && c.levels[0] != 0 {
		return errors.New("a row spans two pages")
	}
	if zeros(c.levels) == len(c.levels) {
		c.levels = nil
		if c.unread > 0 && zeros(c.page.DefinitionLevels()) == c.unread {
			c.nulls = c.unread - 1
			c.unread = 1
		}
	}
	return nil
}

func zeros(levels []byte) int { return bytes.Count(levels, []byte{0}) }

func (c *cursor) release() {
	if c.page != nil {
		pq.Release(c.page)
		c.page = nil
	}
}

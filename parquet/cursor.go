package parquet

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	pq "github.com/parquet-go/parquet-go"
)

// cursor walks one leaf of a row group, a row at a time. It relies on no row spanning two pages, which our writer
// guarantees.
type cursor struct {
	// row has the current row's values: one, or the entries of a list or map. It is a part of buffer.
	row    []pq.Value
	buffer []pq.Value
	// next is where the next row starts in buffer.
	next int
	// nullsLeft counts the coming rows of a page that has only NULLs. For those the scanner does not call advance,
	// and row stays as it is.
	nullsLeft int
	// repetitions has the repetition levels of the page's coming rows. It is empty if each row has one value.
	repetitions []byte

	pages  pq.Pages
	page   pq.Page
	reader pq.ValueReader
	// unread counts the page's values that are not in buffer yet.
	unread int
}

// cursorValues is how many values a cursor decodes at once.
const cursorValues = 256

func newCursor(chunk pq.ColumnChunk) cursor {
	return cursor{pages: chunk.Pages(), buffer: make([]pq.Value, 0, cursorValues)}
}

// advance sets row to the next row's values.
func (c *cursor) advance() error {
	for c.next == len(c.buffer) && c.unread == 0 {
		if err := c.nextPage(); err != nil {
			return err
		}
	}

	// The row goes on until the next repetition level of 0.
	count := 1
	if len(c.repetitions) > 0 {
		for count < len(c.repetitions) && c.repetitions[count] != 0 {
			count++
		}
		c.repetitions = c.repetitions[count:]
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
		end := min(cap(c.buffer), len(c.buffer)+c.unread)
		n, err := c.reader.ReadValues(c.buffer[len(c.buffer):end])
		failed := err != nil && !errors.Is(err, io.EOF)
		if failed || n == 0 {
			return errors.Join(errors.New("a page has fewer values than it says"), err)
		}
		c.buffer = c.buffer[:len(c.buffer)+n]
		c.unread -= n
	}
	return nil
}

func (c *cursor) nextPage() (err error) {
	c.release()
	if c.page, err = c.pages.ReadPage(); err != nil {
		return fmt.Errorf("read page: %w", err)
	}
	c.reader = c.page.Values()
	c.unread = int(c.page.NumValues())
	c.repetitions = c.page.RepetitionLevels()
	if len(c.repetitions) > 0 && c.repetitions[0] != 0 {
		return errors.New("a row spans two pages")
	}

	oneValuePerRow := countZeros(c.repetitions) == len(c.repetitions)
	if !oneValuePerRow {
		return nil
	}
	c.repetitions = nil
	onlyNulls := c.unread > 0 && countZeros(c.page.DefinitionLevels()) == c.unread
	if onlyNulls {
		// Decode the first NULL, and let it stand for the others.
		c.nullsLeft = c.unread - 1
		c.unread = 1
	}
	return nil
}

func countZeros(levels []byte) int { return bytes.Count(levels, []byte{0}) }

// release gives the page's memory back to the library. Values that were read from it are invalid afterwards.
func (c *cursor) release() {
	if c.page != nil {
		pq.Release(c.page)
		c.page = nil
	}
}

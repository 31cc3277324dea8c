package query

// What DuckDB prints under -json is not always JSON: it is "[{]" for no rows, an array for each statement, nothing for
// a statement with no result, a drawing for EXPLAIN, and NaN and Infinity are bare words.

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/waltrail/waltrail/internal/safetext"
)

// jsonCopier turns that output into one array, with the rows of all statements. It holds one row at a time.
type jsonCopier struct {
	input  *bufio.Reader
	output *bufio.Writer
	rows   int
	// row collects a row's lines, of which a JSON value may give it several.
	row rowScanner
}

// copyJSON reads DuckDB's output to its end, and writes one JSON array. Each line that belongs to no row becomes a row
// with the one member "text".
func copyJSON(output io.Writer, input io.Reader) error {
	c := jsonCopier{input: bufio.NewReader(input), output: bufio.NewWriter(output)}
	// A bufio.Writer keeps its first error for Flush.
	_ = c.output.WriteByte('[')
	readErr := c.copyLines()
	c.endRow()
	_, _ = c.output.WriteString("]\n")
	return errors.Join(readErr, c.output.Flush())
}

func (c *jsonCopier) copyLines() error {
	for {
		line, err := c.input.ReadBytes('\n')
		c.copyLine(line)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (c *jsonCopier) copyLine(line []byte) {
	if len(c.row.text) == 0 {
		trimmed := bytes.TrimSpace(line)
		switch string(trimmed) {
		case "", "[]", "[{]":
			return
		}
		fromBrace := bytes.TrimPrefix(line, []byte("["))
		if !bytes.HasPrefix(fromBrace, []byte(`{"`)) {
			c.writeText(bytes.TrimRight(line, "\r\n"))
			return
		}
		line = fromBrace
	}
	if c.row.scan(line) {
		c.endRow()
	}
}

// endRow writes the row that has been collected, if there is one.
func (c *jsonCopier) endRow() {
	text := c.row.text
	c.row = rowScanner{text: text[:0]}
	if len(text) == 0 {
		return
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, text); err != nil {
		c.writeText(text)
		return
	}
	c.writeRow(compact.Bytes())
}

func (c *jsonCopier) writeText(text []byte) {
	row, _ := json.Marshal(map[string]string{"text": string(text)}) // Strings always encode.
	c.writeRow(row)
}

func (c *jsonCopier) writeRow(row []byte) {
	if c.rows > 0 {
		_, _ = c.output.WriteString(",\n")
	}
	c.rows++
	_, _ = c.output.WriteString(safetext.Line(string(row)))
}

// rowScanner finds the end of a JSON object, and puts quotes around the numbers that JSON has no spelling for.
type rowScanner struct {
	text     []byte
	depth    int
	inString bool
	escaped  bool
}

var nonFiniteWords = [][]byte{[]byte("NaN"), []byte("Infinity"), []byte("-Infinity")}

// scan adds a line to the text. It reports true, and ignores the rest of the line, at the object's end.
func (s *rowScanner) scan(line []byte) bool {
	for len(line) > 0 {
		if word := s.nonFiniteWord(line); word != nil {
			s.text = append(s.text, `"`+string(word)+`"`...)
			line = line[len(word):]
			continue
		}
		s.add(line[0])
		if s.depth == 0 {
			return true
		}
		line = line[1:]
	}
	return false
}

// nonFiniteWord returns the bare word with which the rest of a line starts, or nil.
func (s *rowScanner) nonFiniteWord(rest []byte) []byte {
	if s.inString {
		return nil
	}
	for _, word := range nonFiniteWords {
		if bytes.HasPrefix(rest, word) {
			return word
		}
	}
	return nil
}

func (s *rowScanner) add(character byte) {
	s.text = append(s.text, character)
	switch {
	case s.escaped:
		s.escaped = false
	case character == '"':
		s.inString = !s.inString
	case s.inString:
		s.escaped = character == '\\'
	case character == '{':
		s.depth++
	case character == '}':
		s.depth--
	}
}

package parquet

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"unicode/utf8"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

const (
	// Small row groups let a look-up by key skip most of a file.
	groupRows  = 64 << 10
	groupBytes = 24 << 20
	// pageBudget is shared by the open pages of all columns.
	pageBudget  = 32 << 20
	maxPageSize = 1 << 20
)

// typedWriter encodes a file of typed fields, which some columns of the system follow.
type typedWriter struct {
	*fileWriter
	output  *bufio.Writer
	footer  format.KeyValue
	layouts layouts
	// system is the first leaf behind the fields.
	system int

	values             []pq.Value
	arena, text, spare []byte
}

// newTypedWriter starts to write into an empty file. The footer goes under footerKey.
func newTypedWriter(
	file store.Scratch,
	schema *pq.Schema,
	encoder sharedEncoder,
	footerKey string,
	footer HistoryFooter,
	bindings Bindings,
) (*typedWriter, error) {
	footerText, err := json.Marshal(footer)
	w := &typedWriter{
		fileWriter: newFileWriter(schema, encoder, min(maxPageSize, pageBudget/len(schema.Columns()))),
		output: bufio.NewWriterSize(
			file,
			32<<10,
		),
		footer:  format.KeyValue{Key: footerKey, Value: string(footerText)},
		layouts: layouts{footer: footer, bindings: bindings, known: map[int64]*layout{}},
		system:  len(footer.Fields),
	}
	for i, field := range footer.Fields {
		w.columns[i].filtered = slices.Contains(footer.Key, field.ID) && takesBloomFilter(field.Type)
	}
	return w, err
}

// takesBloomFilter leaves out floats, whose two zeros hash differently, and bytes, which DuckDB 1.5 hashes wrongly and so finds no rows.
func takesBloomFilter(t change.Type) bool {
	return !t.List && !slices.Contains([]change.Kind{change.Bool, change.Float32, change.Float64, change.Bytes}, t.Kind)
}

// appendImage adds a row's fields, and the map of exact text whose keys are in leaf exactLeaf.
func (w *typedWriter) appendImage(table *change.Table, row change.Row, exactLeaf int) error {
	l, err := w.layouts.of(table.SchemaID)
	if err != nil {
		return err
	}
	for _, leaf := range l.unused {
		w.null(leaf)
	}
	exact := 0
	for i, leaf := range l.leaves {
		if leaf == noLeaf {
			continue
		}
		if len(row) == 0 || row[i].Presence != change.Present {
			w.null(leaf)
		} else if !w.appendValue(leaf, &l.codecs[i], row[i].Text) {
			w.entry(exactLeaf, exact, table.Columns[i].Name, &row[i])
			exact++
		}
	}
	w.endMap(exactLeaf, exact)
	return nil
}

func (w *typedWriter) endRow() error {
	if err := w.fileWriter.endRow(); err != nil || w.rows < groupRows && w.size < groupBytes {
		return err
	}
	return w.endGroup(w.output)
}

// appendValue reports whether the typed value gives the text back.
func (w *typedWriter) appendValue(leaf int, c *codec, text []byte) bool {
	column := &w.columns[leaf]
	ok := false
	w.size += int64(len(text))
	if c.isText() && utf8.Valid(text) {
		column.addBytes(text, 0)
		return true
	}
	w.arena = reusable(w.arena)
	if w.values, ok = c.encode(w.values[:0], &w.arena, text); !ok {
		w.null(leaf)
		return false
	}
	if len(w.values) == 0 {
		column.skip(0, levelEmpty)
	}
	for i, value := range w.values {
		if value.IsNull() {
			column.skip(byte(min(i, 1)), levelNull)
		} else {
			column.add(value, byte(min(i, 1)))
		}
	}
	w.text = c.decode(reusable(w.text), &w.spare, w.values)
	return bytes.Equal(w.text, text)
}

// Close finishes the file, and leaves it open.
func (w *typedWriter) Close() error {
	return errors.Join(w.finish(w.output, w.footer), w.output.Flush())
}

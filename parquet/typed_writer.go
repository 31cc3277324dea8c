package parquet

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

const (
	// Small row groups let a look-up by key skip most of a file.
	groupRows  = 128 << 10
	groupBytes = 24 << 20
	// pageBudget is shared by the open pages of all columns.
	pageBudget      = 16 << 20
	bloomBitsPerKey = 10
	maxBoundBytes   = 512
)

// typedWriter encodes a file of typed fields, which some columns of the system follow.
type typedWriter struct {
	file    store.Scratch
	output  *bufio.Writer
	writer  *fileWriter
	stage   *stage
	layouts layouts
	// system is the first leaf behind the fields.
	system    int
	groupRows int

	values      []pq.Value
	text, spare []byte
}

// newTypedWriter starts to write into an empty file. The footer goes under footerKey.
func newTypedWriter(file store.Scratch, schema *pq.Schema, footerKey string, footer HistoryFooter, bindings Bindings) (*typedWriter, error) {
	footerText, err := json.Marshal(footer)
	if err != nil {
		return nil, err
	}
	var filters []pq.BloomFilterColumn
	for _, field := range footer.Fields {
		if slices.Contains(footer.Key, field.ID) && takesBloomFilter(field.Type) {
			filters = append(filters, pq.SplitBlockFilter(bloomBitsPerKey, field.Name))
		}
	}
	options := []pq.WriterOption{
		pq.BloomFilters(filters...), pq.PageBufferSize(min(256<<10, pageBudget/len(schema.Columns()))),
		pq.KeyValueMetadata(formatKey, strconv.Itoa(store.Format)), pq.KeyValueMetadata(footerKey, string(footerText)),
	}
	for _, path := range schema.Columns()[len(footer.Fields):] {
		if len(path) > 1 {
			options = append(options, pq.SkipPageBounds(path...))
		}
	}
	w := &typedWriter{
		file: file, output: bufio.NewWriterSize(file, 32<<10), stage: newStage(schema),
		layouts: layouts{footer: footer, bindings: bindings, known: map[int64]*layout{}}, system: len(footer.Fields),
	}
	w.writer = pq.NewGenericWriter[any](w.output, writerOptions(schema, smallCodec, options...)...)
	return w, nil
}

// takesBloomFilter leaves out floats, whose two zeros hash differently, and bytes, which DuckDB 1.5 hashes wrongly and so finds no rows.
func takesBloomFilter(t change.Type) bool {
	return !t.List && !slices.Contains([]change.Kind{change.Bool, change.Float32, change.Float64, change.Bytes}, t.Kind)
}

// appendImage stages a row's fields, and the map of exact text whose keys are in leaf exactLeaf.
func (w *typedWriter) appendImage(table *change.Table, row change.Row, exactLeaf int) error {
	l, err := w.layouts.of(table.SchemaID)
	if err != nil {
		return err
	}
	for _, leaf := range l.unused {
		w.stage.null(leaf)
	}
	exact := 0
	for i, leaf := range l.leaves {
		if leaf == noLeaf {
			continue
		}
		if len(row) == 0 || row[i].Presence != change.Present {
			w.stage.null(leaf)
		} else if !w.appendValue(leaf, &l.codecs[i], row[i].Text) {
			w.stage.entry(exactLeaf, exact, table.Columns[i].Name, row[i])
			exact++
		}
	}
	w.stage.endMap(exactLeaf, exact)
	return nil
}

func (w *typedWriter) endRow() error {
	s := w.stage
	if err := s.endRow(w.writer); err != nil {
		return err
	}
	if w.groupRows++; w.groupRows < groupRows && s.size < groupBytes {
		return nil
	}
	w.groupRows, s.size = 0, 0
	return errors.Join(s.flush(w.writer), w.writer.Flush())
}

// appendValue reports whether the typed value gives the text back.
func (w *typedWriter) appendValue(leaf int, c *codec, text []byte) bool {
	s := w.stage
	s.size += int64(len(text))
	var ok bool
	switch w.values, ok = c.encode(w.values[:0], &s.arena, text); {
	case !ok:
		s.null(leaf)
		return false
	case !c.own.List:
		s.add(leaf, w.values[0], 0, 1)
	case len(w.values) == 0:
		s.add(leaf, pq.Value{}, 0, levelEmpty)
	default:
		for i, element := range w.values {
			if element.IsNull() {
				s.add(leaf, element, min(i, 1), levelNull)
			} else {
				s.add(leaf, element, min(i, 1), levelPresent)
			}
		}
		s.pending += len(w.values)
	}
	w.text = c.decode(w.text[:0], &w.spare, w.values)
	return bytes.Equal(w.text, text)
}

// Close finishes the file, and leaves it open.
func (w *typedWriter) Close() error {
	if err := errors.Join(w.stage.flush(w.writer), w.writer.Close(), w.output.Flush()); err != nil {
		return err
	}
	return w.dropLongBounds()
}

// dropLongBounds rewrites the footer if the library has put large values into it whole. Trino refuses a large footer.
func (w *typedWriter) dropLongBounds() error {
	metadata, found := w.writer.File().Metadata(), false
	for _, group := range metadata.RowGroups {
		for i := range group.Columns {
			if s := &group.Columns[i].MetaData.Statistics; max(len(s.MinValue), len(s.MaxValue)) > maxBoundBytes {
				s.Min, s.Max, s.MinValue, s.MaxValue, found = nil, nil, nil, nil, true
			}
		}
	}
	if !found {
		return nil
	}
	footer, err := thrift.Marshal(new(thrift.CompactProtocol), metadata)
	if err != nil {
		return err
	}
	// A file ends with its footer's length and four magic bytes.
	var trailer [8]byte
	end := w.file.Size() - int64(len(trailer))
	if _, err := w.file.ReadAt(trailer[:], end); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	start := end - int64(binary.LittleEndian.Uint32(trailer[:]))
	footer = append(binary.LittleEndian.AppendUint32(footer, uint32(len(footer))), trailer[4:]...)
	_, err = w.file.WriteAt(footer, start)
	return errors.Join(err, w.file.Truncate(start+int64(len(footer))))
}

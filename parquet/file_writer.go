package parquet

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strconv"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/bloom"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/waltrail/waltrail/internal/store"
)

const (
	magic           = "PAR1"
	bloomBitsPerKey = 16
	// Trino refuses a footer that large values have blown up.
	maxBoundBytes = 512
	// pageCheckBytes is how often the columns are asked whether their pages are full.
	pageCheckBytes = 16 << 10
)

// fileWriter puts the library's schema, encodings and footer together as a file. The library's own writer takes twice the time,
// since it boxes every value, and compresses on the caller's goroutine.
// It keeps to what Athena, Trino, DuckDB and Iceberg's Java reader all take: version 1 pages, PLAIN or dictionary.
type fileWriter struct {
	columns    []column
	compressor *compressor
	pageSize   int
	// rows and size are of the open row group. Size is about that of its values, and checked what it was at the last look at the pages.
	rows, size, checked int64

	schema   *pq.Schema
	metadata format.FileMetaData
	// written counts the file's bytes so far, and err is the first failure.
	written int64
	err     error
}

func newFileWriter(schema *pq.Schema, encoder sharedEncoder, pageSize int) *fileWriter {
	w := &fileWriter{schema: schema, compressor: newCompressor(encoder), pageSize: pageSize}
	for _, path := range schema.Columns() {
		leaf, _ := schema.Lookup(path...)
		// Lookup gives only the last name of a nested column's path.
		leaf.Path = path
		c := newColumn(leaf)
		// Bounds of maps would copy row values into the footer. Engines disagree on where NaN belongs.
		c.bounded = len(path) == 1 && !slices.Contains([]pq.Kind{pq.Boolean, pq.Float, pq.Double}, c.kind)
		w.columns = append(w.columns, c)
	}
	return w
}

// endRow comes after each row's values. A page never ends inside a row.
func (w *fileWriter) endRow() error {
	w.rows++
	w.size += 32
	if w.size-w.checked < pageCheckBytes {
		return nil
	}
	w.checked = w.size
	for i := range w.columns {
		if c := &w.columns[i]; c.full(w.pageSize) {
			w.fail(c.endPage(w.compressor))
		}
	}
	return w.err
}

func (w *fileWriter) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

func (w *fileWriter) write(to io.Writer, parts ...[]byte) {
	for _, part := range parts {
		n, err := to.Write(part)
		w.written += int64(n)
		w.fail(err)
	}
}

// endGroup writes the open row group, unless it is empty.
func (w *fileWriter) endGroup(to io.Writer) error {
	if w.written == 0 {
		w.write(to, []byte(magic))
	}
	if w.rows == 0 {
		return w.err
	}
	for i := range w.columns {
		w.fail(w.columns[i].endChunk(w.compressor))
	}
	w.compressor.Wait()
	group := format.RowGroup{NumRows: w.rows, FileOffset: w.written, Ordinal: int16(len(w.metadata.RowGroups))}
	for i := range w.columns {
		chunk := w.writeChunk(to, &w.columns[i])
		group.TotalByteSize += chunk.TotalUncompressedSize
		group.TotalCompressedSize += chunk.TotalCompressedSize
		group.Columns = append(group.Columns, format.ColumnChunk{MetaData: chunk})
	}
	for i := range w.columns {
		w.writeFilter(to, &w.columns[i], &group.Columns[i].MetaData)
	}
	w.metadata.RowGroups = append(w.metadata.RowGroups, group)
	w.metadata.NumRows += w.rows
	w.rows = 0
	w.size = 0
	w.checked = 0
	return w.err
}

func (w *fileWriter) writeChunk(to io.Writer, c *column) format.ColumnMetaData {
	chunk := format.ColumnMetaData{
		Type:         *c.leaf.Node.Type().PhysicalType(),
		PathInSchema: c.leaf.Path,
		Codec:        format.Zstd,
		Encoding:     []format.Encoding{format.RLE},
	}
	for _, p := range c.pages {
		kind := format.PageEncodingStats{PageType: p.header.Type, Encoding: format.Plain}
		if data := p.header.DataPageHeader; !data.Valid {
			chunk.DictionaryPageOffset = w.written
		} else {
			kind.Encoding = data.V.Encoding
			if chunk.NumValues == 0 {
				chunk.DataPageOffset = w.written
			}
			chunk.NumValues += int64(data.V.NumValues)
			chunk.Statistics.NullCount += data.V.Statistics.NullCount
		}
		noteEncoding(&chunk, kind)
		chunk.TotalUncompressedSize += int64(len(p.head)) + int64(p.header.UncompressedPageSize)
		chunk.TotalCompressedSize += int64(len(p.head) + len(p.body))
		w.fail(p.err)
		w.write(to, p.head, p.body)
	}
	if lower, upper := c.lower.AppendBytes(
		[]byte{},
	), c.upper.AppendBytes(
		[]byte{},
	); !c.lower.IsNull() &&
		max(len(lower), len(upper)) <= maxBoundBytes {
		chunk.Statistics.MinValue = lower
		chunk.Statistics.MaxValue = upper
	}
	c.pages = nil
	c.lower = pq.Value{}
	c.upper = pq.Value{}
	return chunk
}

func noteEncoding(chunk *format.ColumnMetaData, kind format.PageEncodingStats) {
	i := slices.IndexFunc(chunk.EncodingStats, func(s format.PageEncodingStats) bool {
		return s.PageType == kind.PageType && s.Encoding == kind.Encoding
	})
	if i < 0 {
		i = len(chunk.EncodingStats)
		chunk.EncodingStats = append(chunk.EncodingStats, kind)
	}
	chunk.EncodingStats[i].Count++
	if !slices.Contains(chunk.Encoding, kind.Encoding) {
		chunk.Encoding = append(chunk.Encoding, kind.Encoding)
	}
}

func (w *fileWriter) writeFilter(to io.Writer, c *column, chunk *format.ColumnMetaData) {
	if len(c.hashes) == 0 {
		return
	}
	filter := make(bloom.SplitBlockFilter, bloom.NumSplitBlocksOf(int64(len(c.hashes)), bloomBitsPerKey))
	filter.InsertBulk(c.hashes)
	header := format.BloomFilterHeader{NumBytes: int32(len(filter.Bytes()))}
	header.Algorithm.Value = &format.SplitBlockAlgorithm{}
	header.Hash.Value = &format.XxHash{}
	header.Compression.Value = &format.BloomFilterUncompressed{}
	head, err := thrift.Marshal(new(thrift.CompactProtocol), &header)
	chunk.BloomFilterOffset = w.written
	chunk.BloomFilterLength = int32(len(head)) + header.NumBytes
	c.hashes = c.hashes[:0]
	w.fail(err)
	w.write(to, head, filter.Bytes())
}

// finish ends the file, with the format's version and more in its footer. The writer can then start another.
func (w *fileWriter) finish(to io.Writer, more ...format.KeyValue) error {
	empty := pq.NewGenericWriter[any](io.Discard, w.schema, pq.WriteBufferSize(0))
	if err := errors.Join(w.endGroup(to), empty.Close()); err != nil {
		return err
	}
	metadata := *empty.File().Metadata()
	metadata.NumRows, metadata.RowGroups = w.metadata.NumRows, w.metadata.RowGroups
	metadata.KeyValueMetadata = append([]format.KeyValue{{Key: formatKey, Value: strconv.Itoa(store.Format)}}, more...)
	footer, err := thrift.Marshal(new(thrift.CompactProtocol), &metadata)
	w.fail(err)
	w.write(to, footer, binary.LittleEndian.AppendUint32(nil, uint32(len(footer))), []byte(magic))
	w.metadata = format.FileMetaData{}
	w.written = 0
	return w.err
}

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

// This file lays out a Parquet file. Values are appended to each column's open page, and a full page is compressed in
// the background. When a row group ends, its pages are written column by column, and then its bloom filters.
//
// parquet-go supplies the schema, the encodings and the footer's types. Its own writer is not used, because it needs
// each value wrapped in a pq.Value, and compresses on the caller's goroutine: BenchmarkWriters measures the difference.
// It also builds a bloom filter from the column's own values only, and history adds the old keys of updates.

const (
	magic           = "PAR1"
	bloomBitsPerKey = 16
	// maxBoundBytes is the longest minimum or maximum that a footer states. Trino refuses a very large footer.
	maxBoundBytes = 512
	// pageCheckBytes is how much is appended between two checks for full pages.
	pageCheckBytes = 16 << 10
	// rowOverhead is the number of bytes that each row is assumed to take besides its values.
	rowOverhead = 32
)

// fileWriter encodes Parquet files of one schema, one after another. It keeps to what Athena, Trino, DuckDB and
// Iceberg's Java reader all accept: version 1 pages, in PLAIN or dictionary encoding.
type fileWriter struct {
	schema     *pq.Schema
	columns    []column
	compressor *compressor
	pageSize   int

	// rows counts the rows of the open row group, and size estimates their bytes before compression.
	rows, size int64
	// sizeAtPageCheck is what size was at the last check for full pages.
	sizeAtPageCheck int64
	// borrowed means that some column points to values of the current row, so that its page must end with the row.
	borrowed bool

	// metadata describes the row groups that have been written, and written counts the file's bytes.
	metadata format.FileMetaData
	written  int64
	// err is the first failure. It is kept, so that each small write need not be checked.
	err error
}

func newFileWriter(schema *pq.Schema, encoder sharedEncoder, pageSize int) *fileWriter {
	w := &fileWriter{schema: schema, compressor: newCompressor(encoder), pageSize: pageSize}
	for _, path := range schema.Columns() {
		leaf, _ := schema.Lookup(path...)
		// Lookup gives only the last name of a nested column's path.
		leaf.Path = path
		c := newColumn(leaf)

		// The bounds of a map would copy row values into the footer, and engines disagree on where NaN sorts.
		isNested := len(path) > 1
		isFloat := c.kind == pq.Float || c.kind == pq.Double
		c.hasBounds = !isNested && !isFloat && c.kind != pq.Boolean
		w.columns = append(w.columns, c)
	}
	return w
}

// endRow must follow each row's values. Pages end only here, so no row spans two pages.
func (w *fileWriter) endRow() error {
	w.rows++
	w.size += rowOverhead
	if w.size-w.sizeAtPageCheck < pageCheckBytes && !w.borrowed {
		return nil
	}

	w.borrowed = false
	w.sizeAtPageCheck = w.size
	for i := range w.columns {
		c := &w.columns[i]
		if c.pageIsFull(w.pageSize) {
			w.keepError(c.endPage(w.compressor))
		}
	}
	return w.err
}

// keepError remembers err, which may be nil, unless something failed earlier.
func (w *fileWriter) keepError(err error) {
	if w.err == nil {
		w.err = err
	}
}

func (w *fileWriter) write(to io.Writer, parts ...[]byte) {
	for _, part := range parts {
		n, err := to.Write(part)
		w.written += int64(n)
		w.keepError(err)
	}
}

// endChunks compresses what is left of the open row group, and returns the size of all its pages.
func (w *fileWriter) endChunks() (size int) {
	for i := range w.columns {
		w.keepError(w.columns[i].endChunk(w.compressor))
	}
	w.compressor.Wait()

	for i := range w.columns {
		for _, p := range w.columns[i].pages {
			size += p.size()
		}
	}
	return size
}

// endGroup writes the open row group, unless it is empty.
func (w *fileWriter) endGroup(to io.Writer) error {
	if w.written == 0 {
		w.write(to, []byte(magic))
	}
	if w.rows == 0 {
		return w.err
	}

	w.endChunks()
	group := format.RowGroup{NumRows: w.rows, FileOffset: w.written, Ordinal: int16(len(w.metadata.RowGroups))}
	for i := range w.columns {
		chunk := w.writeChunk(to, &w.columns[i])
		group.TotalByteSize += chunk.TotalUncompressedSize
		group.TotalCompressedSize += chunk.TotalCompressedSize
		group.Columns = append(group.Columns, format.ColumnChunk{MetaData: chunk})
	}
	for i := range w.columns {
		w.writeBloomFilter(to, &w.columns[i], &group.Columns[i].MetaData)
	}

	w.metadata.RowGroups = append(w.metadata.RowGroups, group)
	w.metadata.NumRows += w.rows
	w.rows = 0
	w.size = 0
	w.sizeAtPageCheck = 0
	return w.err
}

// writeChunk writes a column's compressed pages, returns their metadata, and readies the column for the next row group.
func (w *fileWriter) writeChunk(to io.Writer, c *column) format.ColumnMetaData {
	chunk := format.ColumnMetaData{
		Type:         *c.leaf.Node.Type().PhysicalType(),
		PathInSchema: c.leaf.Path,
		Codec:        format.Zstd,
		Encoding:     []format.Encoding{format.RLE},
	}
	for _, p := range c.pages {
		recordPage(&chunk, p, w.written)
		w.keepError(p.err)
		w.write(to, p.encodedHeader)
		w.write(to, p.body...)
	}

	lower := c.lower.AppendBytes([]byte{})
	upper := c.upper.AppendBytes([]byte{})
	if !c.lower.IsNull() && max(len(lower), len(upper)) <= maxBoundBytes {
		chunk.Statistics.MinValue = lower
		chunk.Statistics.MaxValue = upper
	}

	c.pages = nil
	c.lower = pq.Value{}
	c.upper = pq.Value{}
	return chunk
}

// recordPage adds a page, which starts at offset in the file, to its column chunk's metadata.
func recordPage(chunk *format.ColumnMetaData, p *page, offset int64) {
	encoding := format.Plain
	if data := p.header.DataPageHeader; data.Valid {
		encoding = data.V.Encoding
		if chunk.NumValues == 0 {
			chunk.DataPageOffset = offset
		}
		chunk.NumValues += int64(data.V.NumValues)
		chunk.Statistics.NullCount += data.V.Statistics.NullCount
	} else {
		chunk.DictionaryPageOffset = offset
	}
	countEncoding(chunk, p.header.Type, encoding)
	chunk.TotalUncompressedSize += int64(len(p.encodedHeader)) + int64(p.header.UncompressedPageSize)
	chunk.TotalCompressedSize += int64(p.size())
}

// countEncoding notes that a chunk has one more page of this type and encoding.
func countEncoding(chunk *format.ColumnMetaData, pageType format.PageType, encoding format.Encoding) {
	i := slices.IndexFunc(chunk.EncodingStats, func(s format.PageEncodingStats) bool {
		return s.PageType == pageType && s.Encoding == encoding
	})
	if i < 0 {
		i = len(chunk.EncodingStats)
		stats := format.PageEncodingStats{PageType: pageType, Encoding: encoding}
		chunk.EncodingStats = append(chunk.EncodingStats, stats)
	}
	chunk.EncodingStats[i].Count++
	if !slices.Contains(chunk.Encoding, encoding) {
		chunk.Encoding = append(chunk.Encoding, encoding)
	}
}

// writeBloomFilter writes the filter of a column that has collected hashes, and notes in chunk where it is.
func (w *fileWriter) writeBloomFilter(to io.Writer, c *column, chunk *format.ColumnMetaData) {
	if len(c.hashes) == 0 {
		return
	}
	filter := make(bloom.SplitBlockFilter, bloom.NumSplitBlocksOf(int64(len(c.hashes)), bloomBitsPerKey))
	filter.InsertBulk(c.hashes)
	c.hashes = c.hashes[:0]

	header := format.BloomFilterHeader{NumBytes: int32(len(filter.Bytes()))}
	header.Algorithm.Value = &format.SplitBlockAlgorithm{}
	header.Hash.Value = &format.XxHash{}
	header.Compression.Value = &format.BloomFilterUncompressed{}
	encodedHeader, err := thrift.Marshal(new(thrift.CompactProtocol), &header)
	w.keepError(err)

	chunk.BloomFilterOffset = w.written
	chunk.BloomFilterLength = int32(len(encodedHeader)) + header.NumBytes
	w.write(to, encodedHeader, filter.Bytes())
}

// finish writes the last row group and the footer, which holds the format's version and the given entries.
// The writer can then start another file.
func (w *fileWriter) finish(to io.Writer, entries ...format.KeyValue) error {
	groupErr := w.endGroup(to)
	// The library does not export its translation of a schema into a footer, so take it from an empty file.
	empty := pq.NewGenericWriter[any](io.Discard, w.schema, pq.WriteBufferSize(0))
	if err := errors.Join(groupErr, empty.Close()); err != nil {
		return err
	}

	version := format.KeyValue{Key: formatKey, Value: strconv.Itoa(store.Format)}
	metadata := *empty.File().Metadata()
	metadata.NumRows = w.metadata.NumRows
	metadata.RowGroups = w.metadata.RowGroups
	metadata.KeyValueMetadata = append([]format.KeyValue{version}, entries...)
	footer, err := thrift.Marshal(new(thrift.CompactProtocol), &metadata)
	w.keepError(err)
	footerLength := binary.LittleEndian.AppendUint32(nil, uint32(len(footer)))
	w.write(to, footer, footerLength, []byte(magic))

	w.metadata = format.FileMetaData{}
	w.written = 0
	return w.err
}

// Package parquet reads and writes the archive's two file formats, batches and history.
// docs/format.md specifies both.
package parquet

import (
	"sync"

	"github.com/klauspost/compress/zstd"
	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// fileWriter is given columns, never rows, so its row type does not matter.
type fileWriter = pq.GenericWriter[any]

// writerOptions keep to what Athena, Trino, DuckDB and Iceberg's Java reader all take: version 1 pages, PLAIN or dictionary.
func writerOptions(schema *pq.Schema, codec *zstdCodec, more ...pq.WriterOption) []pq.WriterOption {
	return append([]pq.WriterOption{
		schema, pq.Compression(codec), pq.DataPageVersion(1), pq.DataPageStatistics(false),
		pq.DefaultEncoding(&pq.Plain), pq.DictionaryMaxBytes(256 << 10), pq.WriteBufferSize(0),
	}, more...)
}

// zstdCodec differs from the library's in writing frame checksums, so that readers that skip page CRCs still notice damage.
type zstdCodec struct {
	encoder func() (*zstd.Encoder, error)
}

func newCompression(level zstd.EncoderLevel) *zstdCodec {
	return &zstdCodec{encoder: sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(2),
			zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true), zstd.WithEncoderCRC(true))
	})}
}

// Batches live for days, and history for ever.
var (
	fastCodec  = newCompression(zstd.SpeedFastest)
	smallCodec = newCompression(zstd.SpeedDefault)
)

func (*zstdCodec) String() string                            { return "ZSTD" }
func (*zstdCodec) CompressionCodec() format.CompressionCodec { return format.Zstd }
func (*zstdCodec) Decode(dst, src []byte) ([]byte, error)    { return pq.Zstd.Decode(dst, src) }

func (c *zstdCodec) Encode(dst, src []byte) ([]byte, error) {
	encoder, err := c.encoder()
	if err != nil {
		return nil, err
	}
	return encoder.EncodeAll(src, dst[:0]), nil
}

package parquet

import (
	"hash/crc32"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

const (
	// pagesInFlight lets a writer go on while its earlier pages are compressed.
	pagesInFlight = 4
	// A buffer that a large value has blown up beyond maxReused is let go.
	maxReused = 2 << 20
)

// sharedEncoder makes its encoder at the first call.
type sharedEncoder func() (*zstd.Encoder, error)

// newEncoder writes frame checksums, so that readers that skip page CRCs still notice damage.
func newEncoder(level zstd.EncoderLevel) sharedEncoder {
	return sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(
			nil,
			zstd.WithEncoderLevel(level),
			zstd.WithEncoderConcurrency(min(pagesInFlight, runtime.GOMAXPROCS(0))),
			zstd.WithWindowSize(1<<20),
			zstd.WithZeroFrames(true),
			zstd.WithEncoderCRC(true),
		)
	})
}

// History lives for ever. Batches expire, and current rows are rewritten.
var (
	fastEncoder  = newEncoder(zstd.SpeedFastest)
	smallEncoder = newEncoder(zstd.SpeedDefault)
)

// page is complete once its compressor has been waited for. It is stored as head and then body.
type page struct {
	header     format.PageHeader
	head, body []byte
	err        error
}

// compressor compresses one writer's pages in the background.
type compressor struct {
	sync.WaitGroup
	encoder sharedEncoder
	free    chan []byte
	// scratch is the writer's own.
	scratch []byte
}

func newCompressor(encoder sharedEncoder) *compressor {
	c := &compressor{encoder: encoder, free: make(chan []byte, pagesInFlight)}
	for range pagesInFlight {
		c.free <- nil
	}
	return c
}

// buffer waits for an empty one, which compress takes back.
func (c *compressor) buffer() []byte { return <-c.free }

func (c *compressor) compress(p *page, content []byte) {
	c.Go(func() {
		p.err = c.fill(p, content)
		c.free <- reusable(content)
	})
	// Several large values must not be in memory at once.
	if len(content) > maxReused {
		c.Wait()
	}
}

func (c *compressor) fill(p *page, content []byte) error {
	encoder, err := c.encoder()
	if err != nil {
		return err
	}
	p.body = encoder.EncodeAll(content, make([]byte, 0, len(content)/3))
	p.header.UncompressedPageSize, p.header.CompressedPageSize, p.header.CRC = int32(
		len(content),
	), int32(
		len(p.body),
	), int32(
		crc32.ChecksumIEEE(p.body),
	)
	p.head, err = thrift.Marshal(new(thrift.CompactProtocol), &p.header)
	return err
}

func reusable(buffer []byte) []byte {
	if cap(buffer) > maxReused {
		return nil
	}
	return buffer[:0]
}

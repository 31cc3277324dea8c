package history

import (
	"context"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// A table's chunks double in size up to spoolChunk, so none is copied and little is unused.
const spoolChunk = 256 << 10

// spool holds each table's changes in their binary form, so that only a few files are open at a time.
type spool struct {
	chunks  map[int64][][]byte
	size    int
	encoded []byte
}

func newSpool() *spool { return &spool{chunks: map[int64][][]byte{}} }

func (s *spool) add(c *change.Change) {
	table := manifests.TableOf(c)
	room := 0
	s.encoded = change.AppendChange(s.encoded[:0], c)
	if chunks := s.chunks[table]; len(chunks) > 0 {
		last := &chunks[len(chunks)-1]
		if len(*last)+len(s.encoded) <= cap(*last) {
			*last = append(*last, s.encoded...)
			return
		}
		room = min(2*cap(*last), spoolChunk)
	}
	chunk := append(make([]byte, 0, max(room, len(s.encoded))), s.encoded...)
	s.chunks[table] = append(s.chunks[table], chunk)
	s.size += cap(chunk)
}

func (s *spool) join(later *spool) {
	for table, chunks := range later.chunks {
		s.chunks[table] = append(s.chunks[table], chunks...)
	}
	s.size += later.size
}

// spooledBatch is all that can be done with a batch before those before it are done.
type spooledBatch struct {
	*parquet.Batch
	descriptions []*change.Table
	events       []manifests.Event
	changes      *spool
}

func spoolBatch(ctx context.Context, archive store.Store, number int64) (b *spooledBatch, err error) {
	b = &spooledBatch{changes: newSpool()}
	if b.Batch, err = parquet.ReadBatch(ctx, archive, number); err != nil {
		return nil, err
	}
	if b.descriptions, err = b.Tables(); err != nil {
		return nil, err
	}
	err = b.Scan(func(c *change.Change) error {
		b.changes.add(c)
		if !c.Op.IsMarker() {
			return nil
		}
		event, err := manifests.EventOf(c)
		b.events = append(b.events, event)
		return err
	})
	if err != nil {
		return nil, store.Damaged(store.Batches.Key(number), err)
	}
	return b, nil
}

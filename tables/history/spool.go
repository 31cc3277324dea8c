package history

import (
	"context"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/memory"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// maxBlockBytes is the size up to which a table's blocks double. That way no block is ever copied, and a quiet table
// wastes little.
const maxBlockBytes = 256 << 10

// spool holds changes in memory by table, in their binary form. The tables' files can then be written a few at a
// time, rather than all being open at once.
type spool struct {
	// blocks has each table's changes, in order. No change spans two blocks.
	blocks map[int64][][]byte
	// size is the capacity of all blocks, in bytes.
	size int
	// encoded is reused for each change.
	encoded []byte
}

func newSpool() *spool {
	return &spool{blocks: map[int64][][]byte{}}
}

func (s *spool) add(c *change.Change) {
	table := manifests.TableOf(c)
	s.encoded = change.AppendChange(s.encoded[:0], c)

	// A large change becomes a block as it is, which saves a copy.
	if len(s.encoded) > maxBlockBytes {
		s.blocks[table] = append(s.blocks[table], s.encoded)
		s.size += cap(s.encoded)
		s.encoded = nil
		return
	}

	capacity := 0
	if blocks := s.blocks[table]; len(blocks) > 0 {
		last := &blocks[len(blocks)-1]
		if len(*last)+len(s.encoded) <= cap(*last) {
			*last = append(*last, s.encoded...)
			return
		}
		capacity = min(2*cap(*last), maxBlockBytes)
	}

	block := make([]byte, 0, max(capacity, len(s.encoded)))
	block = append(block, s.encoded...)
	s.blocks[table] = append(s.blocks[table], block)
	s.size += cap(block)
}

// join takes over the blocks of a spool with later changes.
func (s *spool) join(later *spool) {
	for table, blocks := range later.blocks {
		s.blocks[table] = append(s.blocks[table], blocks...)
	}
	s.size += later.size
}

// each visits a table's changes in order.
func (s *spool) each(table int64, describe func(schemaID int64) *change.Table, visit func(*change.Change) error) error {
	var c change.Change
	for _, block := range s.blocks[table] {
		for len(block) > 0 {
			block = change.ReadChange(block, describe, &c)
			if err := visit(&c); err != nil {
				return err
			}
		}
	}
	return nil
}

// spooledBatch is a decoded batch. Decoding needs nothing from earlier batches, so several are decoded at once.
type spooledBatch struct {
	*parquet.Batch
	schemas []*change.Table
	events  []manifests.MarkerRecord
	changes *spool
}

func spoolBatch(ctx context.Context, archive store.Store, number int64) (*spooledBatch, error) {
	batch, err := parquet.ReadBatch(ctx, archive, number)
	if err != nil {
		return nil, err
	}
	schemas, err := batch.Tables()
	if err != nil {
		return nil, err
	}

	ctx, end := memory.StartTask(ctx)
	defer end()
	if err := memory.AwaitTurn(ctx, batch); err != nil {
		return nil, err
	}

	spooled := &spooledBatch{Batch: batch, schemas: schemas, changes: newSpool()}
	err = batch.Scan(func(c *change.Change) error {
		spooled.changes.add(c)
		if !c.Op.IsMarker() {
			return nil
		}
		event, err := manifests.EventOf(c)
		if err != nil {
			return err
		}
		spooled.events = append(spooled.events, event)
		return nil
	})
	if err != nil {
		return nil, store.Damaged(store.Batches.Key(number), err)
	}
	return spooled, nil
}

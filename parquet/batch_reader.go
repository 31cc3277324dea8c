package parquet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/gzjson"
	"github.com/waltrail/waltrail/internal/store"
)

// Batch is a batch file whose checksum holds.
type Batch struct {
	BatchFooter
	SHA256 string
	Size   int64

	key  string
	file *pq.File
}

// ReadBatch fetches the batch with this number.
func ReadBatch(ctx context.Context, s store.Store, number int64) (*Batch, error) {
	key := store.Batches.Key(number)
	content, err := store.Read(ctx, s, key)
	if err != nil {
		return nil, store.Required(key, err)
	}
	batch, err := OpenBatch(key, content)
	if err == nil && batch.Number != number {
		return nil, store.Damaged(key, fmt.Errorf("%w: it holds batch %d", store.ErrMisplaced, batch.Number))
	}
	return batch, err
}

// ReadBatches yields the batches from first to last, and fetches a few ahead.
func ReadBatches(ctx context.Context, s store.Store, first, last int64) iter.Seq2[*Batch, error] {
	return store.Ahead(
		ctx,
		first,
		last,
		3,
		func(ctx context.Context, number int64) (*Batch, error) { return ReadBatch(ctx, s, number) },
	)
}

// OpenBatch reads the footer of a file in the batch format. Errors name it by key.
func OpenBatch(key string, content []byte) (*Batch, error) {
	if err := store.CheckChecksum(content); err != nil {
		return nil, store.Damaged(key, err)
	}
	file, footer, err := openFile(bytes.NewReader(content), batchKey)
	if err != nil {
		return nil, store.Damaged(key, err)
	}
	batch := &Batch{SHA256: store.Hash(content), Size: int64(len(content)), key: key, file: file}
	if err := json.Unmarshal([]byte(footer), &batch.BatchFooter); err != nil {
		return nil, store.Damaged(key, err)
	}
	if !pq.EqualNodes(file.Schema(), batchSchema) {
		return nil, store.Damaged(key, errors.New("it has other columns than a batch"))
	}
	return batch, nil
}

// State returns the entries of the source's state that this batch holds.
func (b *Batch) State() (map[string]json.RawMessage, error) {
	var state map[string]json.RawMessage
	text, _ := b.file.Lookup(stateKey)
	if err := gzjson.Decode(text, &state); err != nil {
		return nil, store.Damaged(b.key, err)
	}
	return state, nil
}

// Tables returns the descriptions that the batch's changes refer to.
func (b *Batch) Tables() ([]*change.Table, error) {
	var tables []*change.Table
	text, _ := b.file.Lookup(tablesKey)
	err := gzjson.Decode(text, &tables)
	for i := 0; err == nil && i < len(tables); i++ {
		err = tables[i].Validate()
	}
	if err != nil {
		return nil, store.Damaged(b.key, err)
	}
	return tables, nil
}

// Scan visits the changes in order. A change is valid only during its visit.
func (b *Batch) Scan(visit func(*change.Change) error) error {
	tables, err := b.Tables()
	if err != nil {
		return err
	}
	bySchema := map[int64]*change.Table{}
	for _, table := range tables {
		bySchema[table.SchemaID] = table
	}
	damaged := func(err error) error { return store.Damaged(b.key, err) }
	if b.file.NumRows() != b.LastSeq-b.FirstSeq+1 {
		return damaged(errors.New("its rows are not those that its footer counts"))
	}
	c := change.Change{Seq: b.FirstSeq - 1}
	return scan(
		b.file,
		func(r record) error { return decodeBatchRow(r, bySchema, &c) },
		func() error { return visit(&c) },
		damaged,
	)
}

func decodeBatchRow(r record, tables map[int64]*change.Table, c *change.Change) (err error) {
	if c.Op, err = change.ParseOp(r.value(batchOp).ByteArray()); err != nil {
		return err
	}
	c.Seq++
	if c.Seq != r.value(batchSeq).Int64() {
		return fmt.Errorf("change %d is not in its place", c.Seq)
	}
	c.CopyID = r.value(batchCopyID).Int64()
	c.LSN = r.value(batchLSN).Int64()
	c.TxID = r.value(batchTxID).Int64()
	c.CommitTime = r.value(batchCommitTime).Int64()
	c.Table = tables[r.value(batchSchemaID).Int64()]
	if c.Table == nil && c.Op != change.Message && !c.Op.StartsEpoch() {
		return fmt.Errorf("change %d has no table description", c.Seq)
	}
	var errs [4]error
	if c.Op.IsRow() {
		c.Details = c.Details[:0]
		c.Before, errs[0] = r.rowImage(batchBefore, c.Table, c.Before)
		c.After, errs[1] = r.rowImage(batchAfter, c.Table, c.After)
	} else {
		c.Before = c.Before[:0]
		c.After = c.After[:0]
		c.Details, errs[0] = r.pairs(batchAfter, c.Details)
	}
	c.Context, errs[2] = r.pairs(batchContext, c.Context)
	c.Source, errs[3] = r.pairs(batchSource, c.Source)
	return errors.Join(errs[:]...)
}

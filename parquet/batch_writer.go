package parquet

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/parquet-go/parquet-go/format"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/gzjson"
	"github.com/waltrail/waltrail/internal/store"
)

// BatchWriter encodes one batch after another.
type BatchWriter struct {
	file   *fileWriter
	tables map[int64]*change.Table
	// last spares the map a look-up for each row.
	last *change.Table
}

const batchPageSize = 256 << 10

// NewBatchWriter returns a writer with an empty batch.
func NewBatchWriter() *BatchWriter {
	return &BatchWriter{file: newFileWriter(batchSchema, fastEncoder, batchPageSize), tables: map[int64]*change.Table{}}
}

// Size is about the batch's size before compression.
func (w *BatchWriter) Size() int64 { return w.file.size }

var opNames = func() (names [256]string) {
	for i := range names {
		names[i] = string(rune(i))
	}
	return names
}()

// Append adds a change. It keeps nothing of it but the table's description.
func (w *BatchWriter) Append(c *change.Change) error {
	w.file.number(batchSeq, c.Seq)
	w.file.name(batchOp, opNames[c.Op])
	w.appendTable(c.Table)
	w.file.optionalNumber(batchCopyID, c.CopyID)
	w.file.number(batchLSN, c.LSN)
	w.file.optionalNumber(batchTxID, c.TxID)
	w.file.number(batchCommitTime, c.CommitTime)
	w.file.rowMap(batchBefore, c.Table, c.Before)
	if c.Op.IsRow() {
		w.file.rowMap(batchAfter, c.Table, c.After)
	} else {
		w.file.pairMap(batchAfter, c.Details)
	}
	w.file.pairMap(batchContext, c.Context)
	w.file.pairMap(batchSource, c.Source)
	return w.file.endRow()
}

func (w *BatchWriter) appendTable(table *change.Table) {
	if table == nil {
		for column := batchSchemaName; column <= batchSchemaID; column++ {
			w.file.null(column)
		}
		return
	}
	if table != w.last {
		w.tables[table.SchemaID] = table
		w.last = table
	}
	shown := table.Shown()
	w.file.name(batchSchemaName, shown.Schema)
	w.file.name(batchTableName, shown.Name.Name)
	w.file.optionalNumber(batchTableID, table.ID)
	w.file.optionalNumber(batchSchemaID, table.SchemaID)
}

// Finish replaces the content of into with the finished file, and starts the next batch.
// State holds entries of the source's state; a JSON null removes one.
func (w *BatchWriter) Finish(into *bytes.Buffer, footer BatchFooter, state map[string]json.RawMessage) error {
	tables := slices.SortedFunc(
		maps.Values(w.tables),
		func(a, b *change.Table) int { return cmp.Compare(a.SchemaID, b.SchemaID) },
	)
	footerText, footerErr := json.Marshal(footer)
	tablesText, tablesErr := gzjson.Encode(tables)
	stateText, stateErr := gzjson.Encode(state)
	if err := errors.Join(footerErr, tablesErr, stateErr); err != nil {
		return err
	}
	into.Reset()
	clear(w.tables)
	w.last = nil
	err := w.file.finish(into, []format.KeyValue{
		{
			Key:   batchKey,
			Value: string(footerText),
		},
		{Key: tablesKey, Value: tablesText},
		{Key: stateKey, Value: stateText},
		{Key: checksumKey, Value: store.BlankChecksum},
	}...)
	if err != nil {
		return err
	}
	return store.FillChecksum(into.Bytes())
}

package parquet

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/gzjson"
	"github.com/waltrail/waltrail/internal/store"
)

// BatchWriter encodes one batch after another.
type BatchWriter struct {
	writer *fileWriter
	output switchableWriter
	stage  *stage
	tables map[int64]*change.Table
	// last spares the map a look-up for each row.
	last *change.Table
}

// switchableWriter lets Finish choose the destination. Nothing is written earlier, as a batch is one row group.
type switchableWriter struct{ io.Writer }

// NewBatchWriter returns a writer with an empty batch.
func NewBatchWriter() *BatchWriter {
	w := &BatchWriter{stage: newStage(batchSchema), tables: map[int64]*change.Table{}}
	var options []pq.WriterOption
	// Bounds would copy row values into the footer.
	for _, path := range batchSchema.Columns()[batchBefore:] {
		options = append(options, pq.SkipPageBounds(path...))
	}
	w.writer = pq.NewGenericWriter[any](&w.output, writerOptions(batchSchema, fastCodec, options...)...)
	return w
}

// Size is about the batch's size before compression.
func (w *BatchWriter) Size() int64 { return w.stage.size }

var opNames = func() (names [256]string) {
	for i := range names {
		names[i] = string(rune(i))
	}
	return names
}()

// Append adds a change. It keeps nothing of it but the table's description.
func (w *BatchWriter) Append(c *change.Change) error {
	s := w.stage
	s.add(batchSeq, pq.Int64Value(c.Seq), 0, 0)
	s.add(batchOp, constant(opNames[c.Op]), 0, 0)
	w.appendTable(c.Table)
	s.optionalInt(batchCopyID, c.CopyID)
	s.add(batchLSN, pq.Int64Value(c.LSN), 0, 0)
	s.optionalInt(batchTxID, c.TxID)
	s.add(batchCommitTime, pq.Int64Value(c.CommitTime), 0, 0)
	s.rowMap(batchBefore, c.Table, c.Before)
	if c.Op.IsRow() {
		s.rowMap(batchAfter, c.Table, c.After)
	} else {
		s.pairMap(batchAfter, c.Details)
	}
	s.pairMap(batchContext, c.Context)
	s.pairMap(batchSource, c.Source)
	return s.endRow(w.writer)
}

func (w *BatchWriter) appendTable(table *change.Table) {
	s := w.stage
	if table == nil {
		for column := batchSchemaName; column <= batchSchemaID; column++ {
			s.null(column)
		}
		return
	}
	if table != w.last {
		w.tables[table.SchemaID], w.last = table, table
	}
	shown := table.Shown()
	s.add(batchSchemaName, constant(shown.Schema), 0, 1)
	s.add(batchTableName, constant(shown.Name.Name), 0, 1)
	s.optionalInt(batchTableID, table.ID)
	s.optionalInt(batchSchemaID, table.SchemaID)
}

// Finish replaces the content of into with the finished file, and starts the next batch.
// State holds entries of the source's state; a JSON null removes one.
func (w *BatchWriter) Finish(into *bytes.Buffer, footer BatchFooter, state map[string]json.RawMessage) error {
	tables := slices.SortedFunc(maps.Values(w.tables), func(a, b *change.Table) int { return cmp.Compare(a.SchemaID, b.SchemaID) })
	footerText, footerErr := json.Marshal(footer)
	tablesText, tablesErr := gzjson.Encode(tables)
	stateText, stateErr := gzjson.Encode(state)
	if err := errors.Join(footerErr, tablesErr, stateErr, w.stage.flush(w.writer)); err != nil {
		return err
	}
	w.writer.SetKeyValueMetadata(formatKey, strconv.Itoa(store.Format))
	w.writer.SetKeyValueMetadata(batchKey, string(footerText))
	w.writer.SetKeyValueMetadata(tablesKey, tablesText)
	w.writer.SetKeyValueMetadata(stateKey, stateText)
	w.writer.SetKeyValueMetadata(checksumKey, store.BlankChecksum)

	into.Reset()
	w.output.Writer = into
	if err := w.writer.Close(); err != nil {
		return err
	}
	w.writer.Reset(&w.output)
	clear(w.tables)
	w.last, w.stage.size = nil, 0

	return store.FillChecksum(into.Bytes())
}

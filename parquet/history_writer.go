package parquet

import (
	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

// HistoryWriter encodes one history file.
type HistoryWriter struct{ *typedWriter }

// NewHistoryWriter starts to write into an empty file.
func NewHistoryWriter(file store.Scratch, footer HistoryFooter, bindings Bindings) (HistoryWriter, error) {
	schema, err := footer.historySchema()
	if err != nil {
		return HistoryWriter{}, err
	}
	writer, err := newTypedWriter(file, schema, historyKey, footer, bindings)
	return HistoryWriter{writer}, err
}

// Append adds a change, and keeps nothing of it.
func (w HistoryWriter) Append(c *change.Change) error {
	s, at := w.stage, w.system
	if w.layouts.footer.Table == EventsTable {
		s.endMap(at+historyExact, 0)
		s.pairMap(at+historyDetails, c.Details)
	} else if err := w.appendImage(c.Table, image(c), at+historyExact); err != nil {
		return err
	}
	var tableID, schemaID int64
	if c.Table != nil {
		tableID, schemaID = c.Table.ID, c.Table.SchemaID
	}
	s.add(at+historySeq, pq.Int64Value(c.Seq), 0, 0)
	s.add(at+historyOp, constant(opNames[c.Op]), 0, 0)
	s.add(at+historyLSN, pq.Int64Value(c.LSN), 0, 0)
	s.optionalInt(at+historyTxID, c.TxID)
	s.add(at+historyCommitTime, pq.Int64Value(c.CommitTime), 0, 0)
	s.optionalInt(at+historyTableID, tableID)
	s.optionalInt(at+historySchemaID, schemaID)
	s.optionalInt(at+historyCopyID, c.CopyID)
	s.rowMap(at+historyBefore, c.Table, c.Before)
	s.pairMap(at+historyContext, c.Context)
	s.pairMap(at+historySource, c.Source)
	w.appendUnchanged(c)
	return w.endRow()
}

func (w HistoryWriter) appendUnchanged(c *change.Change) {
	count := 0
	for i := 0; c.Op.IsRow() && c.Op != change.Delete && c.Op != change.Truncate && i < len(c.Table.Columns); i++ {
		if column := &c.Table.Columns[i]; (len(c.After) == 0 || c.After[i].Presence == change.Absent) && !neverSent(c.Op, column) {
			w.stage.add(w.system+historyUnchanged, constant(column.Name), min(count, 1), levelPresent)
			count++
		}
	}
	if count == 0 {
		w.stage.null(w.system + historyUnchanged)
	}
}

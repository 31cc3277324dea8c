package parquet

import (
	"bytes"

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
	writer, err := newTypedWriter(file, schema, smallEncoder, historyKey, footer, bindings)
	return HistoryWriter{writer}, err
}

// Append adds a change, and keeps nothing of it.
func (w HistoryWriter) Append(c *change.Change) error {
	at := w.system
	if w.layouts.footer.Table == EventsTable {
		w.endMap(at+historyExact, 0)
		w.pairMap(at+historyDetails, c.Details)
	} else if err := w.appendImage(c.Table, image(c), at+historyExact); err != nil {
		return err
	}
	var tableID, schemaID int64
	if c.Table != nil {
		tableID = c.Table.ID
		schemaID = c.Table.SchemaID
	}
	w.number(at+historySeq, c.Seq)
	w.name(at+historyOp, opNames[c.Op])
	w.number(at+historyLSN, c.LSN)
	w.optionalNumber(at+historyTxID, c.TxID)
	w.number(at+historyCommitTime, c.CommitTime)
	w.optionalNumber(at+historyTableID, tableID)
	w.optionalNumber(at+historySchemaID, schemaID)
	w.optionalNumber(at+historyCopyID, c.CopyID)
	w.rowMap(at+historyBefore, c.Table, c.Before)
	w.pairMap(at+historyContext, c.Context)
	w.pairMap(at+historySource, c.Source)
	w.appendUnchanged(c)
	if c.Op == change.Update && len(c.Before) > 0 {
		w.noteOldKey(c)
	}
	return w.endRow()
}

// noteOldKey puts a key that an update has changed into the bloom filters too, so that a look-up finds where its row went.
func (w HistoryWriter) noteOldKey(c *change.Change) {
	l := w.layouts.known[c.Table.SchemaID]
	for i, old := range c.Before {
		column := &w.columns[l.leaves[i]]
		if column.filtered && old.Presence == change.Present &&
			(len(c.After) == 0 || c.After[i].Presence != change.Present || !bytes.Equal(old.Text, c.After[i].Text)) {
			w.arena = reusable(w.arena)
			column.hashes = append(column.hashes, bloomHash(l.codecs[i].parse(&w.arena, old.Text)))
		}
	}
}

func (w HistoryWriter) appendUnchanged(c *change.Change) {
	count := 0
	for i := 0; c.Op.IsRow() && c.Op != change.Delete && c.Op != change.Truncate && i < len(c.Table.Columns); i++ {
		if column := &c.Table.Columns[i]; (len(c.After) == 0 || c.After[i].Presence == change.Absent) &&
			!neverSent(c.Op, column) {
			w.columns[w.system+historyUnchanged].addBytes(view(column.Name), byte(min(count, 1)))
			count++
		}
	}
	if count == 0 {
		w.null(w.system + historyUnchanged)
	}
}

package parquet

import (
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

// RowWriter encodes a file of a current table.
type RowWriter struct{ *typedWriter }

// NewRowWriter starts to write into an empty file.
func NewRowWriter(file store.Scratch, footer HistoryFooter, bindings Bindings) (RowWriter, error) {
	schema, err := footer.schema(RowFields())
	if err != nil {
		return RowWriter{}, err
	}
	writer, err := newTypedWriter(file, schema, rowsKey, footer, bindings)
	return RowWriter{writer}, err
}

// Append adds a row. DeletedAt is in microseconds since 1970, or 0 for a row that is there.
func (w RowWriter) Append(table *change.Table, row change.Row, deletedAt int64) error {
	if err := w.appendImage(table, row, w.system+3); err != nil {
		return err
	}
	w.stage.optionalInt(w.system, table.ID)
	w.stage.optionalInt(w.system+1, table.SchemaID)
	w.stage.optionalInt(w.system+2, deletedAt)
	return w.endRow()
}

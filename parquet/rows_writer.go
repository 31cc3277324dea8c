package parquet

import (
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

// RowWriter encodes a file of a current table.
type RowWriter struct {
	*typedWriter
	systemFields []Field
}

// NewRowWriter starts to write into an empty file. The system's fields are those of RowFields.
// Columns that the source does not send need no field: ClickHouse refuses a file with one that its table lacks.
func NewRowWriter(file store.Scratch, footer HistoryFooter, system []Field, bindings Bindings) (RowWriter, error) {
	schema, err := footer.schema(system)
	if err != nil {
		return RowWriter{}, err
	}
	writer, err := newTypedWriter(file, schema, fastEncoder, rowsKey, footer, bindings)
	if err == nil {
		writer.layouts.dropUnsent = true
	}
	return RowWriter{writer, system}, err
}

// Append adds a row. DeletedAt is in microseconds since 1970, or 0 for a row that is there.
func (w RowWriter) Append(table *change.Table, row change.Row, deletedAt int64) error {
	last := len(w.systemFields) - 1
	if err := w.appendImage(table, row, w.system+last); err != nil {
		return err
	}
	for i, value := range []int64{table.ID, table.SchemaID, deletedAt}[:last] {
		w.optionalNumber(w.system+i, value)
	}
	return w.endRow()
}

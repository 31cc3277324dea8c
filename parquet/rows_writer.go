package parquet

import (
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

// RowWriter encodes one row file, which holds current rows of a table. The file is complete after Close.
type RowWriter struct {
	*typedWriter
	systemFields []Field
}

// NewRowWriter starts to write into an empty file. The system fields must come from RowSystemFields.
// The footer may leave out the fields of columns that only copies have, because ClickHouse refuses a file with a field
// that its table lacks.
func NewRowWriter(file store.Scratch, footer HistoryFooter, system []Field, bindings Bindings) (RowWriter, error) {
	schema, err := footer.schema(system)
	if err != nil {
		return RowWriter{}, err
	}
	writer, err := newTypedWriter(file, schema, fastEncoder, rowsKey, footer, bindings)
	if err != nil {
		return RowWriter{}, err
	}
	writer.layouts.dropUnsent = true
	return RowWriter{typedWriter: writer, systemFields: system}, nil
}

// Append adds a row. Its deletedAt is in microseconds since 1970, or 0 for a row that the source still has.
func (w RowWriter) Append(table *change.Table, row change.Row, deletedAt int64) error {
	for i := range w.systemFields {
		// The only map, _exact, comes last, so each field before it has one leaf.
		leaf := w.firstSystemLeaf + i
		switch w.systemFields[i].ID {
		case TableIDField:
			w.addOptionalInt(leaf, table.ID)
		case SchemaIDField:
			w.addOptionalInt(leaf, table.SchemaID)
		case DeletedAtField:
			w.addOptionalInt(leaf, deletedAt)
		case ExactField:
			if err := w.appendImage(table, row, leaf); err != nil {
				return err
			}
		}
	}
	return w.endRow()
}

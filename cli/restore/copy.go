package restore

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/tables/rowstore"
)

// copyRows sends a table's rows as the text that the source gave them, and returns their number.
func (r *restorer) copyRows(ctx context.Context, t *target, rows *rowstore.Store) (int64, error) {
	statement := "COPY " + pgconnect.Table(t.Name)
	if len(t.positions) > 0 {
		var names []string
		for _, position := range t.positions {
			names = append(names, pgconnect.Identifier(t.Columns[position].Name))
		}
		statement += " (" + strings.Join(names, ", ") + ")"
	}
	reader, writer := io.Pipe()
	produced := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(writer, 64<<10)
		var line []byte
		err := t.rows(ctx, rows, r.cut, func(row change.Row) error {
			line = appendLine(line[:0], row, t.positions)
			_, err := buffered.Write(line)
			return err
		})
		if err == nil {
			err = buffered.Flush()
		}
		writer.CloseWithError(err)
		produced <- err
	}()
	tag, err := r.tx.Conn().PgConn().CopyFrom(ctx, reader, statement+" FROM STDIN")
	_ = reader.Close()
	if cause := <-produced; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return 0, cause
	}
	return tag.RowsAffected(), err
}

var escapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}

// appendLine writes a row in COPY's text format. A value is absent only in a stale table that was forced.
func appendLine(line []byte, row change.Row, positions []int) []byte {
	for i, position := range positions {
		if i > 0 {
			line = append(line, '\t')
		}
		if row[position].Presence != change.Present {
			line = append(line, `\N`...)
		}
		for _, b := range row[position].Text {
			if escaped := escapes[b]; escaped != 0 {
				line = append(line, '\\')
				b = escaped
			}
			line = append(line, b)
		}
	}
	return append(line, '\n')
}

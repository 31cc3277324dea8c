package mysql

import (
	"context"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
)

// rowImage is one version of a row, as the library has decoded it.
type rowImage struct {
	values []any
	// skipped has the indexes of the columns that the binlog leaves out. Their values are nil, like a NULL.
	skipped []int
}

func imageAt(e *replication.RowsEvent, i int) rowImage {
	return rowImage{values: e.Rows[i], skipped: e.SkippedColumns[i]}
}

func opOf(e *replication.RowsEvent) change.Op {
	switch e.Type() {
	case replication.EnumRowsEventTypeInsert:
		return change.Insert
	case replication.EnumRowsEventTypeDelete:
		return change.Delete
	}
	return change.Update
}

// applyRows archives the rows of an event, and what they have cascaded to. The event of a table that is not wanted has
// no decoded rows, but can still cascade.
func (f *follower) applyRows(ctx context.Context, m *tableMap, e *replication.RowsEvent) error {
	if len(e.Rows) == 0 {
		f.cascadeUnseen(m, e)
	}
	if m.unreadable != "" {
		f.session.Invalidate(m.Name, m.unreadable)
		return nil
	}
	return f.archiveRows(ctx, m, e)
}

func (f *follower) archiveRows(ctx context.Context, m *tableMap, e *replication.RowsEvent) error {
	op := opOf(e)
	imagesPerChange := 1
	if op == change.Update {
		imagesPerChange = 2
	}

	// The table is looked up only for a row that is new, because the lookup may itself write to the archive.
	var t *capture.Table
	for i := 0; i+imagesPerChange <= len(e.Rows); i += imagesPerChange {
		if isNew := f.advance(m.Name.Name); !isNew {
			continue
		}
		if t == nil {
			var err error
			if t, err = f.tableOf(ctx, m); err != nil {
				return err
			}
			if t == nil {
				f.session.Invalidate(m.Name, "it had rows while it could not be captured")
				f.cascadeUnseen(m, e)
				return nil
			}
		}
		if err := f.decodeChange(ctx, m, op, imageAt(e, i), imageAt(e, i+imagesPerChange-1)); err != nil {
			return err
		}
		if err := f.archiveRow(ctx, t, e); err != nil {
			return err
		}
	}
	return nil
}

// archiveRow appends the current row's change, after what that has cascaded to.
func (f *follower) archiveRow(ctx context.Context, t *capture.Table, e *replication.RowsEvent) error {
	repeats, err := f.cascade(ctx, t, e)
	if err != nil || repeats {
		return err
	}
	return f.session.Row(t, opOf(e), f.oldRow, f.newRow)
}

// decodeChange sets f.oldRow and f.newRow. An insert ignores before, and a delete ignores after.
func (f *follower) decodeChange(ctx context.Context, m *tableMap, op change.Op, before, after rowImage) (err error) {
	f.text = f.text[:0]
	f.oldRow = f.oldRow[:0]
	f.newRow = f.newRow[:0]
	if op != change.Insert {
		if f.oldRow, err = f.decodeImage(ctx, f.oldRow, m, before); err != nil {
			return err
		}
	}
	if op != change.Delete {
		if f.newRow, err = f.decodeImage(ctx, f.newRow, m, after); err != nil {
			return err
		}
	}

	if slices.ContainsFunc(f.oldRow, isAbsent) || slices.ContainsFunc(f.newRow, isAbsent) {
		f.session.Invalidate(m.Name, "the binlog has only a part of some rows, as a session can choose")
		if op == change.Update {
			f.keepUnchangedKey(m)
		}
	}
	return nil
}

func isAbsent(v change.Value) bool { return v.Presence == change.Absent }

// keepUnchangedKey gives the new row of a partial update the key columns that only its old row has.
func (f *follower) keepUnchangedKey(m *tableMap) {
	for _, name := range m.Key {
		if at := m.Position(name); isAbsent(f.newRow[at]) {
			f.newRow[at] = f.oldRow[at]
		}
	}
}

// decodeImage spells an image's values into f.text, and returns them in row's memory. A value that the binlog lacks, or
// has only as a JSON patch, is absent.
func (f *follower) decodeImage(ctx context.Context, row change.Row, m *tableMap, image rowImage) (change.Row, error) {
	row = row.Blank(len(m.decoders))
	for i := range m.decoders {
		decoder := &m.decoders[i]
		switch value := image.values[decoder.index].(type) {
		case nil:
			if !slices.Contains(image.skipped, decoder.index) {
				row[i].Presence = change.Null
			}
		case *replication.JsonDiff:
		default:
			start := len(f.text)
			var err error
			if f.text, err = decoder.appendValue(ctx, f.text, value); err != nil {
				return nil, err
			}
			row[i] = change.Text(f.text[start:])
		}
	}
	return row, nil
}

package kafka

// Topics have no catalog, so a table's columns are learnt from its events. Events of several partitions interleave, and
// may be from before and after a schema change. So a table keeps every column that it has ever had, and each event's
// values are moved to where the table has those columns.

import (
	"context"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/kafka/envelope"
)

// columnMap says where a table's layout has the columns of an event.
type columnMap struct {
	// It holds for events with these columns and this key, while the table has this table schema.
	columns []change.Column
	key     []string
	schema  *change.Table

	// indexes has the layout's index of each of the columns.
	indexes []int
}

func (m *columnMap) holdsFor(t *capture.Table, e *envelope.Event) bool {
	return m.schema == t.TableSchema && slices.Equal(m.columns, e.Columns) && slices.Equal(m.key, e.Key)
}

// arrange returns an event's row with the layout's columns, in buffer's memory. A column that the event lacks has been
// dropped or is yet to be added, so it is NULL. In a Cassandra mutation it was not written, and stays absent.
func (m *columnMap) arrange(buffer, row change.Row, layout *capture.Layout) change.Row {
	if len(row) == 0 {
		return buffer[:0]
	}
	arranged := buffer.Blank(len(layout.Columns))
	if !layout.Cells {
		for i := range arranged {
			arranged[i].Presence = change.Null
		}
	}
	for i, value := range row {
		arranged[m.indexes[i]] = value
	}
	return arranged
}

// tableOf returns the table of a name, which it describes again whenever an event has other columns than the last.
func (f *follower) tableOf(
	ctx context.Context, name change.Name, e *envelope.Event,
) (*capture.Table, *columnMap, error) {
	if e.Documents != nil {
		e.Columns = f.columnsOfCollection(name)
	}
	t := f.session.Table(name)
	if m := f.columnMaps[t]; m != nil && m.holdsFor(t, e) {
		return t, m, nil
	}

	var previous *capture.Layout
	if t != nil {
		previous = &t.Layout
	}
	t, err := f.session.Describe(ctx, layoutOf(name, e, previous))
	if err != nil {
		return nil, nil, err
	}

	m := &columnMap{columns: e.Columns, key: e.Key, schema: t.TableSchema}
	for _, column := range e.Columns {
		m.indexes = append(m.indexes, t.Layout.Position(column.Name))
	}
	f.columnMaps[t] = m
	return t, m, nil
}

// columnsOfCollection returns the columns that a MongoDB collection needs under today's rules.
func (f *follower) columnsOfCollection(name change.Name) []change.Column {
	if f.documentColumns[name] == nil {
		f.documentColumns[name] = mongodoc.Columns(f.options.Tables.RuledColumns(name))
	}
	return f.documentColumns[name]
}

// layoutOf returns the layout that an event implies. The table's previous one is nil for a new table.
func layoutOf(name change.Name, e *envelope.Event, previous *capture.Layout) capture.Layout {
	layout := capture.Layout{
		Name:        name,
		Alias:       e.Table,
		Columns:     e.Columns,
		Key:         e.Key,
		Version:     e.Database,
		Upsert:      true,
		Cells:       e.IsMutation,
		Documents:   e.Documents != nil,
		Accumulates: true,
		Preexisting: e.Snapshot,
		FilterFix:   "filter by a column of its key",
	}
	if previous != nil && !previous.Recalled {
		layout.Version = previous.Version
		layout.Alias = previous.Alias
	}
	if previous != nil {
		// The delete of a Cassandra partition may name only the key's first columns.
		hasPartOfKey := e.IsMutation && len(e.Key) < len(previous.Key)
		if len(e.Key) == 0 || hasPartOfKey {
			layout.Key = previous.Key
		}
		// A delete may have only the record's key, which is no reason to change a column's type.
		if e.Op == change.Delete {
			isKnown := func(c change.Column) bool { return previous.Position(c.Name) >= 0 }
			added := slices.DeleteFunc(slices.Clone(e.Columns), isKnown)
			layout.Columns = slices.Concat(previous.Columns, added)
		}
	}
	// With no key, only the whole old row says which one has changed.
	layout.FullBefore = len(layout.Key) == 0
	return layout
}

// archiveRow appends an event's change to the table of a name.
func (f *follower) archiveRow(ctx context.Context, name change.Name, e *envelope.Event) error {
	t, m, err := f.tableOf(ctx, name, e)
	if err != nil {
		return err
	}
	if e.Documents != nil {
		before, after := e.Documents.Rows(e.Op, t.Layout.Columns)
		return f.session.Row(t, e.Op, before, after)
	}
	f.before = m.arrange(f.before, e.Before, &t.Layout)
	f.after = m.arrange(f.after, e.After, &t.Layout)

	op := e.Op
	// A delete by a part of the key is the range from that part to itself.
	if op == change.Delete && e.IsMutation && len(e.Key) < len(t.Layout.Key) {
		op = change.RangeDelete
		f.after = append(f.after, f.before...)
	}
	if op == change.RangeDelete && rulesBreakRange(t, f.before, f.after) {
		e.Stale = "a rule hides or filters a column that a range tombstone goes by"
	}
	if e.Stale != "" {
		f.session.Invalidate(name, e.Stale)
	}
	return f.session.Row(t, op, f.before, f.after)
}

// rulesBreakRange reports whether a table's rules make a range tombstone meaningless. A mask keeps equality but not
// order, so the range's ends must agree in a masked column. A row filter must find one value to decide by.
func rulesBreakRange(t *capture.Table, first, last change.Row) bool {
	for _, column := range t.TableSchema.Columns {
		_, filtered := t.TableSchema.Filter[column.Name]
		if !filtered && column.Mask == "" {
			continue
		}
		at := t.Layout.Position(column.Name)
		if !first[at].Equal(last[at]) || filtered && first[at].Presence == change.Absent {
			return true
		}
	}
	return false
}

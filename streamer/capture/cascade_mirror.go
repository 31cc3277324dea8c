package capture

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/streamer/mirror"
)

// tableMirror is the mirror of a table that cascades reach. It is loaded when the first does, and from then on gets
// each change that is appended. Any marker that may change the table's rows or columns ends it.
type tableMirror struct {
	*mirror.Table
	owner *Table
	// keys are the foreign keys at the time of loading, and references has an entry for each.
	keys       []ForeignKey
	references []*reference
	// whole means that no row of the source is kept out of the archive.
	whole bool
	// masker is nil for a table with no masks.
	masker *mask.Masker
	// copies is Cascades.Copies.
	copies func(parent, child *change.Column) bool
}

// reference compares the values of one foreign key as the source does.
type reference struct {
	// columns are the child's. A weigher is nil where values are equal only if their texts are.
	columns  []*change.Column
	weighers []Weigher
	// doubt, if set, says why some row may not be found by its value.
	doubt error
}

// newMirror returns a table's mirror, with no rows yet.
func (s *Session) newMirror(ctx context.Context, t *Table) *tableMirror {
	m := &tableMirror{owner: t, keys: t.Layout.ForeignKeys, copies: s.Cascades.Copies}
	if mask.HasMasks(t.TableSchema) {
		m.masker = s.Keys.Masker()
	}
	var indexes []mirror.Index
	for _, key := range m.keys {
		r := s.newReference(ctx, t, key)
		m.references = append(m.references, r)
		indexes = append(indexes, func(row change.Row) []byte {
			if !key.Acts() || r.doubt != nil {
				return nil
			}
			var value []byte
			value, r.doubt = m.valueOf(ctx, r, key, row)
			return value
		})
	}
	m.Table = s.mirrors.NewTable(t.TableSchema, indexes)
	return m
}

func (s *Session) newReference(ctx context.Context, t *Table, key ForeignKey) *reference {
	r := &reference{}
	for i, name := range key.Columns {
		position := columnIndex(t.TableSchema.Columns, name)
		if position < 0 {
			return &reference{doubt: errHidden}
		}
		column := &t.TableSchema.Columns[position]
		parent := s.columnOr(key.Parent, key.ParentColumns[i], column)
		weigher, err := s.Cascades.Weigher(ctx, parent, column)
		if err != nil {
			return &reference{doubt: err}
		}
		if weigher != nil && column.Mask == change.Hash {
			return &reference{doubt: errors.New("its foreign key is hashed text, which has several spellings")}
		}
		r.columns = append(r.columns, column)
		r.weighers = append(r.weighers, weigher)
	}
	return r
}

// columnOr returns a table's column, or a fallback if that is not known.
func (s *Session) columnOr(table change.Name, name string, fallback *change.Column) *change.Column {
	if t := s.tables[table]; t != nil {
		if position := columnIndex(t.Layout.Columns, name); position >= 0 {
			return &t.Layout.Columns[position]
		}
	}
	return fallback
}

// weigh returns bytes that are equal for the values that the source takes to be equal. Values with a NULL have none.
func (r *reference) weigh(ctx context.Context, values []keyValue, masker *mask.Masker) ([]byte, error) {
	if slices.ContainsFunc(values, isNull) {
		return nil, nil
	}
	weights := make(change.Row, len(values))
	for i, value := range values {
		var err error
		if weights[i], err = value.in(r.columns[i], masker); err != nil {
			return nil, err
		}
		if r.weighers[i] == nil {
			continue
		}
		if weights[i].Text, err = r.weighers[i](ctx, weights[i].Text); err != nil {
			return nil, err
		}
	}
	return change.AppendRow(nil, weights), nil
}

// valueOf returns the weight of what an archived row refers to.
func (m *tableMirror) valueOf(ctx context.Context, r *reference, key ForeignKey, row change.Row) ([]byte, error) {
	values := keyValues(m.owner.TableSchema.Columns, row, key.Columns)
	for i, value := range values {
		if value.Presence != change.Present || value.column.Mask != change.Encrypt {
			continue
		}
		var err error
		if values[i].Text, err = m.masker.Decrypt(value.Text); err != nil {
			return nil, err
		}
	}
	return r.weigh(ctx, values, m.masker)
}

// each visits the rows that an effect reaches.
func (m *tableMirror) each(ctx context.Context, e *effect, visit func(mirror.Row) error) error {
	r := m.references[e.index]
	if r.doubt != nil {
		return r.doubt
	}
	filtered := slices.Collect(maps.Keys(m.owner.TableSchema.Filter))
	if !e.deletes() && e.overlaps(filtered) {
		return errors.New("its row filter goes by its foreign key")
	}
	value, err := r.weigh(ctx, e.old, m.masker)
	if err != nil {
		return err
	}
	return m.Each(e.index, value, visit)
}

// outcome returns what an effect does to an archived row, or nil if that stays as it is. For an update it also returns
// the new row as the archive must have it.
func (m *tableMirror) outcome(e *effect, row change.Row) (c *rowChange, stored change.Row, err error) {
	schema := m.owner.TableSchema
	c = &rowChange{table: m.owner, columns: schema.Columns, before: slices.Clone(row)}
	if err := m.masker.Reveal(schema, c.before); err != nil {
		return nil, nil, err
	}
	if e.deletes() {
		return c, nil, nil
	}
	if c.after, err = m.updated(e, c.before); err != nil {
		return nil, nil, err
	}
	if slices.EqualFunc(c.before, c.after, change.Value.Equal) {
		return nil, nil, nil
	}
	return c, m.encrypted(c.after), nil
}

// updated returns a row with the new values of a foreign key.
func (m *tableMirror) updated(e *effect, before change.Row) (change.Row, error) {
	if err := e.checkUpdate(); err != nil {
		return nil, err
	}
	after := slices.Clone(before)
	for i, column := range m.references[e.index].columns {
		position := m.owner.TableSchema.ColumnIndex(column.ID)
		if !e.writes() {
			after[position] = change.Value{Presence: change.Null}
			continue
		}
		// A column that the parent keeps stays as the child spells it.
		if e.next[i].Equal(e.old[i].Value) {
			continue
		}
		var err error
		if after[position], err = e.next[i].in(column, m.masker); err != nil {
			return nil, err
		}
		if !m.copies(e.next[i].column, column) {
			return nil, errors.New("its foreign key has another type than the parent's")
		}
	}
	return after, nil
}

// encrypted reverses the masker's Reveal, in a copy of the row.
func (m *tableMirror) encrypted(row change.Row) change.Row {
	if m.masker == nil {
		return row
	}
	schema := m.owner.TableSchema
	stored := slices.Clone(row)
	m.masker.Row(schema, stored)
	for i, column := range schema.Columns {
		if column.Mask != change.Encrypt {
			stored[i] = row[i]
		}
	}
	return stored
}

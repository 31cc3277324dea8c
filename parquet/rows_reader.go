package parquet

import (
	"errors"
	"fmt"
	"slices"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

// Typed is a file whose columns are found by field id. Another engine may have rewritten it.
type Typed struct {
	key  string
	file *pq.File
	// leaves has the first leaf of each field.
	leaves map[int32]int
}

// OpenTyped reads a file's footer. Errors name it by key.
func OpenTyped(key string, body store.Body) (*Typed, error) {
	t := &Typed{key: key, leaves: map[int32]int{}}
	err := guard(func() (err error) {
		t.file, err = pq.OpenFile(
			body,
			body.Size(),
			pq.SkipPageIndex(true),
			pq.SkipBloomFilters(true),
			pq.SkipMagicBytes(true),
			pq.ReadBufferSize(int(min(body.Size(), 256<<10))),
		)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", key, err)
	}
	for leaf, path := range slices.Backward(t.file.Schema().Columns()) {
		t.leaves[int32(t.file.Root().Column(path[0]).ID())] = leaf
	}
	return t, nil
}

// Groups returns the number of row groups.
func (t *Typed) Groups() int { return len(t.file.RowGroups()) }

// StoredRow is a row of a current table. It is valid only during its visit.
type StoredRow struct {
	Position int64
	// Table is the description that the row was written under. Values that were not asked for are absent.
	Table     *change.Table
	Values    change.Row
	DeletedAt int64
}

// Scan visits the rows of a group, and reads only the fields that want accepts.
func (t *Typed) Scan(group int, bindings Bindings, want func(field int32) bool, visit func(*StoredRow) error) error {
	d := rowDecoder{bindings: bindings, at: map[int32]int{}, plans: map[int64]*rowPlan{}}
	var leaves []int
	for id, leaf := range t.leaves {
		if id == SchemaIDField || id == DeletedAtField || id == ExactField || id >= FirstFieldID && want(id) {
			d.at[id] = len(leaves)
			leaves = append(leaves, leaf)
			if id == ExactField {
				leaves = append(leaves, leaf+1)
			}
		}
	}
	damaged := func(err error) error { return fmt.Errorf("read %s: %w", t.key, err) }
	var hasSchemaID, hasExact bool
	d.schemaID, hasSchemaID = d.at[SchemaIDField]
	if d.exact, hasExact = d.at[ExactField]; !hasSchemaID || !hasExact {
		return damaged(errors.New("it lacks _schema_id or _exact"))
	}
	d.deletedAt, d.hasDeletedAt = d.at[DeletedAtField]
	d.row.Position = -1
	for _, earlier := range t.file.RowGroups()[:group] {
		d.row.Position += earlier.NumRows()
	}
	return scanGroup(t.file, group, leaves, d.decode, func() error { return visit(&d.row) }, damaged)
}

type rowDecoder struct {
	bindings Bindings
	// at has each field's place in a record.
	at                         map[int32]int
	schemaID, exact, deletedAt int
	hasDeletedAt               bool
	plans                      map[int64]*rowPlan
	plan                       *rowPlan

	row          StoredRow
	arena, spare []byte
}

// rowPlan has, for one description, the columns that are read.
type rowPlan struct {
	table   *change.Table
	columns []plannedColumn
	byName  map[string]int
}

type plannedColumn struct {
	position, at int
	codec        codec
}

func (d *rowDecoder) choosePlan(schemaID int64) error {
	if d.plan = d.plans[schemaID]; d.plan != nil {
		return nil
	}
	binding := d.bindings[schemaID]
	if binding == nil {
		return fmt.Errorf("description %d is unknown", schemaID)
	}
	d.plan = &rowPlan{table: binding.Table, byName: map[string]int{}}
	for i, column := range binding.Columns {
		if at, read := d.at[binding.FieldIDs[i]]; read {
			d.plan.columns = append(d.plan.columns, plannedColumn{i, at, newCodec(column, StoredType(column))})
			d.plan.byName[column.Name] = i
		}
	}
	d.plans[schemaID] = d.plan
	return nil
}

func (d *rowDecoder) decode(r record) error {
	if schemaID := r.value(d.schemaID).Int64(); d.plan == nil || d.plan.table.SchemaID != schemaID {
		if err := d.choosePlan(schemaID); err != nil {
			return err
		}
	}
	row := &d.row
	row.Position, row.Table, row.Values, d.arena = row.Position+1, d.plan.table, row.Values.Blank(
		len(d.plan.table.Columns),
	), d.arena[:0]
	if d.hasDeletedAt {
		row.DeletedAt = r.value(d.deletedAt).Int64()
	}
	for i := range d.plan.columns {
		c := &d.plan.columns[i]
		row.Values[c.position] = c.codec.value(&d.arena, &d.spare, r[c.at].row)
	}
	return r.entries(d.exact, func(name []byte, value change.Value) error {
		if position, read := d.plan.byName[string(name)]; read {
			row.Values[position] = value
		}
		return nil
	})
}

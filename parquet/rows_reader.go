package parquet

import (
	"errors"
	"fmt"
	"slices"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

// maxReadBuffer limits the buffer through which each column of a row file is read.
const maxReadBuffer = 256 << 10

// RowFile is an open data file of a warehouse table. Another engine may have rewritten it, so its columns are found by
// field id, and it need not have waltrail's footer.
type RowFile struct {
	key  string
	file *pq.File
	// leaves has the first leaf of each field, by field id.
	leaves map[int32]int
}

// OpenRowFile reads a file's footer. Errors name it by key.
func OpenRowFile(key string, body store.Body) (*RowFile, error) {
	t := &RowFile{key: key, leaves: map[int32]int{}}
	err := guard(func() (err error) {
		t.file, err = pq.OpenFile(
			body,
			body.Size(),
			pq.SkipPageIndex(true),
			pq.SkipBloomFilters(true),
			pq.SkipMagicBytes(true),
			pq.ReadBufferSize(int(min(body.Size(), maxReadBuffer))),
		)
		return err
	})
	if err != nil {
		return nil, t.unreadable(err)
	}
	// Going backwards leaves a map's id with the first of its two leaves.
	for leaf, path := range slices.Backward(t.file.Schema().Columns()) {
		fieldID := t.file.Root().Column(path[0]).ID()
		t.leaves[int32(fieldID)] = leaf
	}
	return t, nil
}

// Groups returns the number of row groups.
func (t *RowFile) Groups() int { return len(t.file.RowGroups()) }

// StoredRow is a row of a row file. It is valid only during its visit.
type StoredRow struct {
	// Position is the row's number in the file, from 0, as Iceberg's position deletes count.
	Position int64
	// Table is the table schema that the row was written under.
	Table *change.Table
	// Values has an absent value for each column that was not asked for.
	Values change.Row
	// DeletedAt is in microseconds since 1970, or 0 for a row that the source still has.
	DeletedAt int64
}

// Scan visits the rows of a row group. Of the table's own fields, it reads only those that want accepts.
func (t *RowFile) Scan(group int, bindings Bindings, want func(field int32) bool, visit func(*StoredRow) error) error {
	d := rowDecoder{bindings: bindings, indexes: map[int32]int{}, plans: map[int64]*rowPlan{}}
	var leaves []int
	for id, leaf := range t.leaves {
		alwaysRead := id == SchemaIDField || id == DeletedAtField || id == ExactField
		wanted := id >= FirstFieldID && want(id)
		if !alwaysRead && !wanted {
			continue
		}
		d.indexes[id] = len(leaves)
		leaves = append(leaves, leaf)
		if id == ExactField {
			leaves = append(leaves, leaf+1) // the map's values
		}
	}

	var hasSchemaID, hasExact bool
	d.schemaIDIndex, hasSchemaID = d.indexes[SchemaIDField]
	d.exactIndex, hasExact = d.indexes[ExactField]
	d.deletedAtIndex, d.hasDeletedAt = d.indexes[DeletedAtField]
	if !hasSchemaID || !hasExact {
		return t.unreadable(errors.New("it lacks _schema_id or _exact"))
	}

	// Start at the row before the group's first.
	d.row.Position = -1
	for _, earlier := range t.file.RowGroups()[:group] {
		d.row.Position += earlier.NumRows()
	}
	rows := scanner{
		file:    t.file,
		decode:  d.decode,
		visit:   func() error { return visit(&d.row) },
		damaged: t.unreadable,
	}
	return rows.scanGroup(group, leaves)
}

func (t *RowFile) unreadable(err error) error { return fmt.Errorf("read %s: %w", t.key, err) }

// rowDecoder turns the records of a row file into StoredRows.
type rowDecoder struct {
	bindings Bindings
	// indexes has, by field id, where each field that is read stands in a record.
	indexes map[int32]int
	// These repeat the system fields' indexes, to save a map look-up on each row.
	schemaIDIndex, exactIndex, deletedAtIndex int
	hasDeletedAt                              bool
	// plans are by schema id, and plan is the current row's.
	plans map[int64]*rowPlan
	plan  *rowPlan

	row StoredRow
	// arena holds the text of the current row's values, and spare that of one list element.
	arena, spare []byte
}

// rowPlan lists the columns of one table schema that are read.
type rowPlan struct {
	table   *change.Table
	columns []plannedColumn
	// byName has the index of each of those columns in the table.
	byName map[string]int
}

type plannedColumn struct {
	tableIndex, recordIndex int
	codec                   codec
}

// planFor returns the plan for the rows of a table schema, which it works out once.
func (d *rowDecoder) planFor(schemaID int64) (*rowPlan, error) {
	if plan := d.plans[schemaID]; plan != nil {
		return plan, nil
	}
	binding := d.bindings[schemaID]
	if binding == nil {
		return nil, fmt.Errorf("table schema %d is unknown", schemaID)
	}

	plan := &rowPlan{table: binding.Table, byName: map[string]int{}}
	for i, column := range binding.Columns {
		recordIndex, isRead := d.indexes[binding.FieldIDs[i]]
		if !isRead {
			continue
		}
		plan.byName[column.Name] = i
		plan.columns = append(plan.columns, plannedColumn{
			tableIndex:  i,
			recordIndex: recordIndex,
			codec:       newCodec(binding, i, binding.storedType(i)),
		})
	}
	d.plans[schemaID] = plan
	return plan, nil
}

func (d *rowDecoder) decode(r record) (err error) {
	schemaID := r.value(d.schemaIDIndex).Int64()
	if d.plan == nil || d.plan.table.SchemaID != schemaID {
		if d.plan, err = d.planFor(schemaID); err != nil {
			return err
		}
	}

	row := &d.row
	row.Position++
	row.Table = d.plan.table
	row.Values = row.Values.Blank(len(d.plan.table.Columns))
	if d.hasDeletedAt {
		row.DeletedAt = r.value(d.deletedAtIndex).Int64()
	}
	d.arena = d.arena[:0]
	for i := range d.plan.columns {
		c := &d.plan.columns[i]
		row.Values[c.tableIndex] = c.codec.value(&d.arena, &d.spare, r[c.recordIndex].row)
	}

	// The source's own text, where it was kept, replaces the converted value.
	return r.entries(d.exactIndex, func(name []byte, value change.Value) error {
		if i, isRead := d.plan.byName[string(name)]; isRead {
			row.Values[i] = value
		}
		return nil
	})
}

package debezium

import (
	"context"
	"slices"
	"strconv"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// Table encodes the row changes of one table schema.
type Table struct {
	*Encoder
	columns, key         []boundColumn
	keyFrame, valueFrame frame
}

// boundColumn is a column's codec, and where rows have its value.
type boundColumn struct {
	codec
	position int
	// escapedName is the field's name as JSON spells it, without the quotes.
	escapedName string
	inKey       bool
}

// flatFields follow the columns in the format Flat.
var flatFields = []schema{
	required("__op", "string"),
	required("__deleted", "string"),
	required("__schema", "string"),
	required("__table", "string"),
	required("__source_ts_ms", "int64"),
	required("__seq", "int64"),
	required("__step", "int64"),
	textMap.orNull("__exact"),
	textList.orNull("__unchanged"),
}

// reservedInDocuments are the names that a search index refuses in a document. MongoDB's key has one of them.
var reservedInDocuments = []string{
	"_id", "_index", "_source", "_routing", "_version", "_seq_no", "_field_names", "_ignored",
}

// Table returns the encoder of a table schema. shown and key have the positions of the columns in its events' values
// and in their keys. For Avro it registers both schemas.
func (e *Encoder) Table(ctx context.Context, table *change.Table, topic string, shown, key []int) (*Table, error) {
	t := &Table{Encoder: e}
	for _, position := range shown {
		bound := e.bindColumn(table, position)
		bound.inKey = slices.Contains(key, position) && e.Format != Document
		t.columns = append(t.columns, bound)
	}
	for _, position := range key {
		column := table.Columns[position]
		inOwnKey := slices.Contains(table.Key, column.ID) || slices.Contains(table.PrimaryKey, column.ID)
		bound := e.bindColumn(table, position)
		bound.Optional = !column.NotNull || !inOwnKey
		t.key = append(t.key, bound)
	}

	if len(key) > 0 {
		keyFrame, err := e.frameOf(ctx, topic+"-key", structOf(recordName(topic, "Key"), schemasOf(t.key)...))
		if err != nil {
			return nil, err
		}
		t.keyFrame = keyFrame
	}
	value, err := t.valueSchema(table, topic)
	if err != nil {
		return nil, err
	}
	t.valueFrame, err = e.frameOf(ctx, topic+"-value", value)
	return t, err
}

// bindColumn returns a column as an optional field.
func (e *Encoder) bindColumn(table *change.Table, position int) boundColumn {
	column := table.Columns[position]
	if e.Format == Document && slices.Contains(reservedInDocuments, column.Name) {
		column.Name += "_"
	}
	quoted := appendString(nil, []byte(column.Name))
	bound := boundColumn{
		codec:       e.codecOf(table, column),
		position:    position,
		escapedName: string(quoted[1 : len(quoted)-1]),
	}
	bound.schema = bound.orNull(column.Name)
	return bound
}

func schemasOf(columns []boundColumn) []schema {
	var fields []schema
	for _, column := range columns {
		fields = append(fields, column.schema)
	}
	return fields
}

func (t *Table) valueSchema(table *change.Table, topic string) (schema, error) {
	fields := schemasOf(t.columns)
	row := structOf(recordName(topic, "Value"), fields...)
	if t.Format == Envelope {
		images := []schema{row.orNull("before"), row.orNull("after")}
		return structOf(recordName(topic, "Envelope"), slices.Concat(images, commonFields)...), nil
	}

	for _, field := range fields {
		if slices.ContainsFunc(flatFields, func(added schema) bool { return added.Field == field.Field }) {
			return schema{}, problem.Newf("leave it out with exclude_column",
				"column %s of %s has the name of a field that waltrail adds", field.Field, table.RootTable().Name)
		}
	}
	return structOf(row.Name, slices.Concat(fields, flatFields)...), nil
}

// Value encodes a change. It also returns the names of the TOAST values that the source did not send again.
func (t *Table) Value(c Change) (value []byte, unchanged []string) {
	t.begin(t.valueFrame)
	switch t.Format {
	case Envelope:
		t.imageField("before", c.Before, oldImage)
		t.imageField("after", c.After, newImage)
		t.writeCommonFields(c)
	case Flat:
		t.writeNewestRow(c)
		t.textField("__op", string(c.Op))
		t.textField("__deleted", strconv.FormatBool(c.Op == change.Delete))
		t.textField("__schema", c.Table.RootTable().Schema)
		t.textField("__table", c.Table.RootTable().Name.Name)
		t.integerField("__source_ts_ms", c.CommitTime/1000)
		t.integerField("__seq", c.Seq)
		t.integerField("__step", c.Step)
		t.extraMapField("__exact", t.exact)
		t.extraListField("__unchanged", t.unchanged)
	default:
		t.writeNewestRow(c)
		t.integerField("__seq", c.Seq)
		t.extraMapField("__exact", t.exact)
	}
	return t.end(t.valueFrame), t.unchanged
}

// image says whether a row is the one before a change, or the one after it.
type image int

const (
	oldImage image = iota
	newImage
)

func (t *Table) imageField(name string, row change.Row, which image) {
	if t.optionalField(name, len(row) > 0) {
		t.w.open(structKind)
		t.writeColumns(row, which)
		t.w.close(structKind)
	}
}

// writeNewestRow writes the columns of the new row, or of a deleted one.
func (t *Table) writeNewestRow(c Change) {
	if c.Op == change.Delete {
		t.writeColumns(c.Before, oldImage)
	} else {
		t.writeColumns(c.After, newImage)
	}
}

// writeColumns writes a field for each column. What an old row lacks is null. So is a value that its type cannot hold,
// unless it is in the key and has a stand-in. The text of such a value goes into exact.
func (t *Table) writeColumns(row change.Row, which image) {
	t.exact = t.exact[:0]
	for i := range t.columns {
		column := &t.columns[i]
		value := row[column.position]
		if value.Presence == change.Absent && which == newImage {
			t.unchanged = append(t.unchanged, column.Field)
			if t.Format != Document {
				t.w.field(column.escapedName)
				column.writeUnavailable(t.w)
			}
			continue
		}

		t.w.field(column.escapedName)
		if value.Presence != change.Present {
			t.w.null()
			continue
		}
		out := t.w.buffer()
		start := len(*out)
		t.w.present()
		if t.writeIfItFits(column, value.Text) {
			continue
		}
		t.exact = append(t.exact, change.Pair{Key: column.Field, Value: string(value.Text)})
		if !column.inKey || !t.writeStandIn(column, value.Text) {
			*out = (*out)[:start]
			t.w.null()
		}
	}
}

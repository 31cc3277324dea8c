package debezium

import (
	"context"
	"slices"
	"strconv"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// Table encodes the changes of one description.
type Table struct {
	*Encoder
	columns, key         []column
	keyFrame, valueFrame frame
}

type column struct {
	codec
	position int
	// escaped is the name for JSON.
	escaped string
}

var flatFields = []schema{
	required(
		"__op",
		"string",
	),
	required("__deleted", "string"),
	required("__schema", "string"),
	required("__table", "string"),
	required("__source_ts_ms", "int64"),
	required("__seq", "int64"),
	required("__step", "int64"),
	textMap.orNull("__exact"),
	textList.orNull("__unchanged"),
}

// metadataFields are the names that an index refuses in a document. MongoDB's key is one.
var metadataFields = []string{"_id", "_index", "_source", "_routing", "_version", "_seq_no", "_field_names", "_ignored"}

// Table takes the positions of the columns that the events show, and of those in their keys.
func (e *Encoder) Table(
	ctx context.Context,
	description *change.Table,
	topic string,
	shown, key []int,
) (_ *Table, err error) {
	bind := func(positions []int, isKey bool) (columns []column, fields []schema) {
		for _, position := range positions {
			c := description.Columns[position]
			if e.Format == Document && slices.Contains(metadataFields, c.Name) {
				c.Name += "_"
			}
			quoted := appendString(nil, []byte(c.Name))
			bound := column{e.codecOf(description, c), position, string(quoted[1 : len(quoted)-1])}
			bound.Field = c.Name
			bound.Optional = !isKey || !c.NotNull ||
				!slices.Contains(description.Key, c.ID) && !slices.Contains(description.PrimaryKey, c.ID)
			columns = append(columns, bound)
			fields = append(fields, bound.schema)
		}
		return columns, fields
	}
	t := &Table{Encoder: e}
	var fields, keyFields []schema
	t.columns, fields = bind(shown, false)
	t.key, keyFields = bind(key, true)
	if len(key) > 0 {
		if t.keyFrame, err = e.frameOf(
			ctx,
			topic+"-key",
			structOf(recordName(topic, "Key"), keyFields...),
		); err != nil {
			return nil, err
		}
	}
	row := structOf(recordName(topic, "Value"), fields...)
	value := structOf(
		recordName(topic, "Envelope"),
		append([]schema{row.orNull("before"), row.orNull("after")}, commonFields...)...)
	if e.Format != Envelope {
		value = structOf(row.Name, append(fields, flatFields...)...)
		for _, f := range fields {
			if slices.ContainsFunc(flatFields, func(own schema) bool { return own.Field == f.Field }) {
				return nil, problem.Newf(
					"leave it out with exclude_column",
					"column %s of %s has the name of a field that waltrail adds",
					f.Field,
					description.Shown().Name,
				)
			}
		}
	}
	t.valueFrame, err = e.frameOf(ctx, topic+"-value", value)
	return t, err
}

// Key returns nil for a table that has none. It reports false if a value is unknown, or does not fit its type.
func (t *Table) Key(row change.Row) ([]byte, bool) {
	if len(t.key) == 0 {
		return nil, true
	}
	t.begin(t.keyFrame)
	for _, c := range t.key {
		value := row[c.position]
		if c.Optional && !t.optional(c.escaped, value.Presence == change.Present) {
			continue
		} else if !c.Optional {
			t.w.field(c.escaped)
		}
		if value.Presence != change.Present || !c.write(t.w, value.Text) {
			return nil, false
		}
	}
	return t.end(t.keyFrame), true
}

// Value also returns the names of the columns that the source did not send again.
func (t *Table) Value(c Change) (value []byte, unchanged []string) {
	t.begin(t.valueFrame)
	if t.Format == Envelope {
		t.image("before", c.Before, false)
		t.image("after", c.After, true)
		t.common(c)
		return t.end(t.valueFrame), t.unchanged
	}
	if c.Op == change.Delete {
		t.fields(c.Before, false)
	} else {
		t.fields(c.After, true)
	}
	if t.Format == Flat {
		t.text("__op", string(c.Op))
		t.text("__deleted", strconv.FormatBool(c.Op == change.Delete))
		t.text("__schema", c.Table.Shown().Schema)
		t.text("__table", c.Table.Shown().Name.Name)
		t.integer("__source_ts_ms", c.CommitTime/1000)
	}
	t.integer("__seq", c.Seq)
	if t.Format == Flat {
		t.integer("__step", c.Step)
	}
	t.extraMap("__exact", t.exact)
	if t.Format == Flat && t.extra("__unchanged", len(t.unchanged) > 0) {
		t.list(t.unchanged)
	}
	return t.end(t.valueFrame), t.unchanged
}

func (t *Table) image(name string, row change.Row, isNew bool) {
	if t.optional(name, len(row) > 0) {
		t.w.open('{')
		t.fields(row, isNew)
		t.w.close('}')
	}
}

// fields writes null for what an old row lacks, and for a value that does not fit, whose text it notes.
func (t *Table) fields(row change.Row, isNew bool) {
	t.exact = t.exact[:0]
	for i := range t.columns {
		c := &t.columns[i]
		value := row[c.position]
		if value.Presence == change.Absent && isNew {
			t.unchanged = append(t.unchanged, c.Field)
			if t.Format != Document {
				t.w.field(c.escaped)
				c.writeUnavailable(t.w)
			}
			continue
		}
		t.w.field(c.escaped)
		if value.Presence == change.Present {
			out := t.w.bytesSoFar()
			start := len(*out)
			t.w.present()
			if c.write(t.w, value.Text) {
				continue
			}
			*out = (*out)[:start]
			t.exact = append(t.exact, change.Pair{Key: c.Field, Value: string(value.Text)})
		}
		t.w.null()
	}
}

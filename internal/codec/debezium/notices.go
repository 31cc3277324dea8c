package debezium

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

// Notices encodes one kind of event that has no row: messages, or schema changes.
type Notices struct {
	*Encoder
	keyFrame, valueFrame frame
}

func (e *Encoder) notices(ctx context.Context, topic, kind, keyField string, fields ...schema) (_ *Notices, err error) {
	const names = "io.debezium.connector.postgresql."
	n := &Notices{Encoder: e}
	if n.keyFrame, err = e.frameOf(
		ctx,
		topic+"-key",
		structOf(names+kind+"Key", required(keyField, "string")),
	); err == nil {
		n.valueFrame, err = e.frameOf(
			ctx,
			topic+"-value",
			structOf(names+kind+"Value", slices.Concat(commonFields, fields)...),
		)
	}
	return n, err
}

// Messages returns the encoder on which to call Message.
func (e *Encoder) Messages(ctx context.Context, topic string) (*Notices, error) {
	return e.notices(
		ctx,
		topic,
		"Message",
		"prefix",
		structOf(
			"io.debezium.connector.postgresql.Message",
			required("prefix", "string"),
			required("content", "bytes"),
		).as("message"),
	)
}

func (n *Notices) key(field, value string) []byte {
	n.begin(n.keyFrame)
	n.text(field, value)
	return bytes.Clone(n.end(n.keyFrame))
}

// Message encodes a logical message.
func (n *Notices) Message(c Change) (key, value []byte) {
	prefix := change.Lookup(c.Details, "prefix")
	key = n.key("prefix", prefix)
	n.begin(n.valueFrame)
	n.common(c)
	n.w.field("message")
	n.w.open('{')
	n.text("prefix", prefix)
	n.w.field("content")
	n.w.binary([]byte(change.Lookup(c.Details, "content")))
	n.w.close('}')
	return key, n.end(n.valueFrame)
}

// SchemaChanges returns the encoder on which to call SchemaChange. The events have the shape that Debezium's other connectors give them.
func (e *Encoder) SchemaChanges(ctx context.Context, topic string) (*Notices, error) {
	const names = "io.debezium.connector.schema."
	column := structOf(
		names+"Column",
		required("id", "int32"),
		required("name", "string"),
		required("typeName", "string"),
		required("position", "int32"),
		required("optional", "boolean"),
		optional("fill", "string"),
	)
	table := structOf(names+"Table", textList.as("primaryKeyColumnNames"), arrayOf(column).as("columns"))
	return e.notices(
		ctx,
		topic,
		"SchemaChange",
		"databaseName",
		required("databaseName", "string"),
		required("schemaName", "string"),
		optional("ddl", "string"),
		required("what", "string"),
		arrayOf(
			structOf(names+"Change", required("type", "string"), required("id", "string"), table.orNull("table")),
		).as("tableChanges"),
	)
}

// SchemaChange encodes a marker, of a table that is new if created, and given the positions of the columns that its events show and of those that tell its rows apart.
func (n *Notices) SchemaChange(c Change, created bool, shown, rowKey []int) (key, value []byte) {
	kind := "ALTER"
	if change.Lookup(c.Details, "gone") == change.Dropped {
		kind = "DROP"
	} else if created {
		kind = "CREATE"
	}
	key = n.key("databaseName", string(n.database))
	n.begin(n.valueFrame)
	n.common(c)
	n.text("databaseName", string(n.database))
	n.text("schemaName", c.Table.Schema)
	n.textOrNull("ddl", change.Lookup(c.Details, "ddl"))
	n.text("what", change.Lookup(c.Details, "what"))
	n.w.field("tableChanges")
	n.w.open('[')
	n.w.item()
	n.w.open('{')
	n.text("type", kind)
	quote := strings.NewReplacer(`"`, `""`).Replace
	n.text("id", fmt.Sprintf(`"%s"."%s"`, quote(c.Table.Schema), quote(c.Table.Name.Name)))
	if n.optional("table", kind != "DROP") {
		n.structure(c.Table, shown, rowKey)
	}
	n.w.close('}')
	n.w.close(']')
	return key, n.end(n.valueFrame)
}

func (n *Notices) structure(table *change.Table, shown, rowKey []int) {
	var key []string
	for _, position := range rowKey {
		key = append(key, table.Columns[position].Name)
	}
	n.w.open('{')
	n.w.field("primaryKeyColumnNames")
	n.list(key)
	n.w.field("columns")
	n.w.open('[')
	for _, position := range shown {
		column := table.Columns[position]
		n.w.item()
		n.w.open('{')
		n.integer("id", int64(column.ID))
		n.text("name", column.Name)
		n.text("typeName", column.SourceType)
		n.integer("position", int64(position+1))
		n.w.field("optional")
		n.w.boolean(!column.NotNull)
		if n.optional("fill", column.Fill != nil) {
			n.write(*column.Fill)
		}
		n.w.close('}')
	}
	n.w.close(']')
	n.w.close('}')
}

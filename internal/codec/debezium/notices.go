package debezium

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

// Notices encodes one kind of event that has no row: logical messages, or schema changes.
type Notices struct {
	*Encoder
	// keyField names the one field of the key.
	keyField             string
	keyFrame, valueFrame frame
}

// newNotices returns the encoder of a kind of event whose value has the common fields, and then the given ones.
func (e *Encoder) newNotices(ctx context.Context, topic, kind, keyField string, fields ...schema) (*Notices, error) {
	key := structOf(connectorNamespace+kind+"Key", required(keyField, "string"))
	keyFrame, err := e.frameOf(ctx, topic+"-key", key)
	if err != nil {
		return nil, err
	}
	value := structOf(connectorNamespace+kind+"Value", slices.Concat(commonFields, fields)...)
	valueFrame, err := e.frameOf(ctx, topic+"-value", value)
	if err != nil {
		return nil, err
	}
	return &Notices{Encoder: e, keyField: keyField, keyFrame: keyFrame, valueFrame: valueFrame}, nil
}

// encodeKey returns a key in memory of its own, since the value is written next.
func (n *Notices) encodeKey(text string) []byte {
	n.begin(n.keyFrame)
	n.textField(n.keyField, text)
	return bytes.Clone(n.end(n.keyFrame))
}

// Messages returns the encoder on which to call Message.
func (e *Encoder) Messages(ctx context.Context, topic string) (*Notices, error) {
	message := structOf(connectorNamespace+"Message", required("prefix", "string"), required("content", "bytes"))
	return e.newNotices(ctx, topic, "Message", "prefix", message.as("message"))
}

// Message encodes a logical message.
func (n *Notices) Message(c Change) (key, value []byte) {
	prefix := change.Lookup(c.Details, "prefix")
	key = n.encodeKey(prefix)

	n.begin(n.valueFrame)
	n.writeCommonFields(c)
	n.w.field("message")
	n.w.open(structKind)
	n.textField("prefix", prefix)
	n.w.field("content")
	n.w.binary([]byte(change.Lookup(c.Details, "content")))
	n.w.close(structKind)
	return key, n.end(n.valueFrame)
}

// SchemaChanges returns the encoder on which to call SchemaChange.
// Debezium's connector for PostgreSQL has no such events, so they have the shape that its other connectors give them.
func (e *Encoder) SchemaChanges(ctx context.Context, topic string) (*Notices, error) {
	const namespace = "io.debezium.connector.schema."
	column := structOf(namespace+"Column",
		required("id", "int32"),
		required("name", "string"),
		required("typeName", "string"),
		required("position", "int32"),
		required("optional", "boolean"),
		optional("fill", "string"),
	)
	table := structOf(namespace+"Table", textList.as("primaryKeyColumnNames"), arrayOf(column).as("columns"))
	tableChange := structOf(namespace+"Change",
		required("type", "string"),
		required("id", "string"),
		table.orNull("table"),
	)
	return e.newNotices(ctx, topic, "SchemaChange", "databaseName",
		required("databaseName", "string"),
		required("schemaName", "string"),
		optional("ddl", "string"),
		required("what", "string"),
		arrayOf(tableChange).as("tableChanges"),
	)
}

// SchemaChange encodes the marker of a schema change. created means that the table is new. shown has the positions of
// the columns that the table's events show, and rowKey of those that tell its rows apart.
func (n *Notices) SchemaChange(c Change, created bool, shown, rowKey []int) (key, value []byte) {
	dropped := change.Lookup(c.Details, "gone") == change.Dropped
	kind := "ALTER"
	if dropped {
		kind = "DROP"
	} else if created {
		kind = "CREATE"
	}
	key = n.encodeKey(string(n.database))

	n.begin(n.valueFrame)
	n.writeCommonFields(c)
	n.textField("databaseName", string(n.database))
	n.textField("schemaName", c.Table.Schema)
	n.optionalTextField("ddl", change.Lookup(c.Details, "ddl"))
	n.textField("what", change.Lookup(c.Details, "what"))

	n.w.field("tableChanges")
	n.w.open(arrayKind)
	n.w.item()
	n.w.open(structKind)
	n.textField("type", kind)
	n.textField("id", quoteName(c.Table.Name))
	if n.optionalField("table", !dropped) {
		n.writeTable(c.Table, shown, rowKey)
	}
	n.w.close(structKind)
	n.w.close(arrayKind)
	return key, n.end(n.valueFrame)
}

// quoteName spells a table's name as SQL does.
func quoteName(name change.Name) string {
	escape := strings.NewReplacer(`"`, `""`).Replace
	return fmt.Sprintf(`"%s"."%s"`, escape(name.Schema), escape(name.Name))
}

func (n *Notices) writeTable(table *change.Table, shown, rowKey []int) {
	var keyNames []string
	for _, position := range rowKey {
		keyNames = append(keyNames, table.Columns[position].Name)
	}

	n.w.open(structKind)
	n.w.field("primaryKeyColumnNames")
	n.writeTextList(keyNames)
	n.w.field("columns")
	n.w.open(arrayKind)
	for _, position := range shown {
		n.w.item()
		n.writeColumn(table.Columns[position], position)
	}
	n.w.close(arrayKind)
	n.w.close(structKind)
}

func (n *Notices) writeColumn(column change.Column, position int) {
	n.w.open(structKind)
	n.integerField("id", int64(column.ID))
	n.textField("name", column.Name)
	n.textField("typeName", column.SourceType)
	n.integerField("position", int64(position+1))
	n.w.field("optional")
	n.w.boolean(!column.NotNull)
	if n.optionalField("fill", column.Fill != nil) {
		n.writeText(*column.Fill)
	}
	n.w.close(structKind)
}

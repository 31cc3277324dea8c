// Package envelope reads Debezium's events, whichever of Kafka Connect's converters has written them. The Kafka source
// calls it for each record.
//
// A Decoder turns a record's key or value, in JSON or Avro, into a Value: JSON with its Connect schema. Read turns the
// two Values into the main type, Event, whose rows are spelt as the archive spells them. A record that makes no sense
// gives an Unreadable error, and never a panic.
package envelope

import (
	"cmp"
	"encoding/base64"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// Event is what a record says.
type Event struct {
	// Op is 0 for a record that is of no use to an archive, such as a heartbeat.
	Op    change.Op
	Table change.Name
	// Database tells apart tables of one name.
	Database string
	// Time is when the change was made, in microseconds since 1970, or 0 if the record does not say.
	Time int64

	Columns []change.Column
	// Key names the columns that are in the record's key.
	Key []string
	// Before and After are each empty, or have a value for each of the Columns.
	Before, After change.Row

	// Documents is set, in place of the rows, for an event of the connector for MongoDB.
	Documents *Documents

	Place
	// Context and Source are as in change.Change.
	Context, Source []change.Pair

	// IsMutation marks one of Cassandra's mutations, which has only the cells that it writes. Node has sent it.
	IsMutation bool
	Node       string
	// Snapshot means that the connector has read the row from its table, and not from the log.
	Snapshot bool
	// Edge is the source block's word for the row's place in its snapshot, such as "first".
	Edge string
	// Forwarded means that waltrail's own forward has sent the event.
	Forwarded bool
	// Stale, if set, says why the table's rows can no longer be worked out after this event.
	Stale string
	// Message is set if Op is change.Message.
	Message Message
}

// Message is a logical decoding message, or a connector's DDL.
type Message struct{ Prefix, Content string }

// SchemaChange is the prefix of a message that has a connector's DDL.
const SchemaChange = "debezium.schema-change"

// Unreadable is the error for a record that no retry will make readable. It quotes nothing of the record.
type Unreadable string

func (u Unreadable) Error() string { return string(u) }

const (
	errMisfit    = Unreadable("a value does not fit its schema")
	errUnknownOp = Unreadable("its op is unknown")
)

// ops has the change for each op of a relational connector. The op r is a row that a snapshot has read.
var ops = map[string]change.Op{
	"c": change.Insert,
	"r": change.Insert,
	"u": change.Update,
	"d": change.Delete,
	"t": change.Truncate,
}

// Read returns the event of a record's key and value. A record with no value is a tombstone, which becomes a delete
// with no table. With an error, the event has what could be read, which may include its table.
func Read(key, value Value) (Event, error) {
	var e Event
	if value.IsNull() {
		err := e.readTombstone(key)
		return e, err
	}

	source := value.Field("source")
	op := value.Get("op").Str
	e.readSource(source)

	var err error
	switch {
	case op == "m":
		err = e.readMessage(value)
	case value.Get("tableChanges").Exists():
		e.Op = change.Message
		e.Message = Message{Prefix: SchemaChange, Content: cmp.Or(value.Get("ddl").Str, value.Get("what").Str)}
	case op == "" && (isTransactionBoundary(value) || isHeartbeat(value)):
		return Event{}, nil
	case e.Table.Name == "" || e.Table.Schema == "":
		err = Unreadable("it has no envelope that names a table")
	case source.Get("keyspace").Exists():
		err = e.readMutation(op, key, value.Field("after"))
	case source.Get("collection").Exists():
		err = e.readDocuments(op, key, value)
	default:
		err = e.readChange(op, key, value, source)
	}
	return e, err
}

func isTransactionBoundary(value Value) bool {
	status := value.Get("status").Str
	return status == "BEGIN" || status == "END"
}

func isHeartbeat(value Value) bool {
	return value.Get("ts_ms").Exists() && len(value.Map()) == 1
}

func (e *Event) readTombstone(key Value) (err error) {
	e.Op = change.Delete
	e.Before, err = e.readImage(key, forwarding{})
	e.readKey(key)
	return err
}

func (e *Event) readMessage(value Value) error {
	content, err := base64.StdEncoding.DecodeString(value.Get("message.content").Str)
	e.Op = change.Message
	e.Message = Message{Prefix: value.Get("message.prefix").Str, Content: string(content)}
	if err != nil {
		return errMisfit
	}
	return nil
}

// readChange reads the event of a relational connector, or of waltrail's own forward.
func (e *Event) readChange(op string, key, value, source Value) error {
	e.Op = ops[op]
	if e.Op == 0 {
		return errUnknownOp
	}

	e.Forwarded = source.Get("name").Str == "waltrail" && value.Get("seq").Exists()
	e.noteSnapshot(op)
	e.readPlace(key, value, source)
	if e.Op == change.Truncate {
		return nil
	}
	return e.readRows(key, value, e.Forwarded)
}

// noteSnapshot goes by the op, which every connector but Cassandra's sets to r in a snapshot.
func (e *Event) noteSnapshot(op string) {
	if op == "r" {
		e.Snapshot = true
		e.Source = append(e.Source, change.Pair{Key: "snapshot", Value: "true"})
	}
}

// positionFields are the fields of a source block that say where the connector has found a change. They are archived.
var positionFields = []string{
	"lsn", "txId", "commit_lsn", "change_lsn", "event_serial_no", "scn", "gtid", "file", "pos", "ord",
}

// readSource reads an envelope's source block.
func (e *Event) readSource(source Value) {
	for name, field := range source.Fields {
		switch {
		case field.IsNull():
		case name == "db":
			e.Database = field.Str
		case name == "schema", name == "keyspace":
			e.Table.Schema = field.Str
		case name == "table", name == "collection":
			e.Table.Name = field.Str
		case name == "ts_us":
			e.Time = field.Int()
		case name == "ts_ms" && e.Time == 0:
			e.Time = microsOf(field.Int())
		case name == "hostname", name == "name" && e.Node == "":
			e.Node = field.Str
		case name == "snapshot":
			e.Edge = field.String()
			e.Snapshot = e.Edge != "false"
		case name == "context":
			for name, claim := range field.Fields {
				e.Context = append(e.Context, change.Pair{Key: name, Value: claim.String()})
			}
		case slices.Contains(positionFields, name):
			e.Source = append(e.Source, change.Pair{Key: name, Value: cmp.Or(field.Str, field.Raw)})
		}
	}
	// MySQL has databases, and no schemas within them.
	e.Table.Schema = cmp.Or(e.Table.Schema, e.Database)
}

// microsOf converts ts_ms, in which some versions of the connector for Cassandra write microseconds.
func microsOf(tsMS int64) int64 {
	const limit = 1e14 // the year 5138 in milliseconds, and 1973 in microseconds
	if tsMS < limit {
		return tsMS * 1000
	}
	return tsMS
}

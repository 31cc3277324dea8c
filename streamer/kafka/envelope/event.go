package envelope

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/waltrail/waltrail/internal/change"
)

// Event is what a record says. One with no Op, such as a heartbeat, is of no use to an archive.
type Event struct {
	Op    change.Op
	Table change.Name
	// Database tells apart tables of one name.
	Database string
	// Time is in microseconds since 1970, or 0.
	Time int64
	// Before and After have the Columns. Key names those in the record's key.
	Columns       []change.Column
	Key           []string
	Before, After change.Row
	// Position, if set, sorts as the connector's log does, except among the events that share a Commit.
	Position, Commit string
	Context, Source  []change.Pair
	// Cells marks one of Cassandra's mutations, which Node has sent.
	Cells    bool
	Node     string
	Snapshot bool
	// Doubt says why the table's rows can no longer be worked out.
	Doubt string
	// Message has a prefix and a content.
	Message change.Pair
}

// SchemaChange is the prefix of a message that has a connector's DDL.
const SchemaChange = "debezium.schema-change"

var ops = map[string]change.Op{
	"c": change.Insert,
	"r": change.Insert,
	"u": change.Update,
	"d": change.Delete,
	"t": change.Truncate,
}

// positionFields say where the connector found a change.
var positionFields = []string{
	"lsn",
	"txId",
	"commit_lsn",
	"change_lsn",
	"event_serial_no",
	"scn",
	"gtid",
	"file",
	"pos",
}

// Read takes a record's key and value. With no value it is a tombstone, which is a delete from no table.
func Read(key, value Value) (e Event, err error) {
	if value.IsNull() {
		e.Op = change.Delete
		e.Before, err = e.row(key, nil, false)
		e.readKey(key)
		return e, err
	}
	source := value.Field("source")
	op := value.Get("op").Str
	e.readSource(source)
	switch {
	case op == "m":
		content, err := base64.StdEncoding.DecodeString(value.Get("message.content").Str)
		e.Op = change.Message
		e.Message = (change.Pair{Key: value.Get("message.prefix").Str, Value: string(content)})
		if err != nil {
			return e, errMisfit
		}
		return e, nil
	case value.Get("tableChanges").Exists():
		e.Op = change.Message
		e.Message = change.Pair{Key: SchemaChange, Value: cmp.Or(value.Get("ddl").Str, value.Get("what").Str)}
		return e, nil
	case op == "" && (value.Get("status").Str == "BEGIN" || value.Get("status").Str == "END" || value.Get("ts_ms").Exists() && len(value.Map()) == 1):
		return Event{}, nil
	case e.Table.Name == "" || e.Table.Schema == "":
		return e, Unreadable("it has no envelope that names a table")
	case source.Get("keyspace").Exists():
		return e, e.readMutation(op, key, value.Field("after"))
	}
	if e.Op = ops[op]; e.Op == 0 {
		return e, Unreadable("its op is unknown")
	}
	if op == "r" {
		e.Source = append(e.Source, change.Pair{Key: "snapshot", Value: "true"})
	} else if source.Get("change_lsn").Str != "" {
		// The connector orders a transaction by __$command_id, which no event has, so change_lsn may fall.
		e.Commit = e.Database + " " + source.Get("commit_lsn").Str
		// A change of key may be a delete and then a create at one position.
		e.Position = strings.ToLower(
			fmt.Sprintf(
				"%s %s %010d %t",
				source.Get("commit_lsn").Str,
				source.Get("change_lsn").Str,
				source.Get("event_serial_no").Int(),
				op != "d",
			),
		)
	}
	forwarded := source.Get("name").Str == "waltrail" && value.Get("seq").Exists()
	if forwarded {
		e.Position = fmt.Sprintf("%019d %019d", value.Get("seq").Int(), value.Get("step").Int())
	}
	if e.Op == change.Truncate {
		return e, nil
	}
	return e, e.readRows(key, value, forwarded)
}

func (e *Event) readSource(source Value) {
	for name, field := range source.Fields {
		switch {
		case field.IsNull():
		case name == "db":
			e.Database = field.Str
		case name == "schema", name == "keyspace":
			e.Table.Schema = field.Str
		case name == "table":
			e.Table.Name = field.Str
		case name == "ts_us":
			e.Time = field.Int()
		case name == "ts_ms" && e.Time == 0:
			// Some versions of the connector for Cassandra write microseconds here.
			if e.Time = field.Int(); e.Time < 1e14 {
				e.Time *= 1000
			}
		case name == "hostname", name == "name" && e.Node == "":
			e.Node = field.Str
		case name == "snapshot":
			e.Snapshot = field.String() != "false"
		case name == "context":
			for name, claim := range field.Fields {
				e.Context = append(e.Context, change.Pair{Key: name, Value: claim.String()})
			}
		case slices.Contains(positionFields, name):
			e.Source = append(e.Source, change.Pair{Key: name, Value: cmp.Or(field.Str, field.Raw)})
		}
	}
	e.Table.Schema = cmp.Or(e.Table.Schema, e.Database)
}

func (e *Event) position(name string) int {
	return slices.IndexFunc(e.Columns, func(c change.Column) bool { return c.Name == name })
}

func (e *Event) readKey(key Value) {
	for name := range key.Fields {
		if e.position(name) >= 0 && !slices.Contains(e.Key, name) {
			e.Key = append(e.Key, name)
		}
	}
}

// row reads an image, and notes the columns that are new. Waltrail's forwarder escapes some texts, and has those in exact that no type could hold.
func (e *Event) row(image Value, exact map[string]gjson.Result, forwarded bool) (row change.Row, err error) {
	for name, field := range image.Fields {
		at := len(row)
		if at >= len(e.Columns) || e.Columns[at].Name != name {
			if at = e.position(name); at < 0 {
				at = len(e.Columns)
				e.Columns = append(e.Columns, field.Schema.Column(name))
			}
		}
		row = append(row, make(change.Row, max(0, at+1-len(row)))...)
		if text, found := exact[name]; found && field.IsNull() {
			field = Value{Result: text}
		}
		if row[at], err = field.Text(); err == nil && forwarded && field.Type == gjson.String {
			row[at].Text, err = change.Unescape(row[at].Text)
		}
		if err != nil {
			return nil, errMisfit
		}
	}
	return row, nil
}

func (e *Event) readRows(key, value Value, forwarded bool) (err error) {
	before := value.Field("before")
	exact := value.Get("source.exact").Map()
	if e.Op == change.Delete && before.IsNull() {
		before = key
	}
	if e.Op != change.Delete {
		e.After, err = e.row(value.Field("after"), exact, forwarded)
	}
	if e.Op != change.Insert && err == nil {
		e.Before, err = e.row(before, exact, forwarded)
	}
	e.readKey(key)
	if err != nil {
		return err
	}
	for _, row := range []*change.Row{&e.Before, &e.After} {
		if len(*row) > 0 {
			*row = append(*row, make(change.Row, len(e.Columns)-len(*row))...)
		}
	}
	switch {
	case e.Op != change.Delete && len(e.After) == 0, e.Op == change.Delete && len(e.Before) == 0:
		return Unreadable("it has no row")
	case e.Op == change.Update && len(e.Before) == 0 && len(e.Key) == 0:
		return Unreadable("it is an update with neither a key nor the old row")
	}
	for _, name := range value.Get("source.unchanged").Array() {
		if at := e.position(name.Str); at >= 0 && len(e.After) > 0 {
			e.After[at] = change.Value{}
		}
	}
	if e.Op == change.Insert &&
		slices.ContainsFunc(e.After, func(v change.Value) bool { return v.Presence == change.Absent }) {
		e.Doubt = "a new row came without one of its large values"
	}
	return nil
}

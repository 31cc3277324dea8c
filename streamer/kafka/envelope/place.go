package envelope

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/waltrail/waltrail/internal/change"
)

// Place says where in its log the connector has found a change, by which one that it sends again can be recognised.
type Place struct {
	// Position, if set, sorts as the connector's log does, except among the events that share a Commit.
	Position string
	// Log tells apart the logs whose positions do not compare, such as those of two MySQL servers.
	Log string
	// Commit, if set, identifies a run of events that Position may not order: a SQL Server transaction, a record of
	// PostgreSQL's WAL, or an event of MySQL's binlog.
	Commit string
	// SharesPosition means that other changes may have the same Position, so that only their rows differ.
	SharesPosition bool
	// TxID and LSN are PostgreSQL's. Within a transaction they count, since a restart can change the Position.
	TxID, LSN int64
	// SentMillis is when the connector handled the event. It is set only if an equal one may follow as a new change,
	// as when COPY writes equal rows to a table with no key.
	SentMillis int64
}

// readPlace reads the position of a relational connector's event. A snapshot's rows have none of their own.
func (e *Event) readPlace(key, value, source Value) {
	switch {
	case e.Forwarded:
		e.Position = fmt.Sprintf("%019d %019d", value.Get("seq").Int(), value.Get("step").Int())
	case value.Get("op").Str == "r":
	case source.Get("change_lsn").Str != "":
		e.readSQLServerPlace(source)
	case e.Snapshot:
	case source.Get("lsn").Type == gjson.Number:
		e.readPostgresPlace(source)
		if e.Op == change.Insert && key.IsNull() {
			e.SentMillis = value.Get("ts_ms").Int()
		}
	case source.Get("file").Str != "" && source.Get("pos").Int() > 0:
		e.readMySQLPlace(source)
	}
}

func (e *Event) readSQLServerPlace(source Value) {
	commitLSN := source.Get("commit_lsn").Str
	changeLSN := source.Get("change_lsn").Str
	serial := source.Get("event_serial_no").Int()
	// The connector orders a transaction by __$command_id, which no event has, so change_lsn may fall within one.
	e.Commit = e.Database + " " + commitLSN
	// A change of key may be a delete and then a create at one position. The delete's "false" sorts before "true".
	e.Position = strings.ToLower(fmt.Sprintf("%s %s %010d %t", commitLSN, changeLSN, serial, e.Op != change.Delete))
}

// readPostgresPlace goes by the LSN of the commit before, and then by the change's own. That alone falls wherever
// transactions overlapped. The field sequence is a string with a JSON array of the two.
func (e *Event) readPostgresPlace(source Value) {
	commitBefore := gjson.Get(source.Get("sequence").Str, "0").Int()
	e.TxID = source.Get("txId").Int()
	e.LSN = source.Get("lsn").Int()
	e.Position = fmt.Sprintf("%019d %019d", commitBefore, e.LSN)
	e.Commit = fmt.Sprintf("%s %d %d", e.Database, e.TxID, e.LSN)
	e.SharesPosition = true
}

// readMySQLPlace goes by the binlog's file, the event's offset and the row's number in it. The events of a compressed
// transaction share one offset.
func (e *Event) readMySQLPlace(source Value) {
	file := source.Get("file").Str
	dot := strings.LastIndex(file, ".")
	number, err := strconv.ParseInt(file[dot+1:], 10, 64)
	if err != nil {
		return
	}
	e.Log = fmt.Sprintf(" %d %s", source.Get("server_id").Int(), file[:dot+1])
	e.Commit = fmt.Sprintf("%s %d %d", e.Log, number, source.Get("pos").Int())
	e.Position = fmt.Sprintf("%019d %019d %010d", number, source.Get("pos").Int(), source.Get("row").Int())
	e.SharesPosition = true
}

// Origin returns the connector's position as the archive records it. The rows of one snapshot share it.
func (e *Event) Origin() string {
	var origin string
	for _, pair := range e.Source {
		if pair.Key != "snapshot" && pair.Key != "ord" {
			origin += pair.Value + " "
		}
	}
	return origin
}

// OpensSnapshot reports whether the connector has marked the row as its table's first in a snapshot.
func (e *Event) OpensSnapshot() bool { return strings.HasPrefix(e.Edge, "first") }

// ClosesSnapshot reports whether the connector has marked the row as its table's last in a snapshot.
func (e *Event) ClosesSnapshot() bool { return strings.HasPrefix(e.Edge, "last") }

// IsInWholeSnapshot reports whether the row is of a snapshot during which nothing else comes of its table.
func (e *Event) IsInWholeSnapshot() bool {
	return e.Snapshot && e.Edge != "incremental" && !e.IsMutation
}

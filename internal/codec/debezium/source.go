package debezium

import (
	"slices"
	"strconv"
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

// origin is what the start of a source depends on.
type origin struct {
	table                 *change.Table
	lsn, txID, commitTime int64
	copied                bool
}

var timeFields = []schema{optional("ts_ms", "int64"), optional("ts_us", "int64"), optional("ts_ns", "int64")}

func (e *Encoder) times(micros int64) {
	e.integerOrNull("ts_ms", micros/1000)
	e.integerOrNull("ts_us", micros)
	e.integerOrNull("ts_ns", micros*1000)
}

var sourceField = structOf("io.debezium.connector.postgresql.Source", slices.Concat(
	[]schema{required("version", "string"), required("connector", "string"), required("name", "string")}, timeFields,
	[]schema{
		optional(
			"snapshot",
			"string",
		),
		required("db", "string"),
		optional("sequence", "string"),
		required("schema", "string"),
		required("table", "string"),
		optional("txId", "int64"),
		optional("lsn", "int64"),
		optional("xmin", "int64"),
		textMap.orNull("context"),
		textMap.orNull("details"),
		textMap.orNull("exact"),
		textList.orNull("unchanged"),
	})...).as("source")

func (e *Encoder) origin(o origin) {
	var name change.Name
	if o.table != nil {
		name = o.table.Shown().Name
	}
	e.text("version", e.Version)
	if o.table == nil || o.table.Dialect == change.Postgres {
		e.text("connector", "postgresql")
	} else {
		e.text("connector", string(o.table.Dialect))
	}
	e.text("name", "waltrail")
	e.times(o.commitTime)
	e.textOrNull("snapshot", strconv.FormatBool(o.copied))
	e.w.field("db")
	e.w.text(change.Escape(e.database))
	e.optional("sequence", true)
	e.spare = append(strconv.AppendInt(append(e.spare[:0], `[null,"`...), o.lsn, 10), `"]`...)
	e.w.text(e.spare)
	e.text("schema", name.Schema)
	e.text("table", name.Name)
	e.integerOrNull("txId", o.txID)
	e.integerOrNull("lsn", o.lsn)
	e.optional("xmin", false)
}

func (e *Encoder) source(c Change) {
	e.w.field("source")
	e.w.open('{')
	o := origin{c.Table, c.LSN, c.TxID, c.CommitTime, c.Op == change.Copied}
	e.lastOrigin.write(e.w, o, func() { e.origin(o) })
	e.extraMap("context", c.Context)
	e.extraMap("details", c.Source)
	e.extraMap("exact", e.exact)
	if e.extra("unchanged", len(e.unchanged) > 0) {
		e.list(e.unchanged)
	}
	e.w.close('}')
}

// commonFields end every envelope.
var commonFields = slices.Concat([]schema{
	sourceField,
	structOf(
		"event.block",
		required("id", "string"),
		required("total_order", "int64"),
		required("data_collection_order", "int64"),
	).orNull("transaction"),
	required("op", "string"),
}, timeFields, []schema{required("seq", "int64"), required("step", "int64")})

func (e *Encoder) common(c Change) {
	e.source(c)
	if e.optional("transaction", c.Order != 0) {
		e.w.open('{')
		e.w.field("id")
		e.spare = strconv.AppendInt(append(strconv.AppendInt(e.spare[:0], c.TxID, 10), ':'), c.LSN, 10)
		e.w.text(e.spare)
		e.integer("total_order", c.Order)
		e.integer("data_collection_order", c.TableOrder)
		e.w.close('}')
	}
	e.text("op", string(c.Op))
	now := time.Now().UnixMilli()
	e.lastTime.write(e.w, now, func() { e.times(now * 1000) })
	e.integer("seq", c.Seq)
	e.integer("step", c.Step)
}

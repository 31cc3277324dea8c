package debezium

// This file has the fields that every envelope ends with: the source, the transaction, the operation and the times.

import (
	"strconv"
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

// connectorNamespace starts the names of the connector's own schemas.
const connectorNamespace = "io.debezium.connector.postgresql."

var sourceSchema = structOf(connectorNamespace+"Source",
	required("version", "string"),
	required("connector", "string"),
	required("name", "string"),
	optional("ts_ms", "int64"),
	optional("ts_us", "int64"),
	optional("ts_ns", "int64"),
	optional("snapshot", "string"),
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
)

var transactionSchema = structOf("event.block",
	required("id", "string"),
	required("total_order", "int64"),
	required("data_collection_order", "int64"),
)

var commonFields = []schema{
	sourceSchema.as("source"),
	transactionSchema.orNull("transaction"),
	required("op", "string"),
	optional("ts_ms", "int64"),
	optional("ts_us", "int64"),
	optional("ts_ns", "int64"),
	required("seq", "int64"),
	required("step", "int64"),
}

func (e *Encoder) writeCommonFields(c Change) {
	e.writeSource(c)
	e.writeTransaction(c)
	e.textField("op", string(c.Op))
	now := time.Now().UnixMilli()
	e.lastTime.write(e.w, now, func() { e.writeTimes(now * 1000) })
	e.integerField("seq", c.Seq)
	e.integerField("step", c.Step)
}

func (e *Encoder) writeTimes(micros int64) {
	e.optionalIntegerField("ts_ms", micros/1000)
	e.optionalIntegerField("ts_us", micros)
	e.optionalIntegerField("ts_ns", micros*1000)
}

// sourceHeader is all that the source's fields up to xmin depend on. A transaction's changes to a table share it.
type sourceHeader struct {
	table      *change.Table
	lsn        int64
	txID       int64
	commitTime int64
	copied     bool
}

func (e *Encoder) writeSource(c Change) {
	header := sourceHeader{
		table:      c.Table,
		lsn:        c.LSN,
		txID:       c.TxID,
		commitTime: c.CommitTime,
		copied:     c.Op == change.Copied,
	}
	e.w.field("source")
	e.w.open(structKind)
	e.lastSource.write(e.w, header, func() { e.writeSourceHeader(header) })
	e.extraMapField("context", c.Context)
	e.extraMapField("details", c.Source)
	e.extraMapField("exact", e.exact)
	e.extraListField("unchanged", e.unchanged)
	e.w.close(structKind)
}

func (e *Encoder) writeSourceHeader(header sourceHeader) {
	var name change.Name
	connector := "postgresql"
	if header.table != nil {
		name = header.table.RootTable().Name
		if header.table.Dialect != change.Postgres {
			connector = string(header.table.Dialect)
		}
	}

	e.textField("version", e.Version)
	e.textField("connector", connector)
	e.textField("name", "waltrail")
	e.writeTimes(header.commitTime)
	e.optionalTextField("snapshot", strconv.FormatBool(header.copied))
	e.w.field("db")
	e.w.text(change.Escape(e.database))

	// The sequence is a string with a JSON array in it: the previous commit's LSN, which is not known, and this one.
	e.optionalField("sequence", true)
	e.scratch = append(e.scratch[:0], `[null,"`...)
	e.scratch = strconv.AppendInt(e.scratch, header.lsn, 10)
	e.scratch = append(e.scratch, `"]`...)
	e.w.text(e.scratch)

	e.textField("schema", name.Schema)
	e.textField("table", name.Name)
	e.optionalIntegerField("txId", header.txID)
	e.optionalIntegerField("lsn", header.lsn)
	e.optionalField("xmin", false)
}

func (e *Encoder) writeTransaction(c Change) {
	if !e.optionalField("transaction", c.Order != 0) {
		return
	}
	e.scratch = strconv.AppendInt(e.scratch[:0], c.TxID, 10)
	e.scratch = append(e.scratch, ':')
	e.scratch = strconv.AppendInt(e.scratch, c.LSN, 10)

	e.w.open(structKind)
	e.w.field("id")
	e.w.text(e.scratch)
	e.integerField("total_order", c.Order)
	e.integerField("data_collection_order", c.TableOrder)
	e.w.close(structKind)
}

package debezium

// This file has the fields that every envelope ends with: the source, the transaction, the operation and the times.

import (
	"cmp"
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

// sourceHeader is all that the source's fields up to db depend on. A transaction's changes to a table share it.
type sourceHeader struct {
	table      *change.Table
	commitTime int64
	snapshot   string
}

// frozenTxID is the id that PostgreSQL gives to rows which every transaction sees. A copied row has no other.
const frozenTxID = 2

func (e *Encoder) writeSource(c Change) {
	copied := c.Op == change.Copied
	header := sourceHeader{
		table:      c.Table,
		commitTime: c.CommitTime,
		snapshot:   cmp.Or(string(c.Edge), strconv.FormatBool(copied)),
	}
	var name change.Name
	if c.Table != nil {
		name = c.Table.RootTable().Name
	}
	txID := c.TxID
	if copied && txID == 0 {
		txID = frozenTxID
	}

	e.w.field("source")
	e.w.open(structKind)
	e.lastSource.write(e.w, header, func() { e.writeSourceHeader(header) })
	e.writeSequence(c)
	e.textField("schema", name.Schema)
	e.textField("table", name.Name)
	e.optionalIntegerField("txId", txID)
	e.optionalIntegerField("lsn", c.LSN)
	e.optionalField("xmin", false)
	e.extraMapField("context", c.Context)
	e.extraMapField("details", c.Source)
	e.extraMapField("exact", e.exact)
	e.extraListField("unchanged", e.unchanged)
	e.w.close(structKind)
}

func (e *Encoder) writeSourceHeader(header sourceHeader) {
	connector := "postgresql"
	if header.table != nil && header.table.Dialect != change.Postgres {
		connector = string(header.table.Dialect)
	}

	e.textField("version", e.Version)
	e.textField("connector", connector)
	e.textField("name", "waltrail")
	e.writeTimes(header.commitTime)
	e.optionalTextField("snapshot", header.snapshot)
	e.w.field("db")
	e.w.text(change.Escape(e.database))
}

// writeSequence writes a string with a JSON array of two numbers, by which consumers order events and drop duplicates.
// Debezium has two LSNs there, but ours are those of commits, and start again in each epoch.
func (e *Encoder) writeSequence(c Change) {
	e.optionalField("sequence", true)
	e.scratch = append(e.scratch[:0], `["`...)
	e.scratch = strconv.AppendInt(e.scratch, c.Seq, 10)
	e.scratch = append(e.scratch, `","`...)
	e.scratch = strconv.AppendInt(e.scratch, c.Step, 10)
	e.scratch = append(e.scratch, `"]`...)
	e.w.text(e.scratch)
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

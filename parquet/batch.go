package parquet

import (
	"encoding/json"
	"time"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
)

// BatchFooter says which archive a batch belongs to, which changes it holds, and where the source resumes after it.
type BatchFooter struct {
	Archive string `json:"archive"`
	Number  int64  `json:"number"`
	// Previous is the SHA-256 of the batch before.
	Previous string          `json:"previous"`
	Created  time.Time       `json:"created"`
	Source   change.Identity `json:"source"`
	// Former has the ids of the sources that the archive has moved on from.
	Former []string `json:"former,omitempty"`
	// Epoch rises with each gap and handover. LSNs compare only within one epoch.
	Epoch int64 `json:"epoch"`
	// StartLSN is the previous batch's EndLSN.
	StartLSN int64 `json:"start_lsn"`
	EndLSN   int64 `json:"end_lsn"`
	// LastSeq is FirstSeq - 1 in an empty batch.
	FirstSeq int64 `json:"first_seq"`
	LastSeq  int64 `json:"last_seq"`
	// CompleteSeq is the end of the last whole transaction. It is below LastSeq when the batch ends inside one.
	CompleteSeq int64 `json:"complete_seq"`
	// CompleteTime is the commit time of the last whole transaction that the source has sent.
	CompleteTime time.Time `json:"complete_time,omitzero"`
	// Checkpoint is where the source resumes. Only the source reads it.
	Checkpoint json.RawMessage `json:"checkpoint"`
	// A source keeps private entries in batches, mostly as differences. StateBase is the newest batch that holds all
	// entries, and StatePrevious the newest earlier batch that holds any.
	StateBase     int64 `json:"state_base"`
	StatePrevious int64 `json:"state_previous"`
	// Uncaptured, unless it is nil, has all the wanted tables that cannot be captured from here on.
	Uncaptured []change.Uncaptured `json:"uncaptured,omitzero"`
	// Vitals is the streamer's health when it wrote the batch, for `status`.
	Vitals vitals.Summary `json:"vitals,omitzero"`
}

// The leaf columns of a batch. A map has two: its keys, then its values.
const (
	batchSeq = iota
	batchOp
	batchSchemaName
	batchTableName
	batchTableID
	batchSchemaID
	batchCopyID
	batchLSN
	batchTxID
	batchCommitTime
	batchBefore
	batchAfter   = batchBefore + 2
	batchContext = batchAfter + 2
	batchSource  = batchContext + 2
)

var batchSchema = newSchema("changes", []namedNode{
	{name: "seq", Node: pq.FieldID(pq.Int(64), 1)},
	{name: "op", Node: pq.FieldID(dictionary(pq.String()), 2)},
	{name: "schema_name", Node: pq.FieldID(pq.Optional(dictionary(pq.String())), 3)},
	{name: "table_name", Node: pq.FieldID(pq.Optional(dictionary(pq.String())), 4)},
	{name: "table_id", Node: pq.FieldID(pq.Optional(pq.Int(64)), 5)},
	{name: "schema_id", Node: pq.FieldID(pq.Optional(pq.Int(64)), 6)},
	{name: "copy_id", Node: pq.FieldID(pq.Optional(pq.Int(64)), 7)},
	{name: "lsn", Node: pq.FieldID(pq.Int(64), 8)},
	{name: "tx_id", Node: pq.FieldID(pq.Optional(pq.Int(64)), 9)},
	{name: "commit_time", Node: pq.FieldID(instant(), 10)},
	{name: "before", Node: textMap(11)},
	{name: "after", Node: textMap(14)},
	{name: "context", Node: textMap(17)},
	{name: "source", Node: textMap(20)},
})

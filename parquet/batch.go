package parquet

import (
	"encoding/json"
	"time"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
)

// BatchFooter places a batch in its archive.
type BatchFooter struct {
	Archive string `json:"archive"`
	Number  int64  `json:"number"`
	// Previous is the SHA-256 of the batch before.
	Previous string          `json:"previous"`
	Created  time.Time       `json:"created"`
	Source   change.Identity `json:"source"`
	// Former has the ids of the sources that the archive has moved on from.
	Former []string `json:"former,omitempty"`
	// Epoch rises with each gap and handover.
	Epoch    int64 `json:"epoch"`
	StartLSN int64 `json:"start_lsn"`
	EndLSN   int64 `json:"end_lsn"`
	// LastSeq is FirstSeq - 1 in an empty batch.
	FirstSeq int64 `json:"first_seq"`
	LastSeq  int64 `json:"last_seq"`
	// CompleteSeq is below LastSeq when the batch ends inside a transaction.
	CompleteSeq int64 `json:"complete_seq"`
	// CompleteTime is the commit time of the last whole transaction that the source has sent.
	CompleteTime time.Time `json:"complete_time,omitzero"`
	// Checkpoint is where the source resumes. Only the source reads it.
	Checkpoint json.RawMessage `json:"checkpoint"`
	// StateBase is the newest batch that holds the source's whole state, and
	// StatePrevious the newest earlier one that holds any of it.
	StateBase     int64 `json:"state_base"`
	StatePrevious int64 `json:"state_previous"`
	// Vitals is how the streamer was doing.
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
	{pq.FieldID(pq.Int(64), 1), "seq"},
	{pq.FieldID(dictionary(pq.String()), 2), "op"},
	{pq.FieldID(pq.Optional(dictionary(pq.String())), 3), "schema_name"},
	{pq.FieldID(pq.Optional(dictionary(pq.String())), 4), "table_name"},
	{pq.FieldID(pq.Optional(pq.Int(64)), 5), "table_id"},
	{pq.FieldID(pq.Optional(pq.Int(64)), 6), "schema_id"},
	{pq.FieldID(pq.Optional(pq.Int(64)), 7), "copy_id"},
	{pq.FieldID(pq.Int(64), 8), "lsn"},
	{pq.FieldID(pq.Optional(pq.Int(64)), 9), "tx_id"},
	{pq.FieldID(instant(), 10), "commit_time"},
	{textMap(11), "before"},
	{textMap(14), "after"},
	{textMap(17), "context"},
	{textMap(20), "source"},
})

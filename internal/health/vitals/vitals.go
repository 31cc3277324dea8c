// Package vitals has what a running streamer knows about its own health. The streamer and its source report events to a
// Stream. The monitor takes a Reading of that for metrics and health checks, and each batch stores a Summary, which the
// status command shows.
package vitals

import (
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

// RowKind is the table and operation under which rows are counted.
type RowKind struct {
	Table change.Name
	Op    change.Op
}

// Reading is a streamer's state at one moment.
type Reading struct {
	// Streamed means that it has been connected at some time, and Streaming that it is now.
	Streamed, Streaming bool
	// Problem is the last failure, until something succeeds.
	Problem string
	// Lag is the age of the oldest change that is not durable, or how long no change could be received.
	Lag time.Duration
	// Stalled is how long the streamer has been disconnected, or has tried to upload one batch.
	Stalled time.Duration
	// CopyDone of CopyTotal bytes of the latest copies are done.
	CopyDone, CopyTotal int64
	// Stale tables wait for a copy. InsertOnly tables have no updates or deletes in the archive.
	Stale, InsertOnly []change.Name
	// Uncaptured says which tables should be captured and cannot be.
	Uncaptured string
	// Upgrade is set while the database has an earlier release's set-up.
	Upgrade *Upgrade
	// Oversized names, for each table that a value over the limit keeps stale, its column and the size.
	Oversized []string
	// Slot is nil while the source does not answer.
	Slot *Slot
	// Topics is nil unless the source is Kafka.
	Topics *Topics
}

// Topics counts the Kafka records that an archive has consumed.
type Topics struct {
	Records    int64 `json:"records"`
	Duplicates int64 `json:"duplicates"`
	Unreadable int64 `json:"unreadable"`
	// Nodes has Cassandra's agents by name.
	Nodes map[string]Node `json:"nodes,omitempty"`
}

// Node says when a Cassandra node's agent last sent a mutation, and how old the mutation was by then.
type Node struct {
	Heard      time.Time `json:"heard"`
	LagSeconds float64   `json:"lag_seconds"`
}

// Summary is what a batch records of a reading.
type Summary struct {
	// Once means that the streamer stops when it has caught up, so that NextBy does not hold.
	Once bool `json:"once,omitempty"`
	// NextBy is when the next batch is due at the latest.
	NextBy     time.Time `json:"next_by,omitzero"`
	LagSeconds float64   `json:"lag_seconds"`
	Slot       *Slot     `json:"slot,omitempty"`
	// CopyDone of CopyTotal bytes are copied. Both are 0 while no copy runs.
	CopyDone   int64    `json:"copy_done,omitempty"`
	CopyTotal  int64    `json:"copy_total,omitempty"`
	Uncaptured string   `json:"uncaptured,omitempty"`
	Oversized  []string `json:"oversized,omitempty"`
	Topics     *Topics  `json:"topics,omitempty"`
	Upgrade    *Upgrade `json:"upgrade,omitempty"`
}

// Upgrade has the streamer's settings that go into the SQL which upgrades its PostgreSQL set-up.
type Upgrade struct {
	Slot           string   `json:"slot"`
	Role           string   `json:"role"`
	Include        []string `json:"include,omitempty"`
	Exclude        []string `json:"exclude,omitempty"`
	EventTrigger   bool     `json:"event_trigger,omitempty"`
	SessionTrigger bool     `json:"session_trigger,omitempty"`

	InsertOnly []InsertOnlySetting `json:"insert_only,omitempty"`
}

// InsertOnlySetting is an entry of --tables that says whether its tables are insert-only.
type InsertOnlySetting struct {
	Patterns string `json:"patterns"`
	Chosen   bool   `json:"chosen"`
}

// Slot is what the source says about the log that it keeps for the streamer.
type Slot struct {
	// State is "active", "inactive", "lost" or "missing".
	State string `json:"state"`
	// LagBytes is the log that the streamer has not confirmed yet.
	LagBytes int64 `json:"lag_bytes"`
	// RetainedBytes is the log that the server cannot delete because of the slot.
	RetainedBytes int64 `json:"held_bytes"`
	// SafeBytes more may be written before the slot is lost. It is nil if there is no limit.
	SafeBytes *int64 `json:"safe_bytes"`
	// SafeSeconds is how long that lasts at the recent rate, if the streamer stops. It is nil until a rate is known.
	SafeSeconds *float64 `json:"safe_seconds"`
	// XminAge counts the transactions since the oldest whose catalog rows the slot keeps.
	XminAge int64 `json:"catalog_xmin_age"`
	// End is the LSN at which the source's log ends.
	End int64 `json:"wal_end"`
}

// Package streamer turns a source's changes into batches, each change exactly once.
//
// The stream and run commands call Run with a Source: one of the packages below this one. The source appends to a Log,
// the main type here, which cuts batches and commits them to the store.
//
// Three goroutines overlap: the source receives, its loop appends to the Log, and the Log uploads.
// Each waits for the next, so memory stays bounded when the store is slow.
package streamer

import (
	"context"
	"encoding/json"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
)

// Source is a database that reports its changes.
type Source interface {
	// Identify names the database, and changes nothing in it.
	Identify(ctx context.Context) (change.Identity, error)
	// Start sets up capture for a new archive, and returns where that archive begins.
	Start(ctx context.Context) (Position, error)
	// Stream appends changes to the archive until ctx ends or the connection fails.
	// It returns nil only after it has flushed the log.
	Stream(ctx context.Context, archive Archive) error
	// Close ends the source's connections.
	Close()
}

// Archive is what Run gives a source to stream into.
type Archive struct {
	ID string
	// Store is for reading. Only the log writes to it.
	Store store.Store
	// Once asks the source to return when it has caught up.
	Once bool
	// Vitals takes what only the source knows: its copies and the state of its tables.
	Vitals *vitals.Stream
	// Serve passes each pending request to take, and then deletes it. So take must not return before the log has
	// made the request durable. The source calls Serve every RequestInterval.
	Serve           func(ctx context.Context, take func(request.Request) error) error
	RequestInterval time.Duration
	// ReadState returns the source's state, for a source that needs it before it may call Open.
	ReadState func(ctx context.Context) (map[string]json.RawMessage, error)
	// Open reads the newest batch, and returns a log that continues after it.
	// A source calls it once it is the only reader of its changes.
	Open func(ctx context.Context) (*Log, error)
}

// Position is how far a source has been read.
type Position struct {
	// LSN is the end of the last whole transaction, or later if nothing happened since.
	LSN int64
	// Time is the commit time of that transaction.
	Time time.Time
	// Checkpoint is whatever else the source needs to resume, also inside a transaction.
	Checkpoint json.RawMessage
	// Unfinished means that the archive ends with changes of a transaction that is still open. Only diff sets it.
	Unfinished bool
}

// Package capture is the part of a source that does not depend on its protocol: the order of things in the log,
// tables that are known by name, privacy rules, copies and requests. The packages mysql, mongodb and kafka use it.
// PostgreSQL, whose tables have ids, does not.
//
// A protocol fills in a Source. For each connection that makes a Session, the main type, and the protocol's Follower
// pushes actions to it, which call the session's methods to append rows and to report statements.
package capture

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// Source is a protocol's settings, and its ways to read the database.
type Source struct {
	streamer.SourceOptions
	Filter  *privacy.Selection
	Dialect change.Dialect
	// Database is nil for a source that cannot be asked for its tables, such as Kafka.
	Database Database
	// OpenHistory is needed only by a protocol that calls Session.Cascade or Session.LoadCache.
	OpenHistory HistoryOpener
	// Cascades is needed only by a protocol that calls Session.Cascade.
	Cascades Cascades
	// Resume returns a reader of the changes after a position, as given to Begin or returned by an earlier Follower.
	Resume func(ctx context.Context, s *Session, position json.RawMessage) (Follower, error)
}

// Follower reads a source's log.
type Follower interface {
	// Follow pushes actions to the session. It returns nil only if it has caught up, and was to run once.
	Follow(ctx context.Context) error
	// Position returns how far the actions that have run have got, in the protocol's own encoding.
	// It is called on the session's loop, between actions.
	Position() json.RawMessage
}

// Database is a source that can be asked for its tables and rows.
type Database interface {
	// ListTables returns the wanted tables as they are now.
	ListTables(ctx context.Context) (TableList, error)
	// Visibility returns what a read that started now would see.
	Visibility(ctx context.Context) (VisibilityWindow, error)
	// Split returns the key that is so many rows after another, or after the table's start if that is nil.
	// It returns nil if there is no such key, and the rest of the table must be read as one range.
	Split(ctx context.Context, table *Layout, after request.Key, rows int64) (request.Key, error)
	// Read visits the rows between two keys from Split, as they are at any moment from the call on.
	Read(ctx context.Context, table *Layout, from, to request.Key, visit func(change.Row) error) error
	// Freeze takes a snapshot. If locked is set, no write to that table is under way at that moment.
	Freeze(ctx context.Context, locked *Layout) (View, error)
	// Quiet reports whether the log has nothing about the captured tables from a position up to an LSN.
	Quiet(ctx context.Context, position json.RawMessage, before int64) (bool, error)
}

// VisibilityWindow says what a read sees: every transaction before the LSN Visible, and none from End on.
// Of those in between, it is unknown.
type VisibilityWindow struct{ Visible, End int64 }

// View is a snapshot of a Database.
type View interface {
	// Visibility returns what the snapshot sees.
	Visibility() VisibilityWindow
	// Read visits about a share of a table's rows, from 0 to 1.
	Read(ctx context.Context, table *Layout, share float64, visit func(change.Row) error) error
	Close()
}

// TableList has the source's tables that the table patterns take.
type TableList struct {
	Tables []Layout
	// Uncaptured has those that cannot be captured.
	Uncaptured []change.Uncaptured
	// AllNames has the names of all the source's tables, whether the patterns take them or not.
	AllNames []change.Name
}

// Begin returns the position at which a new archive starts. It refuses rules that do not fit today's tables.
func (source *Source) Begin(
	ctx context.Context,
	lsn int64,
	at time.Time,
	position json.RawMessage,
) (streamer.Position, error) {
	start := streamer.Position{LSN: lsn, Time: at, Checkpoint: savedPosition{Follower: position}.encode()}
	s := source.newSession()
	if err := s.book.Unlock(ctx); err != nil {
		return start, err
	}
	if err := s.reviewSelection(ctx); err != nil {
		return start, err
	}
	if err := s.review(ctx); err != nil || source.Database == nil {
		return start, err
	}
	catalog, err := source.Database.ListTables(ctx)
	if err != nil {
		return start, err
	}
	s.book.WarnOfSecrets(s.factsOf(catalog), source.Logger)
	return start, nil
}

// Examine returns what the doctor command says of the source's tables and their rules.
func (source *Source) Examine(ctx context.Context) []problem.Finding {
	failed := func(err error) []problem.Finding {
		return []problem.Finding{problem.Found("tables", err, "check the user's privileges")}
	}
	s := source.newSession()
	catalog, err := source.Database.ListTables(ctx)
	if err != nil {
		return failed(err)
	}
	facts := s.factsOf(catalog)
	if err := s.book.Review(facts, s.Logger); err != nil {
		return failed(err)
	}

	findings := []problem.Finding{
		{Check: "tables", Severity: problem.Fine, Detail: fmt.Sprintf("%d can be captured", len(facts))},
	}
	for _, table := range catalog.Uncaptured {
		findings = append(findings, problem.Finding{
			Check:    "tables",
			Severity: problem.Failure,
			Detail:   table.String(),
			Fix:      "leave it out with --exclude",
		})
	}
	return append(findings, s.book.Unclassified(facts)...)
}

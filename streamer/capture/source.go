// Package capture is the part of a source that does not depend on its protocol: the order of things in the log,
// tables that go by their names, rules, copies and requests. PostgreSQL, whose tables have ids, has its own.
package capture

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
)

// Source is what a protocol gives a session.
type Source struct {
	streamer.SourceOptions
	Filter  tablefilter.Filter
	Dialect change.Dialect
	// Database is nil for a source that cannot be asked for its tables.
	Database Database
	// Resume returns the reader of the changes behind a place.
	Resume func(ctx context.Context, s *Session, place json.RawMessage) (Follower, error)
}

// Follower reads a source's log.
type Follower interface {
	// Follow pushes steps to the session. It returns nil only if it has caught up, and was to run once.
	Follow(ctx context.Context) error
	// Place is where the steps have got to. It is called between them.
	Place() json.RawMessage
}

// Database can be asked for its tables and rows.
type Database interface {
	Catalog(ctx context.Context) (Catalog, error)
	Horizon(ctx context.Context) (Horizon, error)
	// Split returns the key that is so many rows behind another, or behind none. It returns nil if there is no such key to go by.
	Split(ctx context.Context, table *Layout, after request.Key, rows int64) (request.Key, error)
	// Read visits the rows between two splits, as they are at any moment from the call on.
	Read(ctx context.Context, table *Layout, from, to request.Key, visit func(change.Row) error) error
	// Freeze takes a snapshot. If still is set, no write to that table is under way at that moment.
	Freeze(ctx context.Context, still *Layout) (View, error)
	// Quiet reports whether the log has nothing about the captured tables from a place up to an LSN.
	Quiet(ctx context.Context, place json.RawMessage, before int64) (bool, error)
}

// Horizon brackets what a read sees: every transaction before the LSN Visible, and none from End on.
type Horizon struct{ Visible, End int64 }

// View is a snapshot.
type View interface {
	Horizon() Horizon
	// Read visits about a share of a table's rows, from 0 to 1.
	Read(ctx context.Context, table *Layout, share float64, visit func(change.Row) error) error
	Close()
}

// Catalog has the tables that are wanted.
type Catalog struct {
	Tables []Layout
	// Uncaptured names those that cannot be had, each with the reason.
	Uncaptured []string
}

// Layout is a table as the source has it, before any rule.
type Layout struct {
	change.Name
	// Alias is another name that rules apply by.
	Alias change.Name `json:"alias,omitzero"`
	// Columns have no ids.
	Columns []change.Column `json:"columns"`
	Key     []string        `json:"key,omitempty"`
	// Version differs between two tables that have had one name, if the source can tell.
	Version string `json:"version,omitempty"`
	// FullBefore, Upsert and Cells are as in change.Table.
	FullBefore bool `json:"full_before,omitempty"`
	Upsert     bool `json:"upsert,omitempty"`
	Cells      bool `json:"cells,omitempty"`
	// FilterFix, if set, means that deletes may carry only the key, and says what a row filter needs.
	FilterFix string `json:"filter_fix,omitempty"`
	// Accumulates means that the table keeps the columns of its earlier layouts.
	Accumulates bool      `json:"accumulates,omitempty"`
	Cascades    []Cascade `json:"cascades,omitempty"`
	// Unsure has the columns that the catalog no longer knows.
	Unsure []string `json:"unsure,omitempty"`
	Bytes  int64    `json:"-"`
}

// Cascade is a foreign key through which another table's changes alter rows, and leave nothing in the log.
type Cascade struct {
	Parent   change.Name `json:"parent"`
	OnDelete bool        `json:"on_delete,omitempty"`
	// OnUpdate has the parent's columns.
	OnUpdate []string `json:"on_update,omitempty"`
}

// Position returns where a column stands, or -1.
func (l *Layout) Position(name string) int {
	return slices.IndexFunc(l.Columns, func(c change.Column) bool { return c.Name == name })
}

// StopAtGap is the error of a streamer that may not record one.
func StopAtGap(reason string) error {
	return problem.Newf(
		"find out why; then run once with --on-gap copy, which records the gap and copies every table again",
		"changes may have been lost, because %s",
		reason,
	)
}

// CheckSize refuses a change with a value over the limit.
func CheckSize(limit int64, c *change.Change) error {
	for _, row := range [...]change.Row{c.Before, c.After} {
		for i, value := range row {
			if int64(len(value.Text)) > limit {
				return TooLarge(limit, c.Table.Name, c.Table.Columns[i].Name, len(value.Text))
			}
		}
	}
	return nil
}

// TooLarge is the error for a value over the limit.
func TooLarge(limit int64, table change.Name, column string, size int) error {
	return problem.Newf(
		"raise --max-value-size, with memory for six times the value, or leave the table out with --exclude",
		"column %s of %s has a value of %s, over the limit of %s",
		column,
		table,
		humanize.IBytes(uint64(size)),
		humanize.IBytes(uint64(limit)),
	)
}

// Begin returns the position at which a new archive starts. It refuses rules that do not fit today's tables.
func (source *Source) Begin(
	ctx context.Context,
	lsn int64,
	at time.Time,
	place json.RawMessage,
) (streamer.Position, error) {
	s := source.newSession()
	err := s.book.Unlock(ctx)
	if err == nil {
		err = s.review(ctx)
	}
	stored, _ := json.Marshal(checkpoint{Place: place}) // a checkpoint holds nothing that JSON cannot
	return streamer.Position{LSN: lsn, Time: at, Checkpoint: stored}, err
}

// Examine returns what doctor says of any source's tables.
func (source *Source) Examine(ctx context.Context) []problem.Finding {
	s := source.newSession()
	catalog, err := source.Database.Catalog(ctx)
	facts := s.factsOf(catalog)
	if err == nil {
		err = s.book.Review(facts, s.Logger)
	}
	if err != nil {
		return []problem.Finding{problem.Found("tables", err, "check the user's privileges")}
	}
	findings := []problem.Finding{
		{Check: "tables", Severity: problem.Fine, Detail: fmt.Sprintf("%d can be captured", len(facts))},
	}
	for _, reason := range catalog.Uncaptured {
		findings = append(
			findings,
			problem.Finding{
				Check:    "tables",
				Severity: problem.Failure,
				Detail:   reason,
				Fix:      "leave it out with --exclude",
			},
		)
	}
	return append(findings, s.book.Unclassified(facts)...)
}

// Package undo writes the SQL script that reverses one archived transaction. It runs nothing.
// The undo command calls Write, and prints its Result.
//
// Write finds the transaction (find.go), and follows each row that it changed to the end of the archive (rows.go).
// It turns each change into the opposite statement (reverse.go), and prints those last first (script.go).
// Each statement finds its row only if that is as the transaction left it. A statement that is known to conflict with
// a later change is printed as a comment.
package undo

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/waltrail/waltrail/cli/rowsql"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

// Options name the transaction, and say how to reverse it.
type Options struct {
	// ID is the transaction's id.
	ID int64
	// LSN is that of its commit. It may be 0, unless a restored or new server has used the ID again.
	LSN int64
	// Force leaves out the changes that cannot be reversed, where Write would otherwise fail.
	Force bool
	// Keys decrypt the values of encrypted columns.
	Keys *mask.Keyring
}

// Result is the script, and a list of what it does not reverse.
type Result struct {
	ID   int64     `json:"tx_id"`
	LSN  int64     `json:"lsn"`
	Time time.Time `json:"time"`
	// Reversed counts the statements that are not commented out.
	Reversed int `json:"reversed"`
	// EditedSince has the rows that have changed again since the transaction.
	EditedSince []Row `json:"edited_since"`
	// Irreversible has the rows for which no statement can be written, such as those whose old values are unknown.
	Irreversible []Row `json:"irreversible"`
	// Notes say what else the transaction may have done that the script does not reverse.
	Notes []string `json:"notes"`
	SQL   string   `json:"sql"`
}

// Row names a row that the transaction changed, and says why it needs attention.
type Row struct {
	Table change.Name `json:"table"`
	// Key is written as an SQL condition.
	Key    string `json:"key"`
	Reason string `json:"reason"`
	// Skipped means that the script leaves the row as it is.
	Skipped bool `json:"skipped"`
}

// undoer is the state of one call of Write.
type undoer struct {
	Options
	view *history.View
	// encoding is the source's, if the archive may have stand-ins for its bytes.
	encoding string
	// currentParts has the tables and partitions as they are at the archive's end, by id.
	currentParts map[int64]*state.Part
	// rewrittenAt has, by table or partition, the seq of the last schema change that may have rewritten its rows.
	rewrittenAt map[int64]int64

	// firstSeq and lastSeq are those of the transaction's first and last row change.
	firstSeq int64
	lastSeq  int64

	statements []statement
	// writtenColumns has the columns that the script writes, whose foreign keys it checks at its end.
	writtenColumns map[tableColumn]bool
	// placeOfBytes names the first column for which the script has bytes with no UTF-8 form, if there is one.
	placeOfBytes string
	result       Result
}

// statement reverses the change with the given seq. One that is skipped is printed as a comment.
type statement struct {
	seq     int64
	sql     string
	skipped bool
}

type tableColumn struct {
	table  change.Name
	column string
}

// Write returns the script that reverses a transaction.
func Write(ctx context.Context, view *history.View, options Options) (Result, error) {
	if kind := view.Source.Kind; kind != string(change.Postgres) {
		return Result{}, problem.Newf(
			"`waltrail history` shows the old values, and `waltrail restore --at` the old rows",
			"undo writes PostgreSQL's SQL, and the archive is of %s", kind,
		)
	}

	u := newUndoer(view, options)
	tables, err := u.findTransaction(ctx)
	if err != nil {
		return Result{}, err
	}
	for _, table := range tables {
		if err := u.reverseTable(ctx, table); err != nil {
			return Result{}, err
		}
	}
	if rows := u.result.Irreversible; len(rows) > 0 && !options.Force {
		return Result{}, problem.Newf(
			"add --force for SQL that reverses the rest, or get the old rows with `waltrail restore --at`",
			"%d changes cannot be reversed, the first in %s: %s", len(rows), rows[0].Table, rows[0].Reason,
		)
	}

	if err := u.checkLosses(); err != nil {
		return Result{}, err
	}
	u.noteSchemaChanges()
	u.noteIncompleteTables()
	lastFirst := func(a, b statement) int { return cmp.Compare(b.seq, a.seq) }
	slices.SortStableFunc(u.statements, lastFirst)
	u.result.SQL = u.script()
	return u.result, nil
}

func newUndoer(view *history.View, options Options) *undoer {
	u := &undoer{
		Options:        options,
		view:           view,
		encoding:       view.Source.Encoding,
		currentParts:   map[int64]*state.Part{},
		rewrittenAt:    map[int64]int64{},
		writtenColumns: map[tableColumn]bool{},
		// The lists are empty and not nil, so that JSON has [] for them.
		result: Result{ID: options.ID, EditedSince: []Row{}, Irreversible: []Row{}, Notes: []string{}},
	}
	for _, table := range state.Plan(view.Catalog, state.Cut{Seq: view.Head.CompleteSeq}) {
		for _, part := range table.Parts {
			u.currentParts[part.ID] = part
		}
	}
	for _, event := range view.Markers {
		if event.Is(change.Schema) && (event.Stale != "" || event.Empty) {
			table := view.TableSchemas.TableSchema(event.SchemaID)
			u.rewrittenAt[table.ID] = event.Seq
		}
	}
	return u
}

// note adds a line to the result's notes, unless they have it already.
func (u *undoer) note(format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	if !slices.Contains(u.result.Notes, note) {
		u.result.Notes = append(u.result.Notes, note)
	}
}

// noteSchemaChanges names the schema changes that the transaction made. The catalog keeps no transaction id for them,
// so they are recognised by the commit's LSN and time.
func (u *undoer) noteSchemaChanges() {
	for _, event := range u.view.Markers {
		sameCommit := event.LSN == u.LSN && event.Time.Equal(u.result.Time)
		changedSchema := event.Is(change.Schema) && !event.Requested && event.What != ""
		if sameCommit && changedSchema {
			table := u.view.TableSchemas.TableSchema(event.SchemaID)
			u.note("Its schema change is not reversed: %s of %s.", rowsql.Text(event.What), rowsql.Name(table.Name))
		}
	}
}

// noteIncompleteTables names the tables in which the transaction may have made changes that the archive lacks.
func (u *undoer) noteIncompleteTables() {
	atCommit := state.Cut{Moment: moment.Moment{Time: u.result.Time}, Seq: u.lastSeq}
	for _, table := range state.Plan(u.view.Catalog, atCommit) {
		name := rowsql.Name(table.Name)
		switch {
		case table.InsertOnly():
			u.note("%s is insert-only: any updates and deletes there are not archived, and not reversed.", name)
		case len(table.Filter) > 0:
			u.note("%s has a row filter: any changes to its other rows are not archived, and not reversed.", name)
		case u.view.LeftOutAt[table.ID] != 0:
			u.note("Some changes of %s were erased or have expired: any of this transaction are not reversed.", name)
		}
	}
}

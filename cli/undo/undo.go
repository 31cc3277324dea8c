// Package undo writes the SQL script that reverses archived transactions. It runs nothing.
// The undo command calls Write, and prints its Result.
//
// Write finds the transactions (find.go), and follows each row that they changed to the end of the archive (rows.go).
// It turns each change into the opposite statement (reverse.go), and prints those last first (script.go).
// Each statement finds its row only if that is as the transaction left it. If anything cannot be reversed, there is no
// script unless it is forced (refuse.go). A statement that conflicts with a later change is then printed as a comment.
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
	"github.com/waltrail/waltrail/tables/succession"
)

// Transaction names a commit.
type Transaction struct {
	ID int64 `json:"tx_id"`
	// LSN is that of its commit. In Options it may be 0, unless a restored or new server has used the ID again.
	LSN int64 `json:"lsn"`
}

// Options name the transactions, and say how to reverse them.
type Options struct {
	// Transactions are reversed together, whatever their order here.
	Transactions []Transaction
	// Force leaves out the conflicts and whatever cannot be reversed, where Write would otherwise fail.
	Force bool
	// Keys decrypt the values of encrypted columns.
	Keys *mask.Keyring
}

// Result is the script, and a list of what it does not reverse.
type Result struct {
	// Transaction and Time are those of the newest of Transactions, which are in commit order.
	Transaction
	Time         time.Time     `json:"time"`
	Transactions []Transaction `json:"transactions"`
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

	// keyless means that Key has all of the row's values.
	keyless bool
}

// undoer is the state of one call of Write.
type undoer struct {
	Options
	view  *history.View
	lines *succession.Lines
	// encoding is the source's, if the archive may have stand-ins for its bytes.
	encoding string
	// currentParts has the tables and partitions as they are at the archive's end, by id.
	currentParts map[int64]*state.Part
	// rewrittenAt has, by table or partition, the seq of the last schema change that may have rewritten its rows.
	rewrittenAt map[int64]int64

	// wanted has the LSNs of Options.Transactions, by id.
	wanted map[int64][]int64
	// commits are the transactions as the archive has them, oldest first.
	commits []*commit
	// omissions are the notes that say that a part of a transaction is not reversed, or may not be.
	omissions []string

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

// Write returns the script that reverses the transactions.
func Write(ctx context.Context, view *history.View, options Options) (Result, error) {
	if kind := view.Source.Kind; kind != string(change.Postgres) {
		return Result{}, problem.Newf(
			"`waltrail history` shows the old values, and `waltrail restore --at` the old rows",
			"undo writes PostgreSQL's SQL, and the archive is of %s", kind,
		)
	}

	u := newUndoer(view, options)
	tables, err := u.findTransactions(ctx)
	if err != nil {
		return Result{}, err
	}
	for _, table := range tables {
		if err := u.reverseTable(ctx, table); err != nil {
			return Result{}, err
		}
	}
	for _, c := range u.commits {
		u.noteLosses(c)
		u.noteSchemaChanges(c)
		u.noteIncompleteTables(c)
	}
	if err := u.refusePart(); err != nil {
		return Result{}, err
	}

	lastFirst := func(a, b statement) int { return cmp.Compare(b.seq, a.seq) }
	slices.SortStableFunc(u.statements, lastFirst)
	u.result.SQL = u.script()
	return u.result, nil
}

func newUndoer(view *history.View, options Options) *undoer {
	u := &undoer{
		Options:        options,
		view:           view,
		lines:          succession.Read(view.Catalog),
		encoding:       view.Source.Encoding,
		currentParts:   map[int64]*state.Part{},
		wanted:         map[int64][]int64{},
		rewrittenAt:    map[int64]int64{},
		writtenColumns: map[tableColumn]bool{},
		// The lists are empty and not nil, so that JSON has [] for them.
		result: Result{EditedSince: []Row{}, Irreversible: []Row{}, Notes: []string{}},
	}
	for _, tx := range options.Transactions {
		u.wanted[tx.ID] = append(u.wanted[tx.ID], tx.LSN)
	}
	for _, table := range state.Plan(view.Catalog, state.Cut{Seq: view.Head.CompleteSeq}) {
		for _, part := range table.Parts {
			u.currentParts[part.ID] = part
		}
		if table.Partitioned && len(table.Parts) > 0 {
			u.currentParts[table.ID] = throughRoot(table)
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
func (u *undoer) noteSchemaChanges(c *commit) {
	for _, event := range u.view.Markers {
		sameCommit := event.LSN == c.LSN && event.Time.Equal(c.time)
		changedSchema := event.Is(change.Schema) && !event.Requested && event.What != ""
		if sameCommit && changedSchema {
			table := u.view.TableSchemas.TableSchema(event.SchemaID)
			u.omit("A schema change is not reversed: %s of %s.", rowsql.Text(event.What), rowsql.Name(table.Name))
		}
	}
}

// noteIncompleteTables names the tables in which the transaction may have made changes that the archive lacks.
func (u *undoer) noteIncompleteTables(c *commit) {
	atCommit := state.Cut{Moment: moment.Moment{Time: c.time}, Seq: c.lastSeq}
	for _, table := range state.Plan(u.view.Catalog, atCommit) {
		name := rowsql.Name(table.Name)
		switch {
		case slices.ContainsFunc(table.Parts, func(part *state.Part) bool { return part.MissedWrites }):
			u.omit("%s had updates or deletes while only its inserts were archived: they are not reversed.", name)
		case table.InsertOnly():
			u.note("%s is insert-only: any updates and deletes there are not archived, and not reversed.", name)
		case len(table.Filter) > 0:
			u.note("%s has a row filter: any changes to its other rows are not archived, and not reversed.", name)
		case u.view.LeftOutAt[table.ID] != 0:
			u.note("Some changes of %s were erased or have expired: any of this transaction are not reversed.", name)
		}
	}
}

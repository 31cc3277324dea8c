// Package undo writes the SQL that reverses one archived transaction. It runs nothing.
package undo

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/cli/rowsql"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowhistory"
	"github.com/waltrail/waltrail/tables/state"
)

// Options name the transaction.
type Options struct {
	// LSN may be 0, unless a restored or new server has used the ID again.
	ID, LSN int64
	// Force leaves out the changes that cannot be reversed.
	Force bool
	Keys  *mask.Keyring
}

// Result is the script, and what it does not do.
type Result struct {
	ID   int64     `json:"tx_id"`
	LSN  int64     `json:"lsn"`
	Time time.Time `json:"time"`
	// Reversed counts the statements that are in force.
	Reversed int `json:"reversed"`
	// EditedSince has the rows that later transactions have changed, and Irreversible those whose old values the archive lacks.
	EditedSince  []Row    `json:"edited_since"`
	Irreversible []Row    `json:"irreversible"`
	Notes        []string `json:"notes"`
	SQL          string   `json:"sql"`
}

// Row names a row of the transaction.
type Row struct {
	Table change.Name `json:"table"`
	// Key is written as an SQL condition.
	Key    string `json:"key"`
	Reason string `json:"reason"`
	// Skipped means that the script leaves the row as it is.
	Skipped bool `json:"skipped"`
}

type undoer struct {
	Options
	view *history.View
	// parts are the tables and partitions as they are now.
	parts map[int64]*state.Part
	// staleSeqs has, by part, the last schema change that may have rewritten its rows.
	staleSeqs  map[int64]int64
	result     Result
	firstSeq   int64
	lastSeq    int64
	statements []statement
	// touched has the columns that the statements write, for the check of foreign keys.
	touched map[touch]bool
}

// Write returns the script.
func Write(ctx context.Context, view *history.View, options Options) (Result, error) {
	if kind := view.Source.Kind; kind != string(change.Postgres) {
		return Result{}, problem.Newf(
			"`waltrail history` shows the old values, and `waltrail restore --at` the old rows",
			"undo writes PostgreSQL's SQL, and the archive is of %s",
			kind,
		)
	}
	u := &undoer{
		Options:   options,
		view:      view,
		parts:     map[int64]*state.Part{},
		touched:   map[touch]bool{},
		staleSeqs: map[int64]int64{},
	}
	u.result = Result{ID: options.ID, EditedSince: []Row{}, Irreversible: []Row{}, Notes: []string{}}
	for _, table := range state.Plan(view.Catalog, state.Cut{Seq: view.Head.CompleteSeq}) {
		for _, part := range table.Parts {
			u.parts[part.ID] = part
		}
	}
	for _, e := range view.Events {
		if e.Is(change.Schema) && (e.Stale != "" || e.Empty) {
			u.staleSeqs[view.Descriptions.Describe(e.SchemaID).ID] = e.Seq
		}
	}
	tables, err := u.find(ctx)
	for i := 0; err == nil && i < len(tables); i++ {
		err = u.reverseTable(ctx, tables[i])
	}
	if err != nil {
		return Result{}, err
	}
	if lost := u.result.Irreversible; len(lost) > 0 && !options.Force {
		return Result{}, problem.Newf(
			"add --force for SQL that reverses the rest, or get the old rows with `waltrail restore --at`",
			"%d changes cannot be reversed, the first in %s: %s",
			len(lost),
			lost[0].Table,
			lost[0].Reason,
		)
	}
	u.noteLimits()
	slices.SortStableFunc(u.statements, func(a, b statement) int { return cmp.Compare(b.seq, a.seq) })
	u.result.SQL = u.script()
	return u.result, nil
}

func (u *undoer) sieve(headers bool) history.Sieve {
	return history.Sieve{
		Headers: headers,
		File:    func(f manifests.File) bool { return f.MinTxID <= u.ID && u.ID <= f.MaxTxID },
		Group: func(_ manifests.File, l *parquet.Lookup, group int) (bool, error) {
			return l.HasTransaction(group, u.ID), nil
		},
	}
}

func (u *undoer) isOurs(c *change.Change) bool {
	return c.TxID == u.ID && (u.LSN == 0 || c.LSN == u.LSN)
}

// find returns the tables that the transaction changed.
func (u *undoer) find(ctx context.Context) (tables []int64, err error) {
	commits := map[int64]time.Time{}
	for _, table := range slices.Sorted(maps.Keys(u.view.Tables)) {
		err := u.view.Lookup(ctx, table, u.sieve(true), func(c *change.Change) error {
			if !u.isOurs(c) {
				return nil
			}
			commits[c.LSN] = time.UnixMicro(c.CommitTime).UTC()
			if !slices.Contains(tables, table) {
				tables = append(tables, table)
			}
			u.firstSeq = min(cmp.Or(u.firstSeq, c.Seq), c.Seq)
			u.lastSeq = max(u.lastSeq, c.Seq)
			if c.Op == change.Truncate {
				u.result.Irreversible = append(
					u.result.Irreversible,
					Row{c.Table.Name, "true", "the table was truncated", true},
				)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	var choices []string
	for _, lsn := range slices.Sorted(maps.Keys(commits)) {
		u.LSN = lsn
		u.result.LSN = lsn
		u.result.Time = commits[lsn]
		choices = append(
			choices,
			fmt.Sprintf("--tx %d@%s (%s)", u.ID, moment.FormatLSN(lsn), commits[lsn].Format(time.RFC3339)),
		)
	}
	switch {
	case len(commits) == 0:
		return nil, problem.Newf(
			"`waltrail transactions` lists them; a new one takes a few seconds to be archived",
			"the archive has no row changes of transaction %d",
			u.ID,
		)
	case len(commits) > 1:
		return nil, problem.Newf(
			"choose "+strings.Join(choices, " or "),
			"transaction %d is ambiguous: a restored or new server has used its id again",
			u.ID,
		)
	case u.lastSeq > u.view.Head.CompleteSeq:
		return nil, problem.Newf(
			"try again once the streamer has caught up",
			"transaction %d is only partly archived",
			u.ID,
		)
	}
	return tables, nil
}

// row is what the transaction did to one row, and what came after.
type row struct {
	ours []rowhistory.Step
	// last is its latest step after the transaction. Redone has the ids of the columns that those steps changed.
	last   *rowhistory.Step
	redone map[int32]bool
	live   bool

	reversals []reversal
	named     Row
	lost      bool
	// origin is the row itself, or the one in another partition that it may have come from.
	origin *row
}

func (u *undoer) reverseTable(ctx context.Context, table int64) error {
	lives, err := rowhistory.Trace(ctx, u.view, rowhistory.Query{
		Tables: rowhistory.Family(u.view, table), First: new(u.sieve(false)), Onward: true,
		Wants: func(c *change.Change, _ change.Row) bool { return u.isOurs(c) && c.Table.Shown().ID == table },
	})
	if err != nil {
		return err
	}
	rows := map[*rowhistory.Life]*row{}
	inOrder := []*row{}
	lives.Each(func(life *rowhistory.Life, s rowhistory.Step) {
		ours := u.isOurs(s.Change) && s.Table.Shown().ID == table
		if !ours && (s.Seq < u.firstSeq || u.isOurs(s.Change)) {
			return
		}
		if rows[life] == nil {
			rows[life] = &row{live: life.Live}
			inOrder = append(inOrder, rows[life])
		}
		if r := rows[life]; ours {
			r.ours = append(r.ours, s)
			r.last = nil
			r.redone = nil
		} else {
			r.noteLater(s)
		}
	})
	// taken has the keys that rows have been given since.
	taken := map[placedKey]*row{}
	for _, r := range inOrder {
		if r.live && r.last != nil && r.last.Table.Apply == change.Keyed {
			taken[keyOf(r.last.Table, r.last.New)] = r
		}
	}
	inOrder = slices.DeleteFunc(
		inOrder,
		func(r *row) bool { return len(r.ours) == 0 || r.ours[len(r.ours)-1].Op == change.Truncate },
	)
	// The halves of a move between partitions stand or fall together.
	ending := map[int64]*row{}
	moves := map[*row][]*row{}
	for _, r := range inOrder {
		if err := u.judge(ctx, r, taken); err != nil {
			return err
		}
		r.origin, ending[r.ours[len(r.ours)-1].Seq] = r, r
		if earlier := ending[r.ours[0].Seq-1]; earlier != nil &&
			rowhistory.MayBeMove(earlier.ours[len(earlier.ours)-1].Change, r.ours[0].Change) {
			r.origin = earlier.origin
		}
		moves[r.origin] = append(moves[r.origin], r)
	}
	for _, r := range inOrder {
		if !r.named.Skipped &&
			slices.ContainsFunc(moves[r.origin], func(other *row) bool { return other.named.Skipped }) {
			r.named.Reason = "it may have moved to or from another partition's row that is left as it is"
			r.named.Skipped = true
		}
		u.emit(r)
	}
	return nil
}

func (r *row) noteLater(s rowhistory.Step) {
	changed := false
	for i, column := range s.Table.Columns {
		if s.Changed(i) && !column.Unsent {
			changed = true
			if r.redone == nil {
				r.redone = map[int32]bool{}
			}
			r.redone[column.ID] = true
		}
	}
	if changed {
		r.last = &s
	}
}

type placedKey struct {
	part int64
	key  state.Key
}

func keyOf(table *change.Table, values change.Row) placedKey {
	key, _ := state.NewKeyer(table).Key(values)
	return placedKey{table.ID, key}
}

func (u *undoer) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(u.result.Notes, note) {
		u.result.Notes = append(u.result.Notes, note)
	}
}

// noteLimits names what the transaction may have done that the archive does not have.
func (u *undoer) noteLimits() {
	for _, e := range u.view.Events {
		if e.Is(change.Schema) && e.LSN == u.LSN && e.Time.Equal(u.result.Time) && !e.Requested && e.What != "" {
			u.note(
				"Its schema change is not reversed: %s of %s.",
				rowsql.Text(e.What),
				rowsql.Name(u.view.Descriptions.Describe(e.SchemaID).Name),
			)
		}
	}
	for _, table := range state.Plan(u.view.Catalog, state.Cut{Moment: moment.Moment{Time: u.result.Time}, Seq: u.lastSeq}) {
		switch name := rowsql.Name(table.Name); {
		case table.InsertOnly():
			u.note("%s is insert-only: any updates and deletes there are not archived, and not reversed.", name)
		case len(table.Filter) > 0:
			u.note("%s has a row filter: any changes to its other rows are not archived, and not reversed.", name)
		case u.view.ThinnedAt[table.ID] != 0:
			u.note("Some changes of %s were erased or have expired: any of this transaction are not reversed.", name)
		}
	}
}

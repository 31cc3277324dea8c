package undo

import (
	"context"
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/rowhistory"
	"github.com/waltrail/waltrail/tables/state"
)

// This file decides, row by row, what is reversed. Either all of the transaction's changes to a row are reversed, or
// none. That depends on the rest of the row's history: a later change to other columns is no obstacle, but the script
// must never overwrite what someone has written since.

// trackedRow is what the transaction did to one row, and what happened to the row afterwards.
type trackedRow struct {
	// entries are the transaction's own changes to the row, in order.
	entries []rowhistory.Entry
	// latest is the row's last change by anyone else since the oldest of the transactions, or nil if there is none.
	latest *rowhistory.Entry
	// changedAt has the seq of the last such change to each column, by the column's id.
	changedAt map[int32]int64
	// live means that the source had the row at the archive's end.
	live bool

	// The fields below are set by judge. There is one reversal for each entry.
	reversals []reversal
	verdict   Row
	// irreversible means that a reversal has no statement.
	irreversible bool
}

func (r *trackedRow) firstEntry() rowhistory.Entry { return r.entries[0] }

func (r *trackedRow) lastEntry() rowhistory.Entry { return r.entries[len(r.entries)-1] }

// changedAfter reports whether anyone else has changed the row after one of its entries.
func (r *trackedRow) changedAfter(entry rowhistory.Entry) bool {
	return r.latest != nil && r.latest.Seq > entry.Seq
}

// deletedByOwn reports whether the last of the row's entries deleted it.
func (r *trackedRow) deletedByOwn() bool {
	return len(r.entries) > 0 && r.lastEntry().Op == change.Delete
}

// addLater records a change from outside the transaction, unless it left every value as it was.
// Plain is the entry decrypted, since a value gets another ciphertext when its table is rebuilt.
func (r *trackedRow) addLater(entry, plain rowhistory.Entry) {
	for position, column := range entry.Table.Columns {
		if !plain.Changed(position) || column.Unsent || change.IsWorkColumn(column.Name) {
			continue
		}
		if r.changedAt == nil {
			r.changedAt = map[int32]int64{}
		}
		r.changedAt[column.ID] = entry.Seq
		r.latest = &entry
	}
}

// skip leaves the row as it is, for the given reason.
func (r *trackedRow) skip(reason string) {
	r.verdict.Reason = reason
	r.verdict.Skipped = true
}

// partKey is a row's key within one table or partition.
type partKey struct {
	part int64
	key  state.Key
}

func keyOf(table *change.Table, values change.Row) partKey {
	key, _ := state.NewKeyer(table).Key(values)
	return partKey{part: table.ID, key: key}
}

// reverseTable adds the statements for one table, and its partitions, to the script.
func (u *undoer) reverseTable(ctx context.Context, table int64) error {
	rows, err := u.trackRows(ctx, table)
	if err != nil {
		return err
	}
	writtenSince := rowsWrittenSince(rows)

	// What remains are the transaction's own rows. Truncates have been listed already, once for the whole table.
	rows = slices.DeleteFunc(rows, func(r *trackedRow) bool {
		return len(r.entries) == 0 || r.lastEntry().Op == change.Truncate
	})
	for _, r := range rows {
		if err := u.judge(ctx, r, writtenSince); err != nil {
			return err
		}
	}
	skipPartialMoves(rows)

	for _, r := range rows {
		u.emit(r)
	}
	return nil
}

// trackRows returns the rows that the transaction changed in a table, and the other rows that have had their keys
// since. They are in the order of their first change.
func (u *undoer) trackRows(ctx context.Context, table int64) ([]*trackedRow, error) {
	isOwn := func(c *change.Change) bool {
		return u.inTransaction(c) && u.heirOf(c) == table
	}
	histories, err := rowhistory.Trace(ctx, u.view, rowhistory.Query{
		Tables:      rowhistory.RelatedTables(u.view, table),
		FirstFilter: new(u.transactionFilter(false)),
		SkipEarlier: true,
		Wants:       func(c *change.Change, _ change.Row) bool { return isOwn(c) },
	})
	if err != nil {
		return nil, err
	}

	var rows []*trackedRow
	tracked := map[*rowhistory.Row]*trackedRow{}
	redirector := u.newRedirector(table)
	histories.EachOnLine(func(row *rowhistory.Row, entry rowhistory.Entry) {
		own := isOwn(entry.Change)
		later := entry.Seq >= u.commits[0].firstSeq && !u.inTransaction(entry.Change)
		if !own && !later {
			return
		}
		entry = redirector.redirect(entry)

		r := tracked[row]
		if r == nil {
			r = &trackedRow{live: row.LiveOnLine}
			tracked[row] = r
			rows = append(rows, r)
		}
		if own {
			r.entries = append(r.entries, entry)
			return
		}
		plain, err := u.decrypt(ctx, entry)
		if err != nil {
			// Without the key, another ciphertext counts as a change.
			plain = entry
		}
		r.addLater(entry, plain)
	})
	return rows, nil
}

// rowsWrittenSince returns the rows that others have written since, and that are live or will be put back.
// They are listed by the key that those others left.
func rowsWrittenSince(rows []*trackedRow) map[partKey]*trackedRow {
	byKey := map[partKey]*trackedRow{}
	for _, r := range rows {
		remains := r.live || r.deletedByOwn()
		if remains && r.latest != nil && r.latest.Table.Apply == change.Keyed {
			byKey[keyOf(r.latest.Table, r.latest.New)] = r
		}
	}
	return byKey
}

// judge works out a row's reversals, and whether the script applies them.
func (u *undoer) judge(ctx context.Context, r *trackedRow, writtenSince map[partKey]*trackedRow) error {
	var firstObstacle string
	for _, entry := range r.entries {
		reversed, err := u.reverse(ctx, entry)
		if err != nil {
			return err
		}
		r.reversals = append(r.reversals, reversed)
		if firstObstacle == "" {
			firstObstacle = reversed.obstacle
		}
	}
	r.verdict = r.reversals[len(r.reversals)-1].identify()

	last := r.lastEntry()
	switch {
	case firstObstacle != "":
		r.irreversible = true
		r.skip(firstObstacle)
	case last.Op == change.Delete && u.mayBeConverted(last, r.reversals[0].table):
		// An INSERT has no WHERE clause that would notice that the table's values have been converted.
		r.skip("its table has been rewritten or copied since, perhaps with converted values")
	default:
		r.verdict.Reason, r.verdict.Skipped = r.conflict(writtenSince)
	}
	return nil
}

// conflict says what has happened to the row since the transaction, and whether reversing would overwrite that.
// The reason is empty if nothing has happened.
func (r *trackedRow) conflict(writtenSince map[partKey]*trackedRow) (reason string, overwrites bool) {
	if first := r.firstEntry(); len(first.Old) > 0 && first.Table.Apply == change.Keyed {
		other := writtenSince[keyOf(first.Table, first.Old)]
		if other != nil && other != r {
			return "its key now has a row that was written " + author(other.latest), true
		}
	}

	gone := !r.live && !r.deletedByOwn()
	switch {
	case gone && r.changedAfter(r.lastEntry()):
		return "deleted " + author(r.latest), true
	case gone:
		// No change deleted it, but a later copy did not find it.
		return "deleted outside the stream", true
	case !r.changedAfter(r.firstEntry()):
		return "", false
	}
	for i, entry := range r.entries {
		if r.changedAfter(entry) && r.wouldOverwrite(r.reversals[i], entry.Seq) {
			return "changed again, last " + author(r.latest), true
		}
	}
	return "changed in other columns, last " + author(r.latest), false
}

// wouldOverwrite reports whether the reversal of the change at seq collides with the row's later changes: if it deletes
// the row or puts it back, or if they changed a column that it finds the row by or writes.
func (r *trackedRow) wouldOverwrite(v reversal, seq int64) bool {
	if v.op != change.Update {
		return true
	}
	for _, id := range state.KeyColumns(v.table) {
		if r.changedAt[id] > seq {
			return true
		}
	}
	for _, position := range v.written {
		if r.changedAt[v.table.Columns[position].ID] > seq {
			return true
		}
	}
	return false
}

// author says where a change came from. One that only a copy has shown has no transaction.
func author(entry *rowhistory.Entry) string {
	if entry.TxID == 0 {
		return "outside the stream"
	}
	return fmt.Sprintf("by transaction %d", entry.TxID)
}

// skipPartialMoves keeps a move between partitions from being reversed by half, which would lose or double the row.
// Such a move is archived as the delete of one row and then the insert of another, and a row may move several times.
// If any row of such a chain is skipped, all are.
func skipPartialMoves(rows []*trackedRow) {
	byLastSeq := map[int64]*trackedRow{}
	chainStart := map[*trackedRow]*trackedRow{}
	chainSkipped := map[*trackedRow]bool{}
	for _, r := range rows {
		byLastSeq[r.lastEntry().Seq] = r
		chainStart[r] = r
		previous := byLastSeq[r.firstEntry().Seq-1]
		if previous != nil && rowhistory.MayBeMove(previous.lastEntry().Change, r.firstEntry().Change) {
			chainStart[r] = chainStart[previous]
		}
		if r.verdict.Skipped {
			chainSkipped[chainStart[r]] = true
		}
	}

	for _, r := range rows {
		if !r.verdict.Skipped && chainSkipped[chainStart[r]] {
			r.skip("it may have moved to or from another partition's row that is left as it is")
		}
	}
}

// emit adds a row's statements to the script, and lists the row in the result if it needs attention.
func (u *undoer) emit(r *trackedRow) {
	if r.irreversible {
		u.result.Irreversible = append(u.result.Irreversible, r.verdict)
		return
	}
	if r.verdict.Reason != "" {
		u.result.EditedSince = append(u.result.EditedSince, r.verdict)
	}

	for i, v := range r.reversals {
		sql := v.sql()
		if sql == "" {
			continue
		}
		u.statements = append(u.statements, statement{seq: r.entries[i].Seq, sql: sql, skipped: r.verdict.Skipped})
		if r.verdict.Skipped {
			continue
		}
		u.result.Reversed++
		u.noteBytes(v, sql)
		for _, position := range v.written {
			u.writtenColumns[tableColumn{table: v.table.Name, column: v.table.Columns[position].Name}] = true
		}
	}
}

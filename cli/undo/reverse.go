package undo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/cli/rowsql"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/tables/rowhistory"
	"github.com/waltrail/waltrail/tables/state"
)

type statement struct {
	seq     int64
	sql     string
	skipped bool
}

type touch struct {
	table  change.Name
	column string
}

// reversal is a step in the columns and under the names that its table has now.
type reversal struct {
	rowsql.Table
	op       change.Op
	old, new change.Row
	// written has the positions that its statement sets, or for an insert those that it removes.
	written []int
	// lost says why there can be no statement.
	lost string
}

// judge decides whether all of the transaction's changes to a row are reversed, or none.
func (u *undoer) judge(ctx context.Context, r *row, taken map[placedKey]*row) error {
	var lost string
	for _, step := range r.ours {
		reversal, err := u.prepare(ctx, step)
		if err != nil {
			return err
		}
		r.reversals = append(r.reversals, reversal)
		lost = cmp.Or(lost, reversal.lost)
	}
	r.named = r.reversals[len(r.reversals)-1].row()
	switch final := r.ours[len(r.ours)-1]; {
	case lost != "":
		r.named.Reason = lost
		r.named.Skipped = true
		r.lost = true
	case final.Op == change.Delete && u.staleSeqs[final.Table.ID] > final.Seq:
		// Nothing guards an insert.
		r.named.Reason = "its table has been rewritten or copied since, perhaps with converted values"
		r.named.Skipped = true
	default:
		r.named.Reason, r.named.Skipped = r.conflict(taken)
	}
	return nil
}

func (u *undoer) emit(r *row) {
	named := r.named
	if r.lost {
		u.result.Irreversible = append(u.result.Irreversible, named)
		return
	}
	if named.Reason != "" {
		u.result.EditedSince = append(u.result.EditedSince, named)
	}
	for i, reversal := range r.reversals {
		sql := reversal.sql()
		if sql == "" {
			continue
		}
		u.statements = append(u.statements, statement{r.ours[i].Seq, sql, named.Skipped})
		if named.Skipped {
			continue
		}
		u.result.Reversed++
		for _, position := range reversal.written {
			u.touched[touch{reversal.Name, reversal.Columns[position].Name}] = true
		}
	}
}

// conflict says what has happened to the row since, and whether reversing would overwrite that.
func (r *row) conflict(taken map[placedKey]*row) (reason string, skipped bool) {
	first := r.ours[0]
	final := r.ours[len(r.ours)-1]
	by := func(s *rowhistory.Step) string {
		if s.TxID == 0 {
			return "outside the stream"
		}
		return fmt.Sprintf("by transaction %d", s.TxID)
	}
	if len(first.Old) > 0 && first.Table.Apply == change.Keyed {
		if other := taken[keyOf(first.Table, first.Old)]; other != nil && other != r {
			return "its key now has a row that was written " + by(other.last), true
		}
	}
	switch {
	case r.last == nil && (r.live || final.Op == change.Delete):
		return "", false
	case r.last == nil:
		return "deleted outside the stream", true
	case !r.live:
		return "deleted " + by(r.last), true
	}
	for _, v := range r.reversals {
		needed := state.KeyColumns(v.Table.Table)
		for _, position := range v.written {
			needed = append(needed, v.Columns[position].ID)
		}
		if v.op == change.Insert || slices.ContainsFunc(needed, func(id int32) bool { return r.redone[id] }) {
			return "changed again, last " + by(r.last), true
		}
	}
	return "changed in other columns, last " + by(r.last), false
}

func lossy(m change.Mask) bool { return m != "" && m != change.Encrypt }

func (u *undoer) prepare(ctx context.Context, s rowhistory.Step) (v reversal, err error) {
	now := s.Table
	if part := u.parts[s.Table.ID]; part != nil {
		now = part.Table
	} else {
		v.lost = "the table is no longer captured"
	}
	v.Table = rowsql.Table{Table: now, Value: rowsql.Literal}
	v.op = s.Op
	s.Old = slices.Clone(s.Old)
	s.New = slices.Clone(s.New)
	if mask.Masks(s.Table) {
		if err := u.Keys.UnlockTable(ctx, s.Table, change.Encrypt); err != nil {
			return v, err
		}
		masker := u.Keys.Masker()
		if err := errors.Join(masker.Reveal(s.Table, s.Old), masker.Reveal(s.Table, s.New)); err != nil {
			return v, err
		}
	}
	if change.Lookup(s.Source, change.FilterKey) != "" {
		v.lost = "an update moved the row across the row filter"
	}
	for _, omitted := range s.Table.Omitted {
		u.noteUnseen(&v, omitted.Name)
	}
	for _, omitted := range now.Omitted {
		if s.Table.Position(omitted.ID) >= 0 {
			u.noteUnseen(&v, omitted.Name)
		}
	}
	v.old = make(change.Row, len(now.Columns))
	v.new = make(change.Row, len(now.Columns))
	for i, column := range now.Columns {
		if at := s.Table.Position(column.ID); at >= 0 {
			u.prepareColumn(&v, i, s, at)
		}
		if v.op != change.Delete && now.Apply == change.Keyed && slices.Contains(now.Key, column.ID) &&
			v.new[i].Presence == change.Absent {
			v.lost = fmt.Sprintf("the archive lacks its key column %q", column.Name)
		}
	}
	return v, nil
}

// noteUnseen is for a column of which the archive cannot tell whether it changed.
func (u *undoer) noteUnseen(v *reversal, column string) {
	if v.op == change.Delete || v.Apply != change.Keyed {
		v.lost = fmt.Sprintf("a rule hides column %q", column)
	} else if v.op == change.Update {
		u.note(
			"A rule hides %s of %s: any change to it is not reversed.",
			rowsql.Identifier(column),
			rowsql.Name(v.Shown().Name),
		)
	}
}

func (u *undoer) prepareColumn(v *reversal, i int, s rowhistory.Step, at int) {
	column := s.Table.Columns[at]
	if column.Mask == change.Redact {
		u.noteUnseen(v, column.Name)
	}
	if len(s.Old) > 0 && !lossy(column.Mask) {
		v.old[i] = s.Old[at]
	}
	if len(s.New) > 0 && !lossy(column.Mask) {
		v.new[i] = s.New[at]
	}
	writes := s.Changed(at) && column.Generated == "" && !column.Unsent
	switch {
	case !writes && (v.Apply == change.Keyed || !lossy(column.Mask)):
	case v.op == change.Insert && (v.Apply == change.Keyed || !lossy(column.Mask)):
		v.written = append(v.written, i)
	case lossy(column.Mask):
		v.lost = fmt.Sprintf("a rule hides column %q", column.Name)
	case v.old[i].Presence == change.Absent:
		v.lost = fmt.Sprintf(
			"the archive lacks the old value of %q, as after a gap; REPLICA IDENTITY FULL prevents that",
			column.Name,
		)
	default:
		v.written = append(v.written, i)
	}
}

// sql returns "" for an update that changed nothing.
func (v reversal) sql() string {
	switch {
	case v.op == change.Delete:
		return v.Insert(v.old, v.written)
	case v.op == change.Insert:
		return v.Delete(v.Where(v.new, v.written))
	case len(v.written) == 0:
		return ""
	}
	return v.Update(v.Where(v.new, v.written), v.old, v.written)
}

func (v reversal) row() Row {
	values := v.new
	identifying := state.KeyColumns(v.Table.Table)
	if v.op == change.Delete {
		values = v.old
	}
	var tests []string
	for i, column := range v.Columns {
		if slices.Contains(identifying, column.ID) && values[i].Presence != change.Absent {
			operator := " = "
			if values[i].Presence == change.Null {
				operator = " IS "
			}
			tests = append(tests, rowsql.Identifier(column.Name)+operator+rowsql.Literal(values[i]))
		}
	}
	return Row{Table: v.Name, Key: strings.Join(tests, " AND ")}
}

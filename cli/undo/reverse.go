package undo

import (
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

// reversal is what it takes to reverse one change. The script runs against today's database, so a reversal has the
// names and columns that its table has now, and not those that it had at the change.
type reversal struct {
	table *change.Table
	// op is that of the change. The statement does the opposite.
	op change.Op
	// old and new are the row before and after the change. Unknown values are absent.
	old change.Row
	new change.Row
	// written has the positions of the columns that the statement sets.
	// If it deletes an inserted row, they are the columns that it checks first.
	written []int
	// obstacle says why there can be no statement, and is empty if there can.
	obstacle string
}

// hidesValue reports whether a mask makes the source's value impossible to get back.
func hidesValue(m change.Mask) bool {
	return m != "" && m != change.Encrypt
}

// reverse works out the reversal of one change.
func (u *undoer) reverse(ctx context.Context, entry rowhistory.Entry) (reversal, error) {
	entry, err := u.decrypt(ctx, entry)
	if err != nil {
		return reversal{}, err
	}

	v := reversal{table: entry.Table, op: entry.Op}
	if part := u.currentParts[entry.Table.ID]; part != nil {
		v.table = part.Table
	} else {
		v.obstacle = "the table is no longer captured"
	}
	if change.Lookup(entry.Source, change.FilterKey) != "" {
		v.obstacle = "an update moved the row across the row filter"
	}

	// A rule may have left columns out at the time of the change, or may leave them out now.
	for _, omitted := range entry.Table.Omitted {
		u.noteHiddenColumn(&v, omitted.Name)
	}
	for _, omitted := range v.table.Omitted {
		if entry.Table.ColumnIndex(omitted.ID) >= 0 {
			u.noteHiddenColumn(&v, omitted.Name)
		}
	}

	v.old = make(change.Row, len(v.table.Columns))
	v.new = make(change.Row, len(v.table.Columns))
	findsByKey := v.op != change.Delete && v.table.Apply == change.Keyed
	for position, column := range v.table.Columns {
		if archivedAt := entry.Table.ColumnIndex(column.ID); archivedAt >= 0 {
			u.reverseColumn(&v, position, entry, archivedAt)
		}
		if findsByKey && slices.Contains(v.table.Key, column.ID) && v.new[position].Presence == change.Absent {
			v.obstacle = fmt.Sprintf("the archive lacks its key column %q", column.Name)
		}
	}
	return v, nil
}

// decrypt returns an entry whose rows have the plain values of encrypted columns.
func (u *undoer) decrypt(ctx context.Context, entry rowhistory.Entry) (rowhistory.Entry, error) {
	if !mask.HasMasks(entry.Table) {
		return entry, nil
	}
	if err := u.Keys.UnlockTable(ctx, entry.Table, change.Encrypt); err != nil {
		return entry, err
	}

	// Reveal works in place, and other entries of the row share these values.
	entry.Old = slices.Clone(entry.Old)
	entry.New = slices.Clone(entry.New)
	masker := u.Keys.Masker()
	oldErr := masker.Reveal(entry.Table, entry.Old)
	newErr := masker.Reveal(entry.Table, entry.New)
	return entry, errors.Join(oldErr, newErr)
}

// noteHiddenColumn deals with a column of which the archive cannot even tell whether it changed.
// Without it, a deleted row cannot be put back, and a row with no key cannot be found. An update is reversed in part.
func (u *undoer) noteHiddenColumn(v *reversal, column string) {
	if v.op == change.Delete || v.table.Apply != change.Keyed {
		v.obstacle = fmt.Sprintf("a rule hides column %q", column)
	} else if v.op == change.Update {
		table := rowsql.Name(v.table.RootTable().Name)
		u.omit("A rule hides %s of %s: any change to it is not reversed.", rowsql.Identifier(column), table)
	}
}

// reverseColumn fills in one column of a reversal. The column is at position in today's table, and at archivedAt in
// the entry's.
func (u *undoer) reverseColumn(v *reversal, position int, entry rowhistory.Entry, archivedAt int) {
	column := entry.Table.Columns[archivedAt]
	if column.Mask == change.Redact {
		u.noteHiddenColumn(v, column.Name)
	}
	hidden := hidesValue(column.Mask)
	if len(entry.Old) > 0 && !hidden {
		v.old[position] = entry.Old[archivedAt]
	}
	if len(entry.New) > 0 && !hidden {
		v.new[position] = entry.New[archivedAt]
	}

	computed := column.Generated != "" || column.Unsent
	switch {
	case hidden && v.table.Apply != change.Keyed:
		// A row with no key is found by all of its values, changed or not.
		v.obstacle = fmt.Sprintf("a rule hides column %q", column.Name)
	case computed || !entry.Changed(archivedAt):
		// There is nothing to put back.
	case v.op == change.Insert:
		// Deleting the row needs no old value.
		v.written = append(v.written, position)
	case hidden:
		v.obstacle = fmt.Sprintf("a rule hides column %q", column.Name)
	case v.old[position].Presence == change.Absent:
		const format = "the archive lacks the old value of %q, as after a gap; REPLICA IDENTITY FULL prevents that"
		v.obstacle = fmt.Sprintf(format, column.Name)
	default:
		v.written = append(v.written, position)
	}
}

// sql returns the statement, or "" for an update that changed nothing.
func (v reversal) sql() string {
	table := rowsql.Table{Table: v.table, Value: rowsql.Literal}
	switch {
	case v.op == change.Delete:
		return table.Insert(v.old, v.written)
	case v.op == change.Insert:
		return table.Delete(table.Where(v.new, v.written))
	case len(v.written) == 0:
		return ""
	}
	return table.Update(table.Where(v.new, v.written), v.old, v.written)
}

// identify returns the row's table and key, for people to read. It is the key that the change left, or deleted.
func (v reversal) identify() Row {
	values := v.new
	if v.op == change.Delete {
		values = v.old
	}

	keyColumns := state.KeyColumns(v.table)
	var comparisons []string
	for position, column := range v.table.Columns {
		value := values[position]
		if !slices.Contains(keyColumns, column.ID) || value.Presence == change.Absent {
			continue
		}
		operator := " = "
		if value.Presence == change.Null {
			operator = " IS "
		}
		comparisons = append(comparisons, rowsql.Identifier(column.Name)+operator+rowsql.Literal(value))
	}
	return Row{Table: v.table.Name, Key: strings.Join(comparisons, " AND "), keyless: v.table.Apply != change.Keyed}
}

package capture

// MySQL's log lacks what a foreign key does to the children of a changed row. The session finds those children in a
// mirror of the archive's own rows, and appends their changes as ordinary ones, so no reader knows of cascades.
//
// A row's change comes after those of its children, and the logged change last. So a batch may end anywhere: a session
// that resumes there meets the logged change again, and finds just the children that are left.

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/mirror"
)

// rowChange is the delete or update of a row that may have children. Its encrypted values are decrypted.
type rowChange struct {
	table   *Table
	columns []change.Column
	// after is empty for a delete.
	before, after change.Row
}

// changed reports whether an update may have changed a column.
func (c *rowChange) changed(column string) bool {
	i := columnIndex(c.columns, column)
	return i >= 0 && c.after[i].Presence != change.Absent && !c.after[i].Equal(c.before[i])
}

// trigger returns the change as cascades that are opaque see it.
func (c *rowChange) trigger() trigger {
	if len(c.after) == 0 {
		return trigger{table: c.table.Layout.Name}
	}
	return trigger{table: c.table.Layout.Name, changed: c.changed}
}

// walk follows one logged change through its descendants.
type walk struct {
	*Session
	logged rowChange
	// busy has the rows whose children are being visited. A cycle of keys leaves those alone.
	busy map[busyRow]bool
	// history is open from the first mirror that had to be loaded.
	history History
	// historySeq is the last change that it has.
	historySeq int64
}

type busyRow struct {
	table *Table
	key   string
}

var (
	// errAbandoned ends the visit of a table that has lost its mirror meanwhile.
	errAbandoned = errors.New("its rows have come into doubt")
	// errStoppedMidway means that the session was stopped during an action, and that the log has been flushed.
	errStoppedMidway = errors.New("stopped during an action")
)

// Cascade appends what foreign keys have done to the descendants of a row that is deleted, or updated to after.
// Where that cannot be known, it makes them stale. The rows have the columns of the table's layout.
//
// It may cut batches, so the follower's position must not count the row's own change yet.
func (s *Session) Cascade(ctx context.Context, t *Table, before, after change.Row) error {
	s.refreshDerived()
	if len(s.children[t.Layout.Name]) == 0 {
		return nil
	}
	w := walk{Session: s, logged: rowChange{table: t, columns: t.Layout.Columns, before: before, after: after}}
	defer w.close()
	err := w.visitChildren(ctx, &w.logged)
	if err != nil && ctx.Err() != nil {
		return s.stopCascade()
	}
	return err
}

// stopCascade keeps what has been appended when the session is stopped, and returns the error that ends it.
func (s *Session) stopCascade() error { return cmp.Or(s.loop.Flush(), errStoppedMidway) }

// visitChildren applies each foreign key that a row's change sets off. An error from it ends the session.
func (w *walk) visitChildren(ctx context.Context, parent *rowChange) error {
	cause := parent.trigger()
	for _, child := range w.children[cause.table] {
		if slices.ContainsFunc(child.Layout.Cascades, cause.fires) {
			w.doubt(w.Invalidate, cause.reason(), anyChange(child)...)
		}
		for i, key := range child.Layout.ForeignKeys {
			if !cause.fires(key.Opaque()) {
				continue
			}
			if err := w.applyKey(ctx, child, i, parent); err != nil {
				return err
			}
		}
	}
	return nil
}

// applyKey applies a child's i-th foreign key, or else makes the child and its descendants stale.
func (w *walk) applyKey(ctx context.Context, child *Table, i int, parent *rowChange) error {
	e := newEffect(child, i, parent)
	if slices.ContainsFunc(e.old, isNull) {
		return nil
	}

	var err error
	switch {
	case !child.captured() || !w.Filter.Takes(child.Layout.Name):
		err = errors.New("it is no longer captured")
	case child.Stale:
		w.missEffect(e)
	default:
		err = w.applyEffect(ctx, e)
	}

	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		w.doubt(w.Invalidate, e.reason(err), e.trigger())
	}
	return w.loop.CutIfFull()
}

// applyEffect appends the changes of the rows that an effect reaches, each after those of its own children.
func (w *walk) applyEffect(ctx context.Context, e *effect) error {
	rows, err := w.mirrorOf(ctx, e.child)
	if err != nil {
		return err
	}
	if !rows.whole {
		w.doubtDescendants(w.Invalidate, e.reason(errors.New("the archive lacks some rows on the way")), e.trigger())
	}
	if e.child.mirror != rows {
		return errAbandoned
	}
	return rows.each(ctx, e, func(row mirror.Row) error { return w.changeRow(ctx, e, rows, row) })
}

// changeRow appends an effect on one row, or on several equal ones.
func (w *walk) changeRow(ctx context.Context, e *effect, rows *tableMirror, row mirror.Row) error {
	self := busyRow{table: e.child, key: row.Key}
	if w.busy[self] || w.isLogged(rows, self) {
		if row.Count > 1 {
			return errors.New("equal rows refer to each other")
		}
		return nil
	}
	c, stored, err := rows.outcome(e, row.Values)
	if c == nil {
		return err
	}

	if w.busy == nil {
		w.busy = map[busyRow]bool{}
	}
	w.busy[self] = true
	defer delete(w.busy, self)
	if err := w.visitChildren(ctx, c); err != nil {
		return err
	}

	for range row.Count {
		if e.child.mirror != rows {
			return errAbandoned
		}
		if err := w.appendCascaded(e, row.Values, stored); err != nil {
			return err
		}
		if err := w.loop.CutIfFull(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// isLogged reports whether a row is the one whose change the log has.
func (w *walk) isLogged(rows *tableMirror, row busyRow) bool {
	t := w.logged.table
	if row.table != t {
		return false
	}
	archived := t.arrange(nil, w.logged.before)
	return t.guard.FilterRow(archived) && rows.Key(archived) == row.key
}

// appendCascaded appends a delete or, if there is an after, an update. The rows are as the archive has them.
func (w *walk) appendCascaded(e *effect, before, after change.Row) error {
	op := change.Update
	if len(after) == 0 {
		op = change.Delete
	}
	c := w.next(op, e.child.TableSchema)
	c.Before = append(c.Before, before...)
	c.After = append(c.After, after...)
	c.Source = append(slices.Clip(c.Source), change.Pair{Key: change.CascadeKey, Value: e.key.Parent.String()})
	e.child.cascadedIn = c.LSN
	return w.appendRow(e.child, c)
}

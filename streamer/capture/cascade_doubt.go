package capture

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// trigger is a change to unknown rows of a table.
type trigger struct {
	table change.Name
	// changed reports whether an update may have changed a column. It is nil for a delete.
	changed func(column string) bool
}

func (t trigger) fires(c Cascade) bool {
	if c.Parent != t.table {
		return false
	}
	if t.changed == nil {
		return c.OnDelete
	}
	return slices.ContainsFunc(c.OnUpdate, t.changed)
}

func (t trigger) reason() string {
	return "a change of " + t.table.String() + " may have cascaded to it, which the log does not show"
}

func anyColumn(string) bool { return true }

// anyChange returns the triggers of a table to which anything may have happened.
func anyChange(t *Table) []trigger {
	return []trigger{{table: t.Layout.Name}, {table: t.Layout.Name, changed: anyColumn}}
}

// triggerOf returns what a foreign key does to its table when a parent is deleted, or else updated.
func triggerOf(t *Table, key ForeignKey, parentDeleted bool) trigger {
	if parentDeleted && key.OnDelete == change.Cascade {
		return trigger{table: t.Layout.Name}
	}
	changed := func(column string) bool {
		position := columnIndex(t.Layout.Columns, column)
		return position < 0 || t.Layout.Columns[position].Generated != "" || containsFold(key.Columns, column)
	}
	return trigger{table: t.Layout.Name, changed: changed}
}

// reachedBy returns the tables that some triggers can cascade to, at any depth.
func (s *Session) reachedBy(triggers ...trigger) (reached []*Table) {
	s.refreshDerived()
	// A step is one way into a table: the index of a foreign key, or -1 for its opaque cascades.
	type step struct {
		table   *Table
		key     int
		deleted bool
	}
	taken := map[step]bool{}
	take := func(next step, further ...trigger) {
		if !taken[next] {
			taken[next] = true
			reached = append(reached, next.table)
			triggers = append(triggers, further...)
		}
	}

	for i := 0; i < len(triggers); i++ {
		cause := triggers[i]
		deleted := cause.changed == nil
		for _, child := range s.children[cause.table] {
			if slices.ContainsFunc(child.Layout.Cascades, cause.fires) {
				take(step{table: child, key: -1}, anyChange(child)...)
			}
			for k, key := range child.Layout.ForeignKeys {
				if cause.fires(key.Opaque()) {
					take(step{table: child, key: k, deleted: deleted}, triggerOf(child, key, deleted))
				}
			}
		}
	}
	return reached
}

// invalidator is Invalidate or invalidateBriefly.
type invalidator func(table change.Name, reason string)

// doubt makes the table of some triggers stale, and all that they can cascade to.
func (s *Session) doubt(invalidate invalidator, reason string, triggers ...trigger) {
	invalidate(triggers[0].table, reason)
	s.doubtDescendants(invalidate, reason, triggers...)
}

func (s *Session) doubtDescendants(invalidate invalidator, reason string, triggers ...trigger) {
	for _, t := range s.reachedBy(triggers...) {
		invalidate(t.Layout.Name, reason)
	}
}

// CascadeUnseen makes the tables stale that a delete, or else an update, of unknown rows can cascade to.
// The parent need not be captured.
func (s *Session) CascadeUnseen(parent change.Name, deleted bool) {
	cause := trigger{table: parent, changed: anyColumn}
	if deleted {
		cause.changed = nil
	}
	s.doubtDescendants(s.Invalidate, cause.reason(), cause)
}

// InvalidateDescendants is CascadeUnseen for both kinds of change.
func (s *Session) InvalidateDescendants(parent change.Name) {
	s.CascadeUnseen(parent, true)
	s.CascadeUnseen(parent, false)
}

package capture

import (
	"cmp"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/scaffold"
)

// recopyPause is the least time between two copies of a table for a cause that may recur.
const recopyPause = 15 * time.Minute

// requireCopy notes that a table needs a copy that starts after this point. Any copy under way is given up.
func (s *Session) requireCopy(t *Table, stale bool) {
	t.NeedsCopy = true
	t.Stale = t.Stale || stale
	t.Copy = nil
	t.NotBefore = time.Time{}
	s.save(t)
	s.wantCopy.Raise()
}

// markStale appends a marker that says why a table is stale, and asks for a copy.
func (s *Session) markStale(t *Table, marker change.Marker) {
	marker.What = cmp.Or(marker.What, marker.Stale)
	s.emit(change.Schema, t.TableSchema, marker)
	s.requireCopy(t, true)
}

// skipChange makes a table stale in place of a change that is too large. One marker does for a whole transaction.
func (s *Session) skipChange(t *Table, cause *scaffold.TooLargeError) {
	if s.InTransaction && t.skippedIn == s.tx.LSN && t.Stale {
		return
	}
	t.skippedIn = s.tx.LSN
	s.markStale(t, cause.Marker())
	s.oversized.Note(t.ID, cause, 0, t.needsCopy)
}

// Invalidate makes a table stale for a cause that may recur. So that the table is not copied without end,
// copies are recopyPause apart, and one that is under way is finished first.
func (s *Session) Invalidate(name change.Name, reason string) {
	t := s.tables[name]
	switch {
	case t == nil:
	case !t.captured():
		t.Born = false
		s.save(t)
	case !t.Stale:
		s.Logger.Warn("a table is stale until it is copied again", "table", name.String(), "reason", reason)
		s.markStale(t, change.Marker{Stale: reason})
		t.NotBefore = t.Copied.Add(recopyPause)
		s.save(t)
	case t.Copy != nil && t.Copy.StaleAgain == nil:
		t.Copy.StaleAgain = &change.Marker{Stale: reason, SinceLSN: s.lsn - 1, SinceTime: time.UnixMicro(s.time)}
		s.save(t)
	}
}

// CopyAll makes every table stale for a cause that is not going to recur, so their copies start at once.
func (s *Session) CopyAll(reason string) {
	s.InvalidateAll(reason)
	for _, t := range s.Captured() {
		s.requireCopy(t, true)
	}
}

// InvalidateAll is Invalidate for every table.
func (s *Session) InvalidateAll(reason string) {
	s.Touch(anyTable)
	for _, t := range s.tablesByID() {
		s.Invalidate(t.Layout.Name, reason)
	}
}

// HasChildren reports whether a table's changes can cascade to a captured table.
func (s *Session) HasChildren(parent change.Name) bool {
	s.refreshDerived()
	return len(s.children[parent]) > 0
}

// Cascade makes the tables stale that a change to parent may have reached through foreign keys.
// For an update, changed reports whether it has changed a column. For a delete it is nil.
func (s *Session) Cascade(parent change.Name, changed func(column string) bool) {
	s.refreshDerived()
	fires := func(c Cascade) bool {
		if c.Parent != parent {
			return false
		}
		if changed == nil {
			return c.OnDelete
		}
		return slices.ContainsFunc(c.OnUpdate, changed)
	}
	var reached []*Table
	for _, child := range s.children[parent] {
		if slices.ContainsFunc(child.Layout.allCascades(), fires) {
			reached = append(reached, child)
		}
	}

	// What happened to a child is unknown, so all its descendants count. The list grows as it is walked.
	for i := 0; i < len(reached); i++ {
		for _, next := range s.children[reached[i].Layout.Name] {
			if !slices.Contains(reached, next) {
				reached = append(reached, next)
			}
		}
	}
	for _, t := range reached {
		reason := "a change of " + parent.String() + " may have cascaded to it, which the log does not show"
		s.Invalidate(t.Layout.Name, reason)
	}
}

// InvalidateDescendants makes the tables stale that any change of a table, captured or not, can cascade to.
func (s *Session) InvalidateDescendants(parent change.Name) {
	s.Cascade(parent, nil)
	s.Cascade(parent, func(string) bool { return true })
}

package capture

import (
	"cmp"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/scaffold"
)

// recopyPause is the least time between two copies of a table for a cause that may recur.
const recopyPause = 15 * time.Minute

// requireCopy notes that a table needs a copy that starts after this point. Any copy under way is given up.
func (s *Session) requireCopy(t *Table, stale bool) {
	t.dropMirror()
	t.NeedsCopy = true
	t.Stale = t.Stale || stale
	t.Copy = nil
	t.NotBefore = time.Time{}
	s.save(t)
	s.wantCopy.Raise()
}

// untilHealed says, for the log, how long a table is stale.
func (s *Session) untilHealed() string {
	if s.Database == nil {
		return "until the connector takes a snapshot of it"
	}
	return "until it is copied again"
}

// StartAgain gives a table no rows, for the connector to fill. That ends its staleness.
func (s *Session) StartAgain(t *Table) {
	s.emit(change.Schema, t.TableSchema, change.Marker{What: "start again", Empty: true})
	t.NeedsCopy = false
	t.Stale = false
	s.save(t)
}

// markStale appends a marker that says why a table is stale, and asks for a copy.
func (s *Session) markStale(t *Table, marker change.Marker) {
	marker.What = cmp.Or(marker.What, marker.Stale)
	s.emit(change.Schema, t.TableSchema, marker)
	s.requireCopy(t, true)
}

// skipChange makes a table stale in place of a change that is too large. One marker does for a whole transaction.
func (s *Session) skipChange(t *Table, cause *scaffold.TooLargeError) {
	t.dropCache()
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
	s.invalidate(name, reason, func(*Table) time.Duration { return recopyPause })
}

// invalidateBriefly is Invalidate for a cause that a copy may well end. The pause starts short, and doubles each time.
func (s *Session) invalidateBriefly(name change.Name, reason string) {
	const maxSetbacks = 10
	s.invalidate(name, reason, func(t *Table) time.Duration {
		if time.Since(t.Copied) > 2*recopyPause {
			t.Setbacks = 0
		}
		t.Setbacks = min(t.Setbacks+1, maxSetbacks)
		return min(recopyPause, time.Second<<t.Setbacks)
	})
}

// postponeCopy has a table's next copy start a pause after its last.
func (s *Session) postponeCopy(t *Table, pause time.Duration) {
	t.NotBefore = t.Copied.Add(pause)
	s.save(t)
	time.AfterFunc(time.Until(t.NotBefore), s.wantCopy.Raise)
}

// invalidate calls pause only if the table needs one more copy than it did.
func (s *Session) invalidate(name change.Name, reason string, pause func(*Table) time.Duration) {
	t := s.tables[name]
	switch {
	case t == nil, t.Left && !t.Born:
	case !t.captured():
		t.Born = false
		s.save(t)
	case !t.Stale:
		s.Logger.Warn("a table is stale "+s.untilHealed(), "table", name.String(), "reason", reason)
		s.markStale(t, change.Marker{Stale: reason})
		s.postponeCopy(t, pause(t))
	case t.Copy != nil && t.Copy.StaleAgain == nil:
		t.Copy.StaleAgain = &change.Marker{Stale: reason, SinceLSN: s.lsn - 1, SinceTime: time.UnixMicro(s.time)}
		t.Copy.Pause = pause(t)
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

package privacy

// Where tables have no ids, only a statement shows a rename, and a gap may have swallowed that. So the selection keeps
// track of which excluded tables exist. If one is gone after a gap, any unknown table may be that one.

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// Excludes reports whether any table is excluded, now or from before.
func (s *Selection) Excludes() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.given.Exclude)+len(s.remembered.Exclude)+len(s.stored.Renamed) > 0
}

// NotePresent is given the names of all the source's tables, at a point that the stream has reached.
func (s *Selection) NotePresent(all []change.Name) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The tables that a wildcard excludes tend to come and go.
	present := slices.DeleteFunc(slices.Clone(all), func(name change.Name) bool { return !s.isExcludedByName(name) })
	if !slices.Equal(present, s.stored.Present) {
		s.stored.Present = present
		s.save()
	}
}

// CrossGap leaves out the tables that may be excluded ones, or their copies. All has the names of all the source's
// tables after a gap, and unknown those that the archive has not met.
func (s *Selection) CrossGap(all, unknown []change.Name) {
	s.mu.Lock()
	defer s.mu.Unlock()
	lost := slices.IndexFunc(s.stored.Present, func(name change.Name) bool {
		return s.isExcludedByName(name) && !slices.Contains(all, name)
	})
	for _, name := range unknown {
		s.noteNew(name)
		if lost < 0 || s.IsNamed(name) || !s.takes(name) {
			continue
		}
		s.logger.Warn("a table is left out, since it may be an excluded one that was renamed during a gap",
			"table", name.String(), "excluded", s.stored.Present[lost].String(), "fix", liftFix)
		s.stored.Renamed = append(s.stored.Renamed, name)
	}
	s.save()
}

package capture

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// recordUncaptured has the archive say which wanted tables cannot be captured. Each session says so once more, in case
// the batch that did has been lost.
func (s *Session) recordUncaptured(tables []change.Uncaptured) {
	changed := !slices.Equal(tables, s.Uncaptured)
	repeats := !s.saidUncaptured && (len(tables) > 0 || s.Recovery != nil)
	if !changed && !repeats {
		return
	}

	for _, table := range tables {
		if repeats || !slices.Contains(s.Uncaptured, table) {
			s.Logger.Warn("a table cannot be captured, so the archive lacks it", "table", table.Name.String(),
				"reason", "it "+table.Reason, "next", "change the table, or leave it out with --exclude")
		}
	}
	s.saidUncaptured = true
	s.Uncaptured = tables
	s.log.RecordUncaptured(tables)
	if changed {
		s.log.Hurry()
	}
}

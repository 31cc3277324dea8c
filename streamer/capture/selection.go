package capture

import (
	"context"

	"github.com/waltrail/waltrail/internal/change"
)

// reviewSelection checks the patterns that are new to the archive against today's tables, and remembers them.
func (s *Session) reviewSelection(ctx context.Context) error {
	if s.Database != nil && len(s.Filter.NewPatterns()) > 0 {
		catalog, err := s.Database.ListTables(ctx)
		if err != nil {
			return err
		}
		if err := s.Filter.CheckPatterns(catalog.AllNames); err != nil {
			return err
		}
	}
	s.Filter.Remember()
	return nil
}

// vacate notes that a table gives up a name, if it is captured.
func (s *Session) vacate(t *Table, name change.Name) {
	if t.captured() {
		s.Filter.Vacate(name)
		s.book.Vacate(name, s.facts(t, &t.Layout))
	}
}

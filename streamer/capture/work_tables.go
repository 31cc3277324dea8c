package capture

// gh-ost and pt-online-schema-change fill a work table, swap it in, and leave the old table under a working name too.
// No rule or pattern of the user's covers those names, so such a table is captured only once it has the real one.

import (
	"context"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// SkipsWorkTable reports whether a name is that of a work table. Its rows must then not be archived.
func (s *Session) SkipsWorkTable(ctx context.Context, name change.Name) (bool, error) {
	t := s.tables[name]
	if t != nil && t.Work {
		return true, nil
	}
	// A table that the archive has under this name is the user's own.
	if t.captured() || !s.mayBeWorkTable(name) {
		return false, nil
	}

	if !s.hasOriginal(name, slices.Collect(maps.Keys(s.tables))) {
		present, err := s.presentNames(ctx)
		if err != nil || !s.hasOriginal(name, slices.Collect(maps.Keys(present))) {
			return false, err
		}
	}
	s.markWorkTable(s.entry(name))
	return true, nil
}

// mayBeWorkTable reports whether a name looks like a working one, and --include does not ask for it by that name.
func (s *Session) mayBeWorkTable(name change.Name) bool {
	return s.Dialect == change.MySQL && change.IsWorkTableName(name) && !s.Filter.IsNamed(name)
}

// hasOriginal reports whether a working name is made from one of these names, or from one that is not captured.
func (s *Session) hasOriginal(work change.Name, names []change.Name) bool {
	isOriginal := func(name change.Name) bool { return change.IsWorkTableOf(work, name) }
	isLeftOut := func(name change.Name) bool { return !s.Filter.Takes(name) }
	return slices.ContainsFunc(names, isOriginal) || slices.ContainsFunc(change.OriginalsOf(work), isLeftOut)
}

// becomesWorkTable reports whether a rename that is about to be followed puts a table aside under a working name.
func (s *Session) becomesWorkTable(to change.Name) bool {
	return s.mayBeWorkTable(to) && s.hasOriginal(to, slices.Collect(maps.Keys(s.tables)))
}

func (s *Session) markWorkTable(t *Table) {
	t.Work = true
	t.Born = false
	t.DDL = ""
	s.save(t)
	s.warnOfWorkTable(t)
}

func (s *Session) warnOfWorkTable(t *Table) {
	s.Logger.Warn("a table is not archived, since it is named like an online migration's work table",
		"table", t.Layout.Name.String(),
		"fix", "if it is a table of your own, add it to --include, as in --include '*,NAME'")
}

// reviewWorkTables lets in the work tables that --include now names, and warns of the others again.
func (s *Session) reviewWorkTables() {
	for _, t := range s.tablesByID() {
		switch {
		case !t.Work:
		case s.mayBeWorkTable(t.Layout.Name):
			s.warnOfWorkTable(t)
		default:
			t.Work = false
			s.save(t)
		}
	}
}

// followWorkRenames keeps a hidden column hidden under the name that a migration gives it in a work table.
func (s *Session) followWorkRenames(work change.Name, renamed map[string]string) {
	if len(renamed) == 0 || !s.mayBeWorkTable(work) {
		return
	}
	for name, t := range s.tables {
		if change.IsWorkTableOf(work, name) {
			s.book.ExpectRenames(uint32(t.ID), renamed)
		}
	}
}

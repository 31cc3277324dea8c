package capture

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

const (
	// recopyPause keeps a cause that recurs from having a table copied without end.
	recopyPause = 15 * time.Minute
	// maxDDL is in bytes.
	maxDDL = 8 << 10
)

// Touch notes a statement about a name, after which the catalog is read again.
func (s *Session) Touch(name change.Name) {
	s.touched[name] = s.lsn
	s.present = nil
	if s.Open {
		s.touched[name] = s.tx.LSN
	}
	s.log.Hurry()
	s.wantSync.Raise()
}

// text returns what may be archived of a statement, whose constants may be hidden values.
func (s *Session) text(ddl string) string {
	switch {
	case s.book.HidesValues():
		return ""
	case len(ddl) > maxDDL:
		return strings.ToValidUTF8(ddl[:maxDDL], "") + "…"
	}
	return strings.ToValidUTF8(ddl, "\uFFFD")
}

// Create notes a new, empty table.
func (s *Session) Create(name change.Name, ddl string) {
	if s.tables[name] != nil && s.tables[name].Described != nil {
		s.Drop(name, ddl)
	}
	s.Touch(name)
	t := s.entry(name)
	t.Born = true
	t.DDL = s.text(ddl)
	s.save(t)
}

// Drop ends a table, if it is known.
func (s *Session) Drop(name change.Name, ddl string) {
	s.Touch(name)
	if t := s.tables[name]; t != nil {
		s.remove(t, change.Dropped, ddl)
	}
}

// DropSchema ends each table in one.
func (s *Session) DropSchema(schema, ddl string) {
	s.Touch(change.Name{})
	for _, name := range slices.SortedFunc(maps.Keys(s.tables), func(a, b change.Name) int { return strings.Compare(a.Name, b.Name) }) {
		if name.Schema == schema {
			s.Drop(name, ddl)
		}
	}
}

// remove ends a table's capture. One that only left keeps its id and its rules, in case it comes back.
func (s *Session) remove(t *Table, how, ddl string) {
	s.book.Bequeath(uint32(t.ID), t.Layout.Name)
	if t.captured() {
		s.emit(
			change.Schema,
			t.Described,
			change.Marker{
				What: map[string]string{change.Dropped: "drop table", change.Left: "stop capturing table"}[how],
				Gone: how,
				DDL:  s.text(ddl),
			},
		)
	}
	t.Left = true
	t.Born = false
	t.Owed = false
	t.Stale = false
	t.Copy = nil
	if how == change.Dropped {
		delete(s.tables, t.Layout.Name)
		s.book.Forget(uint32(t.ID))
	}
	s.save(t)
}

// Rename moves a table to a name that is wanted, or not, and replaces any that has it.
func (s *Session) Rename(from, to change.Name, wanted bool, ddl string) error {
	t := s.tables[from]
	s.Touch(from)
	if from == to {
		return nil
	}
	s.Drop(to, ddl)
	if t == nil {
		return nil
	}
	s.book.Bequeath(uint32(t.ID), from)
	if !wanted {
		s.remove(t, change.Left, ddl)
	}
	delete(s.tables, from)
	t.Layout.Name, s.tables[to] = to, t
	for _, child := range s.tables {
		if slices.ContainsFunc(child.Layout.Cascades, func(c Cascade) bool { return c.Parent == from }) {
			child.Layout.Cascades = slices.Clone(child.Layout.Cascades)
			for i := range child.Layout.Cascades {
				if child.Layout.Cascades[i].Parent == from {
					child.Layout.Cascades[i].Parent = to
				}
			}
			s.save(child)
		}
	}
	s.save(t)
	if !t.captured() {
		return nil
	}
	return s.record(t, change.Marker{DDL: s.text(ddl)})
}

// Alteration is what one statement does to a table. Column names are in any letter case.
type Alteration struct {
	// Renamed has the new names by the old ones in lowercase. Added columns are NULL in the old rows.
	Renamed        map[string]string
	Added, Dropped []string
	// Computed columns have a new expression.
	Computed []string
	// Stale says how it may have changed rows.
	Stale string
	DDL   string
}

// Alter follows a statement. New columns and types are described once a row or the catalog shows them.
func (s *Session) Alter(name change.Name, a Alteration) error {
	s.Touch(name)
	t := s.tables[name]
	if t == nil {
		return nil
	}
	defer s.save(t)
	// Rows that may have come into an empty table are not in the log.
	t.Born = t.Born && a.Stale == ""
	renamed := func(name string) string {
		if slices.ContainsFunc(a.Dropped, func(dropped string) bool { return strings.EqualFold(dropped, name) }) {
			return ""
		}
		return cmp.Or(a.Renamed[strings.ToLower(name)], name)
	}
	layout := t.Layout
	ids := map[string]int32{}
	layout.Columns = nil
	layout.Key = nil
	for _, column := range t.Layout.Columns {
		id := t.ColumnIDs[column.Name]
		delete(t.ColumnIDs, column.Name)
		if renamed(column.Name) != "" {
			column.Name = renamed(column.Name)
			layout.Columns = append(layout.Columns, column)
			ids[column.Name] = id
		}
	}
	for _, name := range t.Layout.Key {
		layout.Key = append(layout.Key, renamed(name))
	}
	if slices.Contains(layout.Key, "") {
		layout.Key = nil
		a.Stale = "its key has changed"
	}
	// The review has numbered today's columns, which may be yet to come.
	for name, id := range t.ColumnIDs {
		ids[name] = cmp.Or(ids[name], id)
	}
	for i, name := range t.Computed {
		t.Computed[i] = renamed(name)
	}
	t.Computed = append(t.Computed, a.Computed...)
	t.Layout = layout
	t.ColumnIDs = ids
	t.Added = append(t.Added, a.Added...)
	if !t.captured() {
		return nil
	}
	err := s.record(t, change.Marker{Stale: a.Stale, DDL: s.text(a.DDL)})
	if len(a.Added) > 0 {
		t.DDL = s.text(a.DDL)
	}
	return err
}

// Doubt makes a table stale for a cause that may recur, so that its copies are paced and none is cut short.
func (s *Session) Doubt(name change.Name, reason string) {
	t := s.tables[name]
	switch {
	case t == nil:
	case !t.captured():
		t.Born = false
		s.save(t)
	case !t.Stale:
		s.Logger.Warn("a table is stale until it is copied again", "table", name.String(), "reason", reason)
		s.stale(t, change.Marker{Stale: reason})
		t.NotBefore = t.Copied.Add(recopyPause)
		s.save(t)
	case t.Copy != nil && t.Copy.Again == nil:
		t.Copy.Again = &change.Marker{Stale: reason, SinceLSN: s.lsn - 1, SinceTime: time.UnixMicro(s.time)}
		s.save(t)
	}
}

// DoubtAll is Doubt for every table.
func (s *Session) DoubtAll(reason string) {
	s.Touch(change.Name{})
	for _, t := range slices.SortedFunc(maps.Values(s.tables), func(a, b *Table) int { return cmp.Compare(a.ID, b.ID) }) {
		s.Doubt(t.Layout.Name, reason)
	}
}

// HasChildren reports whether a table's changes can cascade.
func (s *Session) HasChildren(parent change.Name) bool {
	s.refresh()
	return len(s.children[parent]) > 0
}

// Cascade doubts the tables that a change may have reached. Changes reports whether it has changed a column, and is nil for a delete.
func (s *Session) Cascade(parent change.Name, changes func(column string) bool) {
	s.refresh()
	reached := []*Table{}
	for _, child := range s.children[parent] {
		if slices.ContainsFunc(child.Layout.Cascades, func(c Cascade) bool {
			return c.Parent == parent &&
				(changes == nil && c.OnDelete || changes != nil && slices.ContainsFunc(c.OnUpdate, changes))
		}) {
			reached = append(reached, child)
		}
	}
	for i := 0; i < len(reached); i++ {
		for _, next := range s.children[reached[i].Layout.Name] {
			if !slices.Contains(reached, next) {
				reached = append(reached, next)
			}
		}
	}
	for _, t := range reached {
		s.Doubt(t.Layout.Name, "a change of "+parent.String()+" may have cascaded to it, which the log does not show")
	}
}

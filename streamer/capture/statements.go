package capture

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

// Tables are known by name, so the statements in the source's log that create, rename, alter and drop them must be
// followed. A protocol parses each one, and reports its effect through the methods in this file.

// maxDDL is the most bytes of a statement that a marker quotes.
const maxDDL = 8 << 10

// Touch notes a statement about a name, or about any table if the name is zero. The catalog is then read again.
func (s *Session) Touch(name change.Name) {
	s.touched[name] = s.lsn
	s.present = nil
	if s.InTransaction {
		s.touched[name] = s.tx.LSN
	}
	s.log.Hurry()
	s.wantSync.Raise()
}

// archivableDDL returns what a marker may quote of a statement. That is nothing if any rule hides values,
// since the statement's constants may be such values.
func (s *Session) archivableDDL(ddl string) string {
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
	if s.tables[name] != nil && s.tables[name].TableSchema != nil {
		s.Drop(name, ddl)
	}
	s.Touch(name)
	s.Filter.NoteNew(name)
	if !s.Filter.Takes(name) {
		return
	}
	t := s.entry(name)
	s.book.Created(uint32(t.ID), name)
	t.Born = true
	t.DDL = s.archivableDDL(ddl)
	s.save(t)
}

// Drop ends a table, if it is known.
func (s *Session) Drop(name change.Name, ddl string) {
	s.Touch(name)
	if t := s.tables[name]; t != nil {
		s.remove(t, change.Dropped, ddl)
	}
}

// DropSchema ends every table in a schema.
func (s *Session) DropSchema(schema, ddl string) {
	s.Touch(anyTable)
	byName := func(a, b change.Name) int { return strings.Compare(a.Name, b.Name) }
	for _, name := range slices.SortedFunc(maps.Keys(s.tables), byName) {
		if name.Schema == schema {
			s.Drop(name, ddl)
		}
	}
}

// remove ends a table's capture. How is change.Dropped or change.Left.
// A table that only left keeps its id and its rules, in case it comes back.
func (s *Session) remove(t *Table, how, ddl string) {
	s.book.PassToSuccessor(uint32(t.ID), t.Layout.Name)
	s.vacate(t, t.Layout.Name)
	if t.captured() {
		marker := change.Marker{What: "stop capturing table", Gone: how, DDL: s.archivableDDL(ddl)}
		if how == change.Dropped {
			marker.What = "drop table"
		}
		s.emit(change.Schema, t.TableSchema, marker)
	}

	t.stopCapturing()
	if how == change.Dropped {
		delete(s.tables, t.Layout.Name)
		s.book.Forget(uint32(t.ID))
	}
	s.save(t)
}

// Rename gives a table a new name, and drops any table that has it. Wanted says whether the new name is captured.
func (s *Session) Rename(from, to change.Name, wanted bool, ddl string) error {
	t := s.tables[from]
	s.Touch(from)
	if from == to {
		return nil
	}
	s.Drop(to, ddl)
	s.redirectChildren(from, to, &Alteration{})
	s.Filter.Rename(from, to)
	if !t.captured() {
		s.Filter.NoteNew(to)
	}
	wanted = wanted && s.Filter.Takes(to)
	isWork := wanted && s.becomesWorkTable(to)
	if t != nil {
		s.move(t, to, wanted && !isWork, ddl)
	}

	switch {
	case t.captured():
		return s.record(t, change.Marker{DDL: s.archivableDDL(ddl)})
	case isWork:
		s.markWorkTable(s.entry(to))
	case wanted:
		s.noteArrival(s.entry(to))
	}
	return nil
}

// move files a table under a new name, and ends its capture unless it is wanted there.
func (s *Session) move(t *Table, to change.Name, wanted bool, ddl string) {
	from := t.Layout.Name
	s.book.PassToSuccessor(uint32(t.ID), from)
	s.vacate(t, from)
	if !wanted {
		s.remove(t, change.Left, ddl)
	}
	// Even an empty work table is not a new one to the user.
	t.Born = t.Born && !s.mayBeWorkTable(from)
	t.Work = false

	delete(s.tables, from)
	t.Layout.Name = to
	s.tables[to] = t
	s.save(t)
}

// noteArrival remembers when a table that is not captured yet has got its name.
func (s *Session) noteArrival(t *Table) {
	if s.InTransaction {
		t.ArrivedLSN = s.tx.LSN
		t.ArrivedTime = time.UnixMicro(s.tx.Time)
		s.save(t)
	}
}

// Alteration is what one statement does to a table. Column names are in any letter case.
type Alteration struct {
	// Renamed has the new names by the old ones in lowercase.
	Renamed map[string]string
	// Added columns are NULL in the old rows, unless NewColumns has them with a Fill.
	Added, Dropped []string
	NewColumns     []change.Column
	// Redefined columns go by their new names.
	Redefined []Redefinition
	// Recollates means that the table may have a new default collation.
	Recollates bool
	// Computed columns have a new expression.
	Computed []string
	Keys     KeyChanges
	// Stale says how the statement may have changed rows, or is empty if it cannot have.
	Stale string
	DDL   string
}

// newName returns what a column is called after the statement, or "" if it is dropped.
func (a *Alteration) newName(column string) string {
	if containsFold(a.Dropped, column) {
		return ""
	}
	return cmp.Or(a.Renamed[strings.ToLower(column)], column)
}

// Alter follows a statement. New columns and types enter the table schema once a row or the catalog shows them.
func (s *Session) Alter(name change.Name, a Alteration) error {
	s.Touch(name)
	s.followWorkRenames(name, a.Renamed)
	s.alterForeignKeys(name, &a)
	t := s.tables[name]
	if t == nil {
		return nil
	}
	defer s.save(t)

	if a.Stale != "" {
		// The statement may have put rows into the empty table, and those are not in the log.
		t.Born = false
	}
	t.alterColumns(&a)
	if slices.Contains(t.Layout.Key, "") {
		t.Layout.Key = nil
		a.Stale = "its key has changed"
	}
	if !t.captured() {
		return nil
	}

	err := s.record(t, change.Marker{Stale: a.Stale, DDL: s.archivableDDL(a.DDL)})
	if len(a.Added) > 0 {
		t.DDL = s.archivableDDL(a.DDL)
	}
	return err
}

// alterColumns renames and drops columns, which keep their ids. A dropped column of the key leaves "" there.
func (t *Table) alterColumns(a *Alteration) {
	var columns []change.Column
	ids := map[string]int32{}
	for _, column := range t.Layout.Columns {
		id := t.ColumnIDs[column.Name]
		delete(t.ColumnIDs, column.Name)
		column.Name = a.newName(column.Name)
		if column.Name != "" {
			columns = append(columns, column)
			ids[column.Name] = id
		}
	}
	// The ids that are left were given by review to today's columns, which the stream may be yet to reach.
	for name, id := range t.ColumnIDs {
		ids[name] = cmp.Or(ids[name], id)
	}
	t.Layout.Columns = columns
	t.ColumnIDs = ids

	var key []string
	for _, name := range t.Layout.Key {
		key = append(key, a.newName(name))
	}
	t.Layout.Key = key

	for i, name := range t.Computed {
		t.Computed[i] = a.newName(name)
	}
	t.Computed = append(t.Computed, a.Computed...)
	t.alterExpectations(a)
}

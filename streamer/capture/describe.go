package capture

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// plain returns a layout's description, with no rules and no ids of its own.
func (source *Source) plain(layout *Layout, columnID func(string) int32) *change.Table {
	table := &change.Table{
		Name:       layout.Name,
		Dialect:    source.Dialect,
		Columns:    slices.Clone(layout.Columns),
		Apply:      change.Multiset,
		FullBefore: layout.FullBefore,
		Upsert:     layout.Upsert,
	}
	for i := range table.Columns {
		table.Columns[i].ID = columnID(table.Columns[i].Name)
	}
	for _, name := range layout.Key {
		table.Apply, table.Key, table.PrimaryKey = change.Keyed, append(
			table.Key,
			columnID(name),
		), append(
			table.PrimaryKey,
			columnID(name),
		)
	}
	if layout.Cells {
		table.Apply = change.Cells
	}
	return table
}

func (s *Session) facts(t *Table, layout *Layout) *privacy.Facts {
	facts := &privacy.Facts{
		ID: uint32(t.ID), Name: layout.Name, Alias: layout.Alias, Full: layout.FullBefore, FullFix: layout.FilterFix,
		Describe: func() *change.Table { return s.plain(layout, t.columnID) },
	}
	if layout.FilterFix != "" {
		facts.Identity = layout.Key
	}
	for _, c := range layout.Columns {
		id := t.columnID(c.Name)
		column := privacy.Column{
			Num:       id,
			ID:        id,
			Name:      c.Name,
			Generated: c.Generated,
			Type:      c.Type,
			Unsure:    slices.Contains(layout.Unsure, c.Name),
		}
		if slices.ContainsFunc(t.Computed, func(name string) bool { return strings.EqualFold(name, c.Name) }) {
			column.Generated = cmp.Or(c.Generated, "?")
			column.Unsure = true
		}
		facts.Columns = append(facts.Columns, column)
	}
	return facts
}

func (s *Session) factsOf(catalog Catalog) (facts []*privacy.Facts) {
	for _, layout := range catalog.Tables {
		t := s.entry(layout.Name)
		layout = accumulated(t, layout)
		facts = append(facts, s.facts(t, &layout))
		s.save(t)
	}
	return facts
}

// review applies the settings that are new to the archive.
func (s *Session) review(ctx context.Context) error {
	if s.Database == nil || !s.book.InUse() {
		return nil
	}
	catalog, err := s.Database.Catalog(ctx)
	if err != nil {
		return err
	}
	today := s.factsOf(catalog)
	if err := s.book.Review(today, s.Logger); err != nil {
		return err
	}
	for _, facts := range today {
		if t := s.Table(facts.Name); t != nil {
			s.book.CoverRenames(s.facts(t, &t.Layout), facts)
		}
	}
	return nil
}

// HidesValues reports whether any table may have values that must not be archived.
func (s *Session) HidesValues() bool { return s.book.HidesValues() }

func accumulated(t *Table, layout Layout) Layout {
	if !layout.Accumulates {
		return layout
	}
	columns := slices.Clone(t.Layout.Columns)
	for _, column := range layout.Columns {
		if i := t.Layout.Position(column.Name); i >= 0 {
			columns[i] = column
		} else {
			columns = append(columns, column)
		}
	}
	layout.Columns = columns
	return layout
}

// Describe makes a layout a table's own. What no statement has explained makes the table stale.
func (s *Session) Describe(ctx context.Context, layout Layout) (*Table, error) {
	if t := s.Table(
		layout.Name,
	); t != nil && t.Layout.Version != layout.Version && t.Layout.Version != "" &&
		layout.Version != "" {
		s.stale(t, change.Marker{Stale: "another table has taken its name"})
	}
	t := s.entry(layout.Name)
	marker := change.Marker{}
	if t.Described != nil {
		s.withholdSuspects(t, &layout)
	}
	switch {
	case t.captured():
		layout = accumulated(t, layout)
		if s.Database != nil {
			marker.Stale = unexplained(t, &layout)
		}
	case t.Born, s.Database == nil && t.Described == nil:
		marker = change.Marker{What: "create table", Empty: true}
	default:
		marker, layout = change.Marker{
			What:  "capture table",
			Stale: "it has not been copied yet",
		}, accumulated(
			t,
			layout,
		)
		if lost, err := s.lostHidingTable(ctx); err != nil {
			return nil, err
		} else if lost {
			s.book.WithholdNew(uint32(t.ID))
		}
	}
	if len(s.tables) > s.MaxTables {
		return nil, problem.Newf(
			"choose tables with --include or --exclude, or raise --max-tables",
			"there are more than %d tables",
			s.MaxTables,
		)
	}
	for _, column := range t.Layout.Columns {
		if layout.Position(column.Name) < 0 {
			delete(t.ColumnIDs, column.Name)
		}
	}
	if s.Database == nil && s.book.InUse() && !t.current {
		if err := s.book.ReviewOne(s.facts(t, &layout)); err != nil {
			return nil, err
		}
	}
	t.Layout = layout
	t.Added = nil
	marker.DDL = t.DDL
	return t, s.record(t, marker)
}

// unexplained says why the archived rows may not fit a new layout.
func unexplained(t *Table, layout *Layout) string {
	for _, column := range layout.Columns {
		i := t.Layout.Position(column.Name)
		if i < 0 &&
			!slices.ContainsFunc(t.Added, func(name string) bool { return strings.EqualFold(name, column.Name) }) {
			return "column " + column.Name + " is new, and old rows may have a value for it"
		} else if i >= 0 &&
			(t.Layout.Columns[i].BaseType != column.BaseType || t.Layout.Columns[i].Type != column.Type) {
			return "column " + column.Name + " has another type"
		}
	}
	switch {
	case slices.ContainsFunc(t.Layout.Columns, func(c change.Column) bool { return layout.Position(c.Name) < 0 }):
		return "it has lost a column"
	case !slices.Equal(t.Layout.Key, layout.Key):
		return "its key has changed"
	case len(layout.Cascades) > len(t.Layout.Cascades):
		return "it has a new cascading foreign key"
	}
	return ""
}

// withholdSuspects keeps out the new columns of a table that has lost a hidden one, since that may have been renamed.
func (s *Session) withholdSuspects(t *Table, layout *Layout) {
	// A document's columns are the fields that the rules name.
	if s.Dialect == change.MongoDB || !slices.ContainsFunc(t.Layout.Columns, func(c change.Column) bool {
		return layout.Position(c.Name) < 0 && s.book.Hides(uint32(t.ID), t.ColumnIDs[c.Name])
	}) {
		return
	}
	facts := s.facts(t, layout)
	for _, c := range facts.Columns {
		if t.Layout.Position(c.Name) < 0 {
			s.book.Withhold(facts, c)
		}
	}
}

// lostHidingTable reports whether a table with hidden values has vanished unexplained, so that a new one may be that one.
func (s *Session) lostHidingTable(ctx context.Context) (bool, error) {
	if s.Database == nil || !s.book.HidesValues() {
		return false, nil
	}
	if s.present == nil {
		catalog, err := s.Database.Catalog(ctx)
		if err != nil {
			return false, err
		}
		s.present = namesOf(catalog)
	}
	for name, t := range s.tables {
		if t.captured() && s.Filter.Takes(name) && !s.present[name] && s.book.HidesAny(uint32(t.ID)) {
			return true, nil
		}
	}
	return false, nil
}

// record describes a table by its layout and the rules, and appends a marker if there is anything to tell.
func (s *Session) record(t *Table, marker change.Marker) error {
	defer s.save(t)
	facts := s.facts(t, &t.Layout)
	old := t.Described
	table := facts.Describe()
	s.book.Protect(table, facts, old)
	table.ID = t.ID
	if old != nil {
		table.SchemaID = old.SchemaID
	}
	if reflect.DeepEqual(table, old) {
		table = old
	} else {
		table.SchemaID = s.LastSchemaID + 1
		t.Copy = nil
	}
	if err := table.Validate(); err != nil {
		return problem.New("rename what is not valid UTF-8, or leave the table out with --exclude", err)
	}
	t.current = true
	t.guard = rowfilter.NewGuard(table, s.Keys)
	t.positions = nil
	for _, column := range t.Layout.Columns {
		t.positions = append(t.positions, table.Position(t.ColumnIDs[column.Name]))
	}
	if table == old && !t.Left && marker.Stale == "" {
		return nil
	}
	words, needsCopy := privacy.Changes(old, table)
	if t.captured() {
		if needsCopy {
			marker.Stale = cmp.Or(marker.Stale, StaleRules)
		}
		marker.What = cmp.Or(
			strings.Join(append(privacy.Differences(old, table), words...), "; "),
			marker.Stale,
			"alter table",
		)
		if old.RetentionMillis == 0 && table.RetentionMillis != 0 {
			t.Churned = 1
		}
	} else {
		marker.What = strings.Join(append([]string{marker.What}, words...), "; ")
	}
	if table.Incomplete != "" {
		s.Logger.Error(
			"a table stays stale because of its rules",
			"table",
			table.Name.String(),
			"reason",
			table.Incomplete,
		)
	}
	s.emit(change.Schema, table, marker)
	s.LastSchemaID = max(s.LastSchemaID, table.SchemaID)
	t.Described = table
	t.Left = false
	t.Born = false
	t.DDL = ""
	if marker.Stale != "" {
		s.owe(t, true)
	}
	return nil
}

package capture

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// facts returns what the privacy rules need to know of a table that has this layout.
func (s *Session) facts(t *Table, layout *Layout) *privacy.Facts {
	facts := &privacy.Facts{
		ID:            uint32(t.ID),
		Name:          layout.Name,
		Alias:         layout.Alias,
		FullBefore:    layout.FullBefore,
		FullBeforeFix: layout.FilterFix,
		Preexisting:   layout.Preexisting,
		Describe: func() *change.Table {
			table := s.plainSchema(layout, t.columnID)
			table.ForeignKeys = s.foreignKeysOf(t, layout)
			return table
		},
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
			HoldsRows: isJSON(c),
			Unsure:    slices.Contains(layout.Unsure, c.Name),
		}
		if containsFold(t.Computed, c.Name) {
			// Its expression is not known yet, and may read a hidden column.
			column.Generated = cmp.Or(c.Generated, "?")
			column.Unsure = true
		}
		facts.Columns = append(facts.Columns, column)
	}
	return facts
}

// isJSON reports whether a column has JSON. MariaDB's type of that name is an alias of a kind of longtext.
func isJSON(c change.Column) bool {
	isAlias := strings.HasPrefix(c.SourceType, "longtext") && strings.HasSuffix(c.SourceType, "COLLATE utf8mb4_bin")
	return c.BaseType == "json" || isAlias
}

// withInheritedFields gives a new collection a column for each field that it inherits a rule for.
func (s *Session) withInheritedFields(t *Table, layout Layout) Layout {
	var fields []string
	for _, column := range layout.Columns {
		fields = append(fields, column.Name)
	}
	layout.Columns = mongodoc.Columns(append(fields, s.book.InheritedNames(s.facts(t, &layout))...))
	return layout
}

// factsOf returns the facts of every table in a catalog. Tables and columns that are new get their ids.
func (s *Session) factsOf(catalog TableList) (facts []*privacy.Facts) {
	for _, layout := range catalog.Tables {
		t := s.entry(layout.Name)
		layout = withEarlierColumns(t, layout)
		facts = append(facts, s.facts(t, &layout))
		s.save(t)
	}
	return facts
}

// review checks the settings that are new to the archive against today's tables, and applies them.
func (s *Session) review(ctx context.Context) error {
	if s.Database == nil || !s.book.InUse() {
		return nil
	}
	catalog, err := s.Database.ListTables(ctx)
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

// withholdSuspects keeps out the new columns of a table that has lost a hidden one, since that may have been renamed.
func (s *Session) withholdSuspects(t *Table, layout *Layout) {
	// A document's columns are the fields that the rules name.
	if s.dialectOf(layout) == change.MongoDB {
		return
	}
	lostHidden := slices.ContainsFunc(t.Layout.Columns, func(c change.Column) bool {
		return layout.Position(c.Name) < 0 && s.book.HidesColumn(uint32(t.ID), t.ColumnIDs[c.Name])
	})
	if !lostHidden {
		return
	}

	facts := s.facts(t, layout)
	for _, c := range facts.Columns {
		if t.Layout.Position(c.Name) < 0 {
			s.book.Withhold(facts, c)
		}
	}
}

// lostHidingTable reports whether a table with hidden values has left the catalog, and no statement has said so.
// A table that appears then may be that one under a new name.
func (s *Session) lostHidingTable(ctx context.Context) (bool, error) {
	if s.Database == nil || !s.book.HidesValues() {
		return false, nil
	}
	present, err := s.presentNames(ctx)
	if err != nil {
		return false, err
	}
	for name, t := range s.tables {
		if t.captured() && s.Filter.Takes(name) && !present[name] && s.book.HidesValuesOf(uint32(t.ID)) {
			return true, nil
		}
	}
	return false, nil
}

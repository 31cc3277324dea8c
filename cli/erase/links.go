package erase

import (
	"context"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/tables/rowhistory"
)

// link is a declared one, between two tables of the archive, with the parent's values that have been found.
type link struct {
	child, parent        int64
	column, parentColumn string
	plain, hashed        map[string]bool
}

// having returns the tables that match and have a column, of which there must be one.
func (s *search) having(patterns tablefilter.Patterns, column string) (ids []int64, err error) {
	tables, err := s.view.TablesMatching(patterns)
	for _, table := range tables {
		if _, err = rowhistory.Positions(s.view, table.ID, column); err == nil {
			ids = append(ids, table.ID)
		}
	}
	if len(ids) > 0 {
		return ids, nil
	}
	return nil, err
}

func (s *search) addLinks(entry tableconfig.Entry, declared tableconfig.Link) error {
	children, err := s.having(entry.Patterns, declared.Column)
	if err != nil {
		return err
	}
	parents, err := s.having(declared.Parent, declared.ParentColumn)
	for _, child := range children {
		for _, parent := range parents {
			l := &link{child, parent, declared.Column, declared.ParentColumn, map[string]bool{}, map[string]bool{}}
			// The parent's own rows may have been erased already, or have expired.
			s.links = append(s.links, l)
			if slices.Contains(s.roots, parent) && len(s.Where) == 1 && s.asksFor(parent, l.parentColumn) {
				for _, typed := range s.Where[s.Where.Columns()[0]] {
					l.plain[typed] = true
				}
			}
		}
	}
	return err
}

// asksFor reports whether a condition is on a table's column.
func (s *search) asksFor(table int64, column string) bool {
	wanted, _ := rowhistory.Positions(s.view, table, column)
	return slices.ContainsFunc(s.Where.Columns(), func(name string) bool {
		given, err := rowhistory.Positions(s.view, table, name)
		return err == nil && maps.Equal(given, wanted)
	})
}

// gather adds to a link every value that the parent's column has had in the wanted rows.
func (s *search) gather(ctx context.Context, l *link, lives *rowhistory.Lives) (err error) {
	positions := map[int64]int{}
	for _, relative := range rowhistory.Family(s.view, l.parent) {
		own, _ := rowhistory.Positions(s.view, relative, l.parentColumn) // a relative may lack it
		maps.Copy(positions, own)
	}
	lives.Each(func(life *rowhistory.Life, step rowhistory.Step) {
		at, found := positions[step.Table.SchemaID]
		for _, image := range []change.Row{step.Old, step.New} {
			if err == nil && life.Wanted && found && at >= 0 && len(image) > 0 && image[at].Presence == change.Present {
				err = s.addValue(ctx, l, step.Table, step.Table.Columns[at], image[at].Text)
			}
		}
	})
	return err
}

func (s *search) addValue(ctx context.Context, l *link, table *change.Table, column change.Column, text []byte) error {
	if err := s.Keys.UnlockColumn(ctx, table, column); err != nil {
		return err
	}
	switch column.Mask {
	case "":
		l.plain[string(text)] = true
	case change.Hash:
		l.hashed[string(text)] = true
	case change.Encrypt:
		plain, err := s.Keys.Masker().Decrypt(text)
		l.plain[string(plain)] = true
		return err
	default:
		s.note(
			"column %q of %s is redacted, so its link to %s cannot be followed",
			column.Name,
			table.Shown().Name,
			s.view.Tables[l.child].Source,
		)
	}
	return nil
}

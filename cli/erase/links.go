package erase

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/tables/rowhistory"
)

// link is a foreign key that the settings declare between two tables of the archive. A child's row is erased with the
// parent's row that it refers to.
type link struct {
	child        int64
	childColumn  string
	parent       int64
	parentColumn string
	// plain and hashed hold the values of parentColumn in the rows found so far. Of the hashed ones, the archive has
	// only the hash.
	plain  map[string]bool
	hashed map[string]bool
}

func (l *link) valueCount() int { return len(l.plain) + len(l.hashed) }

// condition selects the child's rows that refer to one of the values.
func (l *link) condition() rowhistory.Condition {
	return rowhistory.Condition{
		Column: l.childColumn,
		Linked: slices.Collect(maps.Keys(l.plain)),
		Hashed: slices.Collect(maps.Keys(l.hashed)),
	}
}

// findLinks resolves the links in the settings to the archive's tables.
func (s *search) findLinks() error {
	for _, entry := range s.Settings.Entries {
		for _, declared := range entry.Links {
			if err := s.addLinks(entry.Patterns, declared); err != nil {
				return fmt.Errorf("the link of %s in %s: %w", declared.Column, entry.Name, err)
			}
		}
	}
	return nil
}

// addLinks adds a link for each pair of tables that a declared one matches.
func (s *search) addLinks(childPatterns tablefilter.Patterns, declared tableconfig.Link) error {
	children, err := s.tablesWithColumn(childPatterns, declared.Column)
	if err != nil {
		return err
	}
	parents, err := s.tablesWithColumn(declared.Parent, declared.ParentColumn)
	if err != nil {
		return err
	}

	for _, child := range children {
		if s.spared[child] {
			continue
		}
		for _, parent := range parents {
			s.links = append(s.links, &link{
				child:        child,
				childColumn:  declared.Column,
				parent:       parent,
				parentColumn: declared.ParentColumn,
				plain:        s.typedValues(parent, declared.ParentColumn),
				hashed:       map[string]bool{},
			})
		}
	}
	return nil
}

// typedValues returns the values that the user gave, if the rows of a table are chosen by this column alone.
// With those, a link finds the children even if the parent's own rows have been erased already, or have expired.
func (s *search) typedValues(table int64, column string) map[string]bool {
	values := map[string]bool{}
	if !s.isNamed(table) || len(s.Where) != 1 || !s.hasConditionOn(table, column) {
		return values
	}
	onlyColumn := s.Where.Columns()[0]
	for _, value := range s.Where[onlyColumn] {
		values[value] = true
	}
	return values
}

// tablesWithColumn returns the ids of the tables that match and have ever had a column. It fails if none has.
func (s *search) tablesWithColumn(patterns tablefilter.Patterns, column string) ([]int64, error) {
	tables, err := s.tablesMatching(patterns)
	if err != nil {
		return nil, err
	}

	var ids []int64
	var noSuchColumn error
	for _, table := range tables {
		if _, err := rowhistory.Positions(s.view, table.ID, column); err != nil {
			noSuchColumn = err
			continue
		}
		ids = append(ids, table.ID)
	}
	if len(ids) == 0 {
		return nil, noSuchColumn
	}
	return ids, nil
}

// hasConditionOn reports whether Where has a condition on a table's column, however the user spelled its name.
func (s *search) hasConditionOn(table int64, column string) bool {
	wanted, _ := rowhistory.Positions(s.view, table, column)
	return slices.ContainsFunc(s.Where.Columns(), func(name string) bool {
		given, err := rowhistory.Positions(s.view, table, name)
		return err == nil && maps.Equal(given, wanted)
	})
}

// followLinks passes the values of a parent's wanted rows to its links, and queues the children that got new ones.
func (s *search) followLinks(ctx context.Context, parent int64, histories *rowhistory.Result) error {
	for _, l := range s.links {
		if l.parent != parent {
			continue
		}
		known := l.valueCount()
		if err := s.collectValues(ctx, l, histories); err != nil {
			return err
		}
		if l.valueCount() > known {
			s.enqueue(l.child)
		}
	}
	return nil
}

// collectValues adds to a link every value that the parent's column has ever had in the wanted rows.
func (s *search) collectValues(ctx context.Context, l *link, histories *rowhistory.Result) error {
	// positions has the column's position in each table schema, by schema id.
	positions := map[int64]int{}
	for _, relative := range rowhistory.RelatedTables(s.view, l.parent) {
		// An error means only that this table of the family lacks the column.
		own, _ := rowhistory.Positions(s.view, relative, l.parentColumn)
		maps.Copy(positions, own)
	}

	var err error
	histories.Each(func(row *rowhistory.Row, entry rowhistory.Entry) {
		position, known := positions[entry.Table.SchemaID]
		if !row.Wanted || !known || position < 0 {
			return
		}
		for _, image := range []change.Row{entry.Old, entry.New} {
			hasValue := len(image) > 0 && image[position].Presence == change.Present
			if err == nil && hasValue {
				err = s.addValue(ctx, l, entry.Table, entry.Table.Columns[position], image[position].Text)
			}
		}
	})
	return err
}

// addValue adds one stored value to a link, and undoes the column's mask as far as that is possible.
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
		if err != nil {
			return err
		}
		l.plain[string(plain)] = true
	default:
		s.plan.note("column %q of %s is redacted, so its link to %s cannot be followed",
			column.Name, table.RootTable().Name, s.view.Tables[l.child].Source)
	}
	return nil
}

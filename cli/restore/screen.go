package restore

import (
	"context"
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/tables/rowstore"
	"github.com/waltrail/waltrail/tables/state"
)

// screen chooses and decrypts a table's rows.
type screen struct {
	archived state.Table
	matcher  rowfilter.Matcher
	// masker is nil if nothing is decrypted.
	masker *mask.Masker
}

func (r *restorer) screenOf(ctx context.Context, table state.Table) (s screen, err error) {
	s.archived = table
	if !r.Whole.Match(table.Name) {
		for _, name := range r.Where.Columns() {
			if len(table.Find(name)) == 0 {
				return s, problem.Newf(
					"restore all of its rows with --whole, or leave it out with --table",
					"table %s has no column %.70q to filter by",
					table.Name,
					name,
				)
			}
		}
		if s.matcher, err = r.Where.BindArchived(ctx, table.Table, r.Keys); err != nil {
			return s, err
		}
	}
	encrypted := slices.ContainsFunc(table.Columns, func(c change.Column) bool { return c.Mask == change.Encrypt })
	if encrypted && (r.Keys.Has(change.Encrypt) || !r.Force) {
		if err := r.Keys.UnlockTable(ctx, table.Table, change.Encrypt); err != nil {
			return s, fmt.Errorf("%w, or restore the ciphertext with --force", err)
		}
		s.masker = r.Keys.Masker()
	}
	return s, nil
}

// restored describes the rows as the target gets them.
func (s screen) restored() state.Table {
	table := s.archived
	table.Table = new(*table.Table)
	table.Columns = slices.Clone(table.Columns)
	for i := range table.Columns {
		switch c := &table.Columns[i]; {
		case c.Mask == change.Encrypt && s.masker != nil:
			c.Mask = ""
		case c.Mask != "":
			c.Type = change.Type{Kind: change.String}
			c.SourceType = "text"
			c.BaseType = "character varying"
		}
	}
	return table
}

func (s screen) reveal(row change.Row) error {
	if s.masker == nil {
		return nil
	}
	return s.masker.Reveal(s.archived.Table, row)
}

func (s screen) rows(ctx context.Context, rows *rowstore.Store, cut state.Cut, visit func(change.Row) error) error {
	return rows.Rows(ctx, s.archived, cut, func(row change.Row) error {
		if !s.matcher.Takes(row) {
			return nil
		}
		if err := s.reveal(row); err != nil {
			return err
		}
		return visit(row)
	})
}

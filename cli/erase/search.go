// Package erase finds every version of some rows, and sees their removal through.
package erase

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowhistory"
)

// Subjects are the rows to erase.
type Subjects struct {
	Tables tablefilter.Patterns
	Where  rowfilter.Filter
	// Settings have the links between tables.
	Settings *tableconfig.Settings
	Keys     *mask.Keyring
	// Force goes on although some versions may be missed.
	Force bool
}

// Plan is what an erasure removes. It holds no row values.
type Plan struct {
	Tables []Table  `json:"tables"`
	Notes  []string `json:"notes"`

	request request.Erase
}

// Table counts one table's rows, those of them that the source still has, and their changes.
type Table struct {
	ID int64 `json:"table_id"`
	change.Name
	Rows    int64 `json:"rows"`
	Live    int64 `json:"live"`
	Changes int64 `json:"changes"`
}

type search struct {
	Subjects
	view  *history.View
	roots []int64
	links []*link
	plan  Plan
	// found is by the table that was traced, and then by the table whose history has the changes.
	found map[int64]map[int64]*findings
}

type findings struct {
	rows, live int64
	seqs       []int64
}

// Search reads the whole history of the tables, and of those that link to them.
func Search(ctx context.Context, archive store.Store, subjects Subjects) (*Plan, error) {
	view, remove, err := history.OpenComplete(ctx, archive)
	if err != nil {
		return nil, err
	}
	defer remove()
	s := &search{
		Subjects: subjects,
		view:     view,
		plan:     Plan{Tables: []Table{}, Notes: []string{}},
		found:    map[int64]map[int64]*findings{},
	}
	if err := s.findTables(); err != nil {
		return nil, err
	}
	queue := slices.Clone(s.roots)
	for _, l := range s.links {
		if len(l.plain) > 0 && !slices.Contains(queue, l.child) {
			queue = append(queue, l.child)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		grown, err := s.trace(ctx, queue[0])
		if err != nil {
			return nil, err
		}
		for _, child := range grown {
			if !slices.Contains(queue[1:], child) {
				queue = append(queue, child)
			}
		}
	}
	s.sumUp()
	return &s.plan, s.check(ctx, archive)
}

func (s *search) findTables() error {
	tables, err := s.view.TablesMatching(s.Tables)
	if err != nil {
		return err
	}
	for _, table := range tables {
		var err error
		for _, column := range s.Where.Columns() {
			if _, missing := rowhistory.Positions(s.view, table.ID, column); missing != nil {
				err = missing
			}
		}
		// A dropped table of the same name may have had other columns.
		if err != nil && (table.Gone == "" || len(tables) == 1) {
			return err
		} else if err == nil {
			s.roots = append(s.roots, table.ID)
		}
	}
	for _, entry := range s.Settings.Entries {
		for _, declared := range entry.Links {
			if err := s.addLinks(entry, declared); err != nil {
				return fmt.Errorf("the link of %s in %s: %w", declared.Column, entry.Name, err)
			}
		}
	}
	return nil
}

func (s *search) selectors(ctx context.Context, table int64) (selectors []*rowhistory.Selector, err error) {
	var alternatives [][]rowhistory.Condition
	if slices.Contains(s.roots, table) {
		alternatives = append(alternatives, rowhistory.Conditions(s.Where))
	}
	for _, l := range s.links {
		if l.child == table && len(l.plain)+len(l.hashed) > 0 {
			alternatives = append(
				alternatives,
				[]rowhistory.Condition{
					{
						Column: l.column,
						Linked: slices.Collect(maps.Keys(l.plain)),
						Hashed: slices.Collect(maps.Keys(l.hashed)),
					},
				},
			)
		}
	}
	for _, conditions := range alternatives {
		selector, err := rowhistory.NewSelector(ctx, s.view, table, conditions, s.Keys)
		if err != nil {
			return nil, err
		}
		for _, column := range selector.Hidden {
			s.note(
				"a rule has hidden column %q of %s at times, so rows of those times are found only by their keys",
				column,
				s.view.Tables[table].Source,
			)
		}
		selectors = append(selectors, selector)
	}
	return selectors, nil
}

// trace finds a table's rows, and returns the tables to which they give new linked values.
func (s *search) trace(ctx context.Context, table int64) (grown []int64, err error) {
	selectors, err := s.selectors(ctx, table)
	if err != nil {
		return nil, err
	}
	takes := func(c *change.Change, image change.Row) bool {
		return slices.ContainsFunc(
			selectors,
			func(selector *rowhistory.Selector) bool { return selector.Takes(c, image) },
		)
	}
	doubts := &doubts{selector: selectors[0], moves: map[int64]bool{}}
	lives, err := rowhistory.Trace(
		ctx,
		s.view,
		rowhistory.Query{
			Tables: rowhistory.Family(s.view, table),
			Whole:  true,
			Wants: func(c *change.Change, image change.Row) bool {
				taken := takes(c, image)
				doubts.see(c, image, taken)
				return taken
			},
		},
	)
	if err != nil {
		return nil, err
	}
	if err := s.weigh(doubts, table, lives); err != nil {
		return nil, err
	}
	s.count(table, lives, takes)
	for _, l := range s.links {
		if known := len(l.plain) + len(l.hashed); l.parent == table {
			if err := s.gather(ctx, l, lives); err != nil {
				return nil, err
			}
			if len(l.plain)+len(l.hashed) > known {
				grown = append(grown, l.child)
			}
		}
	}
	return grown, nil
}

func (s *search) count(table int64, lives *rowhistory.Lives, takes func(*change.Change, change.Row) bool) {
	found := map[int64]*findings{}
	lastIn := map[*rowhistory.Life]*findings{}
	lives.Each(func(life *rowhistory.Life, step rowhistory.Step) {
		if !life.Wanted || step.Op == change.Truncate {
			return
		}
		// Without the tombstone, the other rows in its range would come back.
		if step.Op == change.RangeDelete && !takes(step.Change, agreed(step.Before, step.After)) {
			s.note(
				"a range tombstone of %s stays, with the key values at its ends, since it covers other rows too",
				step.Table.Name,
			)
			return
		}
		in := step.Table.Shown().ID
		if found[in] == nil {
			found[in] = &findings{}
		}
		f := found[in]
		f.seqs = append(f.seqs, step.Seq)
		if lastIn[life] != f {
			f.rows, lastIn[life] = f.rows+1, f
			if life.Live {
				f.live++
			}
		}
	})
	s.found[table] = found
}

// agreed returns the values that two rows share.
func agreed(a, b change.Row) change.Row {
	shared := make(change.Row, len(a))
	for i := range min(len(a), len(b)) {
		if a[i].Equal(b[i]) {
			shared[i] = a[i]
		}
	}
	return shared
}

func (s *search) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(s.plan.Notes, note) {
		s.plan.Notes = append(s.plan.Notes, note)
	}
}

func (s *search) sumUp() {
	sums := map[int64]findings{}
	for _, found := range s.found {
		for id, f := range found {
			// A table that several traces reach has mostly the same rows in each.
			sums[id] = findings{
				max(sums[id].rows, f.rows),
				max(sums[id].live, f.live),
				append(sums[id].seqs, f.seqs...),
			}
		}
	}
	s.plan.request = request.Erase{
		Batch:  s.view.Head.Number,
		Seq:    s.view.Head.LastSeq,
		Tables: map[int64]request.ErasedTable{},
	}
	for _, id := range slices.Sorted(maps.Keys(sums)) {
		erased := request.ErasedTable{Rows: sums[id].rows, Live: sums[id].live, Seqs: request.NewSeqs(sums[id].seqs)}
		s.plan.request.Tables[id] = erased
		s.plan.Tables = append(
			s.plan.Tables,
			Table{id, s.view.Tables[id].Source, erased.Rows, erased.Live, erased.Seqs.Count()},
		)
	}
}

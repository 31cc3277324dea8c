package erase

// The search starts with the tables that the user named, and traces the history of each row that matches. Those rows'
// values in a linked column then select rows of the child tables, and so on. A table is traced again whenever a link
// brings it new values, so the search also ends if links form a cycle.

import (
	"context"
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

// Subjects says which rows to erase: those of Tables that have ever matched Where, and the rows that link to them.
type Subjects struct {
	Tables tablefilter.Patterns
	Where  rowfilter.Filter
	// Settings declare the links between tables.
	Settings *tableconfig.Settings
	// Keys are needed to match values in masked columns.
	Keys *mask.Keyring
	// Force goes on although some versions of the rows may be missed.
	Force bool
}

// search is the state of one call to Search.
type search struct {
	Subjects
	view *history.View
	// namedTables has the ids of the tables to which Where applies.
	namedTables []int64
	links       []*link
	// found goes by the table that was traced, and then by the table whose history has the changes. The two differ
	// where a partition has been attached or detached.
	found map[int64]map[int64]*foundChanges
	plan  Plan
}

// foundChanges is what one trace has found in one table's history.
type foundChanges struct {
	// rows counts the rows, and live those of them that the source still has.
	rows int64
	live int64
	seqs []int64
}

// Search reads the whole history of the tables, and of those that link to them, and returns what is to be erased.
// It writes nothing to the archive. If it has a plan that must not be carried out now, it returns that with the error.
func Search(ctx context.Context, archive store.Store, subjects Subjects) (*Plan, error) {
	view, remove, err := history.OpenComplete(ctx, archive)
	if err != nil {
		return nil, err
	}
	defer remove()

	s := &search{
		Subjects: subjects,
		view:     view,
		found:    map[int64]map[int64]*foundChanges{},
		plan:     Plan{Tables: []Table{}, Notes: []string{}},
	}
	if err := s.findNamedTables(); err != nil {
		return nil, err
	}
	if err := s.findLinks(); err != nil {
		return nil, err
	}
	if err := s.traceAll(ctx); err != nil {
		return nil, err
	}
	s.fillPlan()
	return &s.plan, s.checkAllowed(ctx, archive)
}

func (s *search) findNamedTables() error {
	tables, err := s.view.TablesMatching(s.Tables)
	if err != nil {
		return err
	}
	for _, table := range tables {
		err := s.checkHasColumns(table.ID)
		if err == nil {
			s.namedTables = append(s.namedTables, table.ID)
			continue
		}
		// A dropped table of the same name may have had other columns, which is no mistake of the user's.
		if table.Gone == "" || len(tables) == 1 {
			return err
		}
	}
	return nil
}

// checkHasColumns fails if a table has never had one of the columns in Where. The error is about the last such column.
func (s *search) checkHasColumns(table int64) error {
	for _, column := range slices.Backward(s.Where.Columns()) {
		if _, err := rowhistory.Positions(s.view, table, column); err != nil {
			return err
		}
	}
	return nil
}

func (s *search) isNamed(table int64) bool { return slices.Contains(s.namedTables, table) }

// traceAll traces tables until no link brings new values.
func (s *search) traceAll(ctx context.Context) error {
	queue := slices.Clone(s.namedTables)
	enqueue := func(table int64) {
		if !slices.Contains(queue, table) {
			queue = append(queue, table)
		}
	}
	for _, l := range s.links {
		if l.valueCount() > 0 {
			enqueue(l.child)
		}
	}

	for len(queue) > 0 {
		table := queue[0]
		queue = queue[1:]
		histories, err := s.trace(ctx, table)
		if err != nil {
			return err
		}
		children, err := s.followLinks(ctx, table, histories)
		if err != nil {
			return err
		}
		for _, child := range children {
			enqueue(child)
		}
	}
	return nil
}

// trace finds the histories of a table's rows that are to be erased, and records their changes in found.
func (s *search) trace(ctx context.Context, table int64) (*rowhistory.Result, error) {
	selectors, err := s.selectors(ctx, table)
	if err != nil {
		return nil, err
	}
	matches := func(c *change.Change, image change.Row) bool {
		return slices.ContainsFunc(selectors, func(selector *rowhistory.Selector) bool {
			return selector.Matches(c, image)
		})
	}

	signs := &warningSigns{selector: selectors[0], possibleMoves: map[int64]bool{}}
	histories, err := rowhistory.Trace(ctx, s.view, rowhistory.Query{
		Tables:      rowhistory.RelatedTables(s.view, table),
		VerifyFiles: true,
		Wants: func(c *change.Change, image change.Row) bool {
			matched := matches(c, image)
			signs.observe(c, image, matched)
			return matched
		},
	})
	if err != nil {
		return nil, err
	}

	if err := s.checkNothingMissed(table, signs, histories); err != nil {
		return nil, err
	}
	s.found[table] = s.collectChanges(histories, matches)
	return histories, nil
}

// selectors returns one selector for each way in which a table's rows are chosen: first Where, if the table was named,
// and then each link to it that has values.
func (s *search) selectors(ctx context.Context, table int64) ([]*rowhistory.Selector, error) {
	var alternatives [][]rowhistory.Condition
	if s.isNamed(table) {
		alternatives = append(alternatives, rowhistory.Conditions(s.Where))
	}
	for _, l := range s.links {
		if l.child == table && l.valueCount() > 0 {
			alternatives = append(alternatives, []rowhistory.Condition{l.condition()})
		}
	}

	var selectors []*rowhistory.Selector
	for _, conditions := range alternatives {
		selector, err := rowhistory.NewSelector(ctx, s.view, table, conditions, s.Keys)
		if err != nil {
			return nil, err
		}
		for _, column := range selector.Hidden {
			s.plan.note(
				"a rule has hidden column %q of %s at times, so rows of those times are found only by their keys",
				column, s.view.Tables[table].Source)
		}
		selectors = append(selectors, selector)
	}
	return selectors, nil
}

// collectChanges returns the changes of the wanted rows, by the table whose history has them.
// It leaves out changes that also remove other rows, since those rows would come back without them.
func (s *search) collectChanges(
	histories *rowhistory.Result,
	matches func(*change.Change, change.Row) bool,
) map[int64]*foundChanges {
	byTable := map[int64]*foundChanges{}
	// countedIn has the table in which each row was counted last.
	countedIn := map[*rowhistory.Row]*foundChanges{}
	histories.Each(func(row *rowhistory.Row, entry rowhistory.Entry) {
		if !row.Wanted || entry.Op == change.Truncate {
			return
		}
		// A range covers only wanted rows if the key values that its two ends share are enough to match.
		if entry.Op == change.RangeDelete && !matches(entry.Change, sharedValues(entry.Before, entry.After)) {
			s.plan.note(
				"a range tombstone of %s stays, with the key values at its ends, since it covers other rows too",
				entry.Table.Name)
			return
		}

		table := entry.Table.RootTable().ID
		if byTable[table] == nil {
			byTable[table] = &foundChanges{}
		}
		found := byTable[table]
		found.seqs = append(found.seqs, entry.Seq)
		if countedIn[row] != found {
			countedIn[row] = found
			found.rows++
			if row.Live {
				found.live++
			}
		}
	})
	return byTable
}

// sharedValues returns a row with the values in which a and b agree. The others are absent.
func sharedValues(a, b change.Row) change.Row {
	shared := make(change.Row, len(a))
	for i := range min(len(a), len(b)) {
		if a[i].Equal(b[i]) {
			shared[i] = a[i]
		}
	}
	return shared
}

// fillPlan joins what all the traces have found into the plan and its request.
func (s *search) fillPlan() {
	totals := map[int64]foundChanges{}
	for _, byTable := range s.found {
		for id, found := range byTable {
			// Traces that reach the same table mostly find the same rows there, so their counts are not added up.
			total := totals[id]
			total.rows = max(total.rows, found.rows)
			total.live = max(total.live, found.live)
			total.seqs = append(total.seqs, found.seqs...)
			totals[id] = total
		}
	}

	s.plan.request = request.Erase{
		Batch:  s.view.Head.Number,
		Seq:    s.view.Head.LastSeq,
		Tables: map[int64]request.ErasedTable{},
	}
	for _, id := range slices.Sorted(maps.Keys(totals)) {
		total := totals[id]
		seqs := request.NewSeqs(total.seqs)
		s.plan.request.Tables[id] = request.ErasedTable{Rows: total.rows, Live: total.live, Seqs: seqs}
		s.plan.Tables = append(s.plan.Tables, Table{
			ID:      id,
			Name:    s.view.Tables[id].Source,
			Rows:    total.rows,
			Live:    total.live,
			Changes: seqs.Count(),
		})
	}
}

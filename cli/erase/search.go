package erase

// The search starts with the tables that the user named, and traces the history of each row that matches. Those rows'
// values then select rows of the child tables, by a link or a foreign key, and so on. A table is traced again whenever
// it gets new values, so the search also ends if the tables form a cycle.

import (
	"context"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/request/legalhold"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowhistory"
	"github.com/waltrail/waltrail/tables/succession"
)

// Subjects says what to erase: the rows of Tables that have ever matched Where and the rows that belong to them, or
// else the values of Columns in all rows of Tables.
type Subjects struct {
	Tables  tablefilter.Patterns
	Where   rowfilter.Filter
	Columns []string
	// Texts are values that identify the subjects, besides those in Where.
	Texts []string
	// Spare has the tables that may go on referring to the subjects.
	Spare tablefilter.Patterns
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
	view  *history.View
	lines *succession.Lines
	// namedTables has the ids of the tables to which Where applies.
	namedTables []int64
	holds       legalhold.Holds
	spared      map[int64]bool
	links       []*link
	foreignKeys []*foreignKey
	// queue has the tables that are still to be traced, and traced those that have been searched for rows or columns.
	queue  []int64
	traced map[int64]bool
	// found goes by the table that was traced, and then by the table whose history has the changes. The two differ
	// where a partition has been attached or detached.
	found map[int64]map[int64]*foundChanges
	plan  Plan
	// lastBlanked is the seq of the last change that was counted as losing a value.
	lastBlanked int64
}

// selection reports whether one of a change's images is that of a row that goes.
type selection func(*change.Change, change.Row) bool

// foundChanges is what one trace has found in one table's history.
type foundChanges struct {
	// rows counts the rows, and live those of them that the source still has.
	rows int64
	live int64
	seqs []int64
}

// Search reads the archive, and returns what is to be erased.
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
		lines:    succession.Read(view.Catalog),
		spared:   map[int64]bool{},
		traced:   map[int64]bool{},
		found:    map[int64]map[int64]*foundChanges{},
		plan:     newPlan(view, subjects.Keys),
	}
	if s.holds, err = legalhold.List(ctx, archive); err != nil {
		return nil, err
	}
	if err := s.findSparedTables(); err != nil {
		return nil, err
	}
	if len(s.Tables) > 0 {
		if err := s.findNamedTables(); err != nil {
			return nil, err
		}
	}
	if len(s.Columns) > 0 {
		err = s.findColumns(ctx)
	} else if len(s.Where) > 0 {
		err = s.findRows(ctx)
	}
	if err != nil {
		return nil, err
	}
	if err := s.findTexts(ctx, archive); err != nil {
		return nil, err
	}
	s.plan.summarise(view)
	return &s.plan, s.checkAllowed(ctx, archive)
}

// findRows adds the changes of the rows that match Where, and of those that belong to them, to the request.
func (s *search) findRows(ctx context.Context) error {
	if err := s.findLinks(); err != nil {
		return err
	}
	s.findForeignKeys()
	if err := s.seedForeignKeys(ctx); err != nil {
		return err
	}
	if err := s.traceAll(ctx); err != nil {
		return err
	}
	s.requestFoundChanges()
	return s.checkNoReferences(ctx)
}

// traceAll traces tables until none gets new values.
func (s *search) traceAll(ctx context.Context) error {
	s.enqueue(s.namedTables...)
	for _, l := range s.links {
		if l.valueCount() > 0 {
			s.enqueue(l.child)
		}
	}
	for _, key := range s.foreignKeys {
		if key.followed && len(key.values) > 0 {
			s.enqueue(key.child.heads...)
		}
	}

	for len(s.queue) > 0 {
		table := s.queue[0]
		s.queue = s.queue[1:]
		if err := s.trace(ctx, table); err != nil {
			return err
		}
	}
	return nil
}

func (s *search) enqueue(tables ...int64) {
	for _, table := range tables {
		if !slices.Contains(s.queue, table) {
			s.queue = append(s.queue, table)
		}
	}
}

// trace finds a table's rows that are to be erased, records their changes in found, and passes their values on.
func (s *search) trace(ctx context.Context, table int64) error {
	selectors, err := s.selectors(ctx, table)
	if err != nil {
		return err
	}
	selected := func(c *change.Change, image change.Row) bool {
		return slices.ContainsFunc(selectors, func(one *rowhistory.Selector) bool { return one.Matches(c, image) })
	}
	keys := s.followedKeysOf(table)
	signs := newWarningSigns(selectors)
	query := rowhistory.Query{
		Tables:      rowhistory.RelatedTables(s.view, table),
		VerifyFiles: true,
		Wants: func(c *change.Change, image change.Row) bool {
			refers := func(key *foreignKey) bool { return key.refers(c, image) }
			matched := selected(c, image) || slices.ContainsFunc(keys, refers)
			signs.observe(c, image, matched)
			return matched
		},
	}

	s.traced[table] = true
	s.found[table] = map[int64]*foundChanges{}
	err = rowhistory.TraceInGroups(ctx, s.view, query, func(histories *rowhistory.Result) error {
		s.keepRowsOfOtherParents(histories, keys, selected)
		s.collectChanges(s.found[table], histories, selected)
		if err := s.followLinks(ctx, table, histories); err != nil {
			return err
		}
		return s.followForeignKeys(ctx, table, histories)
	})
	if err != nil {
		return err
	}
	return s.checkNothingMissed(table, signs)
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

// collectChanges adds the changes of the wanted rows to byTable, under the table whose history has them.
// It leaves out changes that also remove other rows, since those rows would come back without them.
func (s *search) collectChanges(byTable map[int64]*foundChanges, histories *rowhistory.Result, matches selection) {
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

// requestFoundChanges joins what all the traces have found into the request.
func (s *search) requestFoundChanges() {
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

	for id, total := range totals {
		seqs := request.NewSeqs(total.seqs)
		s.plan.request.Tables[id] = request.ErasedTable{Rows: total.rows, Live: total.live, Seqs: seqs}
	}
}

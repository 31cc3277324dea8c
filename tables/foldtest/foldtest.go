// Package foldtest has the test cases that every fold of changes into rows must pass. Five packages do that job,
// each in its own way, and they must agree. The tests of each run Cases, and some also run Random.
//
// The main type, Case, is a script that writes one table's changes to an archive, and the rows that must result.
package foldtest

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

// Every case has one table, public.items.
const (
	TableID   = 1
	TableName = "items"
)

// Case is some changes to a table, and the rows that they add up to.
type Case struct {
	Name   string
	Script func(*Script)
	// Want has the rows in any order, each as Line writes it.
	Want []string

	// SQLRefusal, if set, is a part of the error with which the SQL views refuse the case by design.
	SQLRefusal string
	// FollowRefusal is the same for restore --follow.
	FollowRefusal string
	// FollowRefills means that restore --follow cannot apply the changes one by one, and fills the table again.
	FollowRefills bool
}

// Script writes a case's archive.
type Script struct {
	*batchtest.Archive
	observer Observer
}

// Observer lets a fold keep up while a case is written. Either function may be nil.
type Observer struct {
	// CatchUp is called whenever a batch has been written. A fold that works incrementally takes a step then.
	CatchUp func()
	// DDL is given each statement that a copy of the table in PostgreSQL needs in order to follow.
	DDL func(statement string)
}

// CatchUp ends a batch, and lets the observer read it.
func (s *Script) CatchUp() {
	s.Cut()
	if s.observer.CatchUp != nil {
		s.observer.CatchUp()
	}
}

// DDL records a schema change, and returns the new schema.
func (s *Script) DDL(table change.Table, statement string) *change.Table {
	if s.observer.DDL != nil {
		s.observer.DDL(statement)
	}
	return s.Alter(table, change.Marker{What: "alter table", DDL: statement})
}

// Write writes the case's archive to an empty store. The observer's last CatchUp sees all of it.
func (c Case) Write(t testing.TB, archive store.Store, observer Observer) {
	t.Helper()
	script := &Script{Archive: batchtest.New(t, archive), observer: observer}
	c.Script(script)
	script.CatchUp()
}

// Views writes the case's archive in memory, and calls visit with a view of it after each batch. The view is the same
// each time, and is also returned. Visit may be nil.
func (c Case) Views(t testing.TB, visit func(*history.View)) *history.View {
	t.Helper()
	archive := storetest.NewMemory()
	var view *history.View
	c.Write(t, archive, Observer{CatchUp: func() {
		var err error
		if view == nil {
			view, err = history.OpenView(t.Context(), archive)
			require.NoError(t, err)
			err = view.Complete(t.Context(), storetest.NewMemory())
		} else {
			_, err = view.Advance(t.Context())
		}
		require.NoError(t, err)
		if visit != nil {
			visit(view)
		}
	}})
	return view
}

// View writes a script's archive in memory, and returns a view of it.
func View(t testing.TB, script func(*Script)) *history.View {
	t.Helper()
	return Case{Script: script}.Views(t, nil)
}

// Plan returns a view's only table, and the cut at the view's end.
func Plan(t testing.TB, view *history.View) (state.Table, state.Cut) {
	t.Helper()
	cut := state.Cut{Seq: view.Head.CompleteSeq}
	tables := state.Plan(view.Catalog, cut)
	require.Len(t, tables, 1)
	return tables[0], cut
}

// Check fails the test unless the rows are the wanted ones, in any order.
func (c Case) Check(t testing.TB, rows []string) {
	t.Helper()
	require.Equal(t, slices.Sorted(slices.Values(c.Want)), slices.Sorted(slices.Values(rows)))
}

// Line writes a row with | between its values, and with batchtest.Null and batchtest.Unsent for those that it lacks.
func Line(row change.Row) string {
	return strings.Join(batchtest.Texts(row), "|")
}

// Row reverses Line. The empty line is no row at all.
func Row(line string) change.Row {
	if line == "" {
		return nil
	}
	return batchtest.Row(strings.Split(line, "|")...)
}

// Insert returns the insert of a row, which is written as Line does.
func Insert(table *change.Table, after string) change.Change {
	return batchtest.Insert(table, Row(after))
}

// Update returns an update. Before is empty if the source sends no old row.
func Update(table *change.Table, before, after string) change.Change {
	return batchtest.Update(table, Row(before), Row(after))
}

// Delete returns the delete of a row.
func Delete(table *change.Table, before string) change.Change {
	return batchtest.Delete(table, Row(before))
}

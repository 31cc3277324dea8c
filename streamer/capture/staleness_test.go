package capture

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/scaffold"
	"github.com/waltrail/waltrail/streamer/streamertest"
)

// withTables runs a test on a session in which the tables were just created empty. No loop runs beside it.
func withTables(t *testing.T, layouts []Layout, test func(*Session)) {
	use := func(log *streamer.Log, archive streamer.Archive) {
		s := newSource(t, &fakeDatabase{}, "").newSession()
		s.log = log
		s.archive = archive.Store
		s.oversized = scaffold.NewOversized(log, s.Logger, s.wantCopy)
		s.Vitals = archive.Vitals
		s.lsn = streamertest.StartLSN
		for _, layout := range layouts {
			s.Create(layout.Name, "")
			table, err := s.Describe(t.Context(), layout)
			require.NoError(t, err)
			require.False(t, table.Stale)
		}
		test(s)
	}
	streamertest.WithLog(t, storetest.NewMemory(), streamer.Options{}, use)
}

func TestWhichSchemaChangesMakeATableStale(t *testing.T) {
	columns := func(names ...string) func(*Layout) {
		return func(l *Layout) { l.Columns = layoutOf(orders, names...).Columns }
	}
	tests := map[string]struct {
		// statement is what the log showed, and alter how the next layout differs.
		statement Alteration
		alter     func(*Layout)
		stale     bool
	}{
		"nothing":                     {alter: func(*Layout) {}},
		"an added column":             {statement: Alteration{Added: []string{"TOTAL"}}, alter: columns("id", "note", "total")},
		"a column from nowhere":       {alter: columns("id", "note", "total"), stale: true},
		"a dropped column":            {statement: Alteration{Dropped: []string{"Note"}}, alter: columns("id")},
		"a column that vanished":      {alter: columns("id"), stale: true},
		"a renamed column":            {statement: Alteration{Renamed: map[string]string{"note": "memo"}}, alter: columns("id", "memo")},
		"a rename with no statement":  {alter: columns("id", "memo"), stale: true},
		"columns in another order":    {alter: columns("note", "id")},
		"NOT NULL":                    {alter: func(l *Layout) { l.Columns[1].NotNull = true }},
		"another type":                {alter: func(l *Layout) { l.Columns[1].Type.Kind = change.Int64 }, stale: true},
		"another key":                 {alter: func(l *Layout) { l.Key = []string{"note"} }, stale: true},
		"a new cascade":               {alter: func(l *Layout) { l.Cascades = []Cascade{{Parent: items}} }, stale: true},
		"another table of that name":  {alter: func(l *Layout) { l.Version = "2" }, stale: true},
		"a statement that wrote rows": {statement: Alteration{Stale: "it has a default"}, alter: func(*Layout) {}, stale: true},
		"a dropped key": {
			statement: Alteration{Dropped: []string{"id"}},
			alter:     func(l *Layout) { *l = Layout{Name: orders, Columns: l.Columns[1:]} },
			stale:     true,
		},
	}
	original := func() Layout {
		layout := layoutOf(orders, "id", "note")
		layout.Version = "1"
		return layout
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			withTables(t, []Layout{original()}, func(s *Session) {
				require.NoError(t, s.Alter(orders, test.statement))
				layout := original()
				test.alter(&layout)
				table, err := s.Describe(t.Context(), layout)
				require.NoError(t, err)
				require.Equal(t, test.stale, table.Stale)
				require.Equal(t, test.stale, table.NeedsCopy)
			})
		})
	}
}

func TestIDsFollowRenamesAndAreNotReused(t *testing.T) {
	withTables(t, []Layout{layoutOf(orders, "id", "a", "b")}, func(s *Session) {
		swap := Alteration{Renamed: map[string]string{"a": "b", "b": "a"}}
		require.NoError(t, s.Alter(orders, swap))
		require.NoError(t, s.Rename(orders, items, true, ""))
		require.Nil(t, s.Table(orders))
		table := s.Table(items)
		require.EqualValues(t, 1, table.ID)
		require.Equal(t, map[string]int32{"id": 1, "b": 2, "a": 3}, table.ColumnIDs)
		require.False(t, table.Stale)

		s.Create(items, "")
		table, err := s.Describe(t.Context(), layoutOf(items, "id"))
		require.NoError(t, err)
		require.EqualValues(t, 2, table.ID)
	})
}

func TestATableThatLeftIsStaleWhenItComesBack(t *testing.T) {
	withTables(t, []Layout{layoutOf(orders, "id")}, func(s *Session) {
		require.NoError(t, s.Rename(orders, notes, false, ""))
		require.Empty(t, s.Captured())
		require.NoError(t, s.Rename(notes, orders, true, ""))
		table, err := s.Describe(t.Context(), layoutOf(orders, "id"))
		require.NoError(t, err)
		require.EqualValues(t, 1, table.ID)
		require.True(t, table.Stale)
	})
}

func TestAGapMakesEveryTableStaleUnlessItMustStop(t *testing.T) {
	withTables(t, []Layout{layoutOf(orders, "id")}, func(s *Session) {
		s.Create(items, "")
		s.StopAtGap = true
		require.ErrorContains(t, s.Gap("the log was purged", 5, time.Now()), "the log was purged")
		require.False(t, s.Table(orders).Stale)

		s.StopAtGap = false
		require.NoError(t, s.Gap("the log was purged", 5, time.Now()))
		require.EqualValues(t, 5, s.LSN())
		require.True(t, s.Table(orders).Stale)
		created, err := s.Describe(t.Context(), layoutOf(items, "id"))
		require.NoError(t, err)
		require.True(t, created.Stale, "it may have got rows in the gap")
	})
}

func TestACatalogDoesNotUndoALaterStatement(t *testing.T) {
	withTables(t, []Layout{layoutOf(orders, "id"), layoutOf(notes, "id")}, func(s *Session) {
		s.Begin(Transaction{LSN: 200})
		require.NoError(t, s.Rename(orders, items, true, ""))
		s.Commit()

		older := TableList{Tables: []Layout{layoutOf(orders, "id")}}
		require.NoError(t, s.applyCatalog(t.Context(), older, 150))
		require.Nil(t, s.Table(orders))
		require.NotNil(t, s.Table(items))
		require.Nil(t, s.Table(notes), "no later statement explains why the catalog lacks it")
	})
}

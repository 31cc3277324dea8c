package rowhistory

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/foldtest"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

func trace(t *testing.T, view *history.View, query Query) *Result {
	query.Tables = RelatedTables(view, foldtest.TableID)
	result, err := Trace(t.Context(), view, query)
	require.NoError(t, err)
	return result
}

// liveRows returns the last version of each wanted row that still exists, in the table's latest columns.
func liveRows(t *testing.T, view *history.View, result *Result) []string {
	last := map[*Row]Entry{}
	result.Each(func(row *Row, e Entry) {
		endsItsChunk := func(event manifests.MarkerRecord) bool { return event.CopyID == e.CopyID }
		abandoned := e.CopyID != 0 && !slices.ContainsFunc(view.Markers, endsItsChunk)
		if row.Wanted && row.Live && !abandoned {
			last[row] = e
		}
	})

	table, _ := foldtest.Plan(t, view)
	reader := state.NewReader(view.TableSchemas.TableSchema, table.Table, table.Table)
	var lines []string
	for _, e := range last {
		lines = append(lines, foldtest.Line(reader.Project(e.Table.SchemaID, e.New)))
	}
	return lines
}

func everyRow(*change.Change, change.Row) bool { return true }

func TestSharedCases(t *testing.T) {
	for _, c := range foldtest.WithRandom(3) {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			view := c.Views(t, nil)
			c.Check(t, liveRows(t, view, trace(t, view, Query{Wants: everyRow, VerifyFiles: true})))
		})
	}
}

func traceWhere(t *testing.T, view *history.View, column, value string) *Result {
	conditions := []Condition{{Column: column, Typed: []string{value}}}
	selector, err := NewSelector(t.Context(), view, foldtest.TableID, conditions, &mask.Keyring{})
	require.NoError(t, err)
	return trace(t, view, Query{Wants: selector.Matches, Keys: selector.Keys})
}

func TestATraceFromOneKeyFindsTheWholeRow(t *testing.T) {
	for seed := range uint64(2) {
		c := foldtest.Random(100 + seed)
		view := c.Views(t, nil)
		require.NotEmpty(t, c.Want)
		for _, want := range c.Want[:2] {
			id, _, _ := strings.Cut(want, "|")
			require.Contains(t, liveRows(t, view, traceWhere(t, view, "id", id)), want, c.Name)
		}
	}
}

// histories writes each wanted row as a line of its entries, in order of first appearance.
func histories(result *Result) []string {
	var rows []*Row
	entries := map[*Row][]string{}
	result.Each(func(row *Row, e Entry) {
		if entries[row] == nil && row.Wanted {
			rows = append(rows, row)
		}
		entries[row] = append(entries[row], fmt.Sprintf("%c %s>%s", e.Op, foldtest.Line(e.Old), foldtest.Line(e.New)))
	})

	var lines []string
	for _, row := range rows {
		if row.Live {
			entries[row] = append(entries[row], "live")
		}
		lines = append(lines, strings.Join(entries[row], ", "))
	}
	return lines
}

func TestHistories(t *testing.T) {
	keyReused := func(s *foldtest.Script) {
		table := s.Filled(foldtest.Keyed(), "1|a|big", "9|other|z")
		s.Commit(foldtest.Update(table, "1|<unsent>|<unsent>", "2|b|<unsent>"))
		s.CatchUp()
		s.Commit(foldtest.Update(table, "2|<unsent>|<unsent>", "3|c|<unsent>"), foldtest.Insert(table, "1|d|y"))
		s.Commit(foldtest.Delete(table, "3|<unsent>|<unsent>"))
	}
	const movedTwice = "c >1|a|big, u 1|a|big>2|b|big, u 2|b|big>3|c|big, d 3|c|big>"

	for _, test := range []struct {
		name          string
		script        func(*foldtest.Script)
		column, value string
		want          []string
	}{
		{
			name: "a row is followed back through its keys", script: keyReused, column: "id", value: "3",
			want: []string{movedTwice},
		},
		{
			name: "a key that is used again has two rows", script: keyReused, column: "id", value: "1",
			want: []string{movedTwice, "c >1|d|y, live"},
		},
		{
			name: "a row is found by a value that it once had", script: keyReused, column: "name", value: "b",
			want: []string{movedTwice},
		},
		{
			name: "a truncate ends a row", column: "id", value: "1",
			script: func(s *foldtest.Script) {
				s.Commit(batchtest.Truncate(s.Filled(foldtest.Keyed(), "1|a|x")))
			},
			want: []string{"c >1|a|x, t 1|a|x>"},
		},
		{
			name: "a copied row stands at its snapshot", column: "id", value: "1",
			script: func(s *foldtest.Script) {
				table := s.Uncopied(foldtest.Keyed())
				snapshot := s.Snapshot()
				s.Commit(foldtest.Update(table, "", "1|b|<unsent>"))
				s.Chunk(table, change.Marker{FromSeq: snapshot}, "1|a|big")
			},
			want: []string{"r >1|a|big, u 1|a|big>1|b|big, live"},
		},
		{
			name: "values from before a gap are not trusted", column: "id", value: "1",
			script: func(s *foldtest.Script) {
				table := s.Filled(foldtest.Keyed(), "1|a|big")
				s.Gap()
				s.Commit(foldtest.Update(table, "", "1|b|<unsent>"))
			},
			want: []string{"c >1|a|big, u 1|<unsent>|<unsent>>1|b|<unsent>, live"},
		},
		{
			name: "nor are those from before a change that was noticed late", column: "id", value: "1",
			script: func(s *foldtest.Script) {
				table := s.Filled(foldtest.Keyed(), "1|a|big")
				rewritten := change.Marker{Stale: "rewritten", SinceLSN: 1, SinceTime: s.Now}
				s.Commit(foldtest.Update(table, "", "1|b|<unsent>"))
				s.Alter(*table, rewritten)
			},
			want: []string{"c >1|a|big, u 1|<unsent>|<unsent>>1|b|<unsent>, live"},
		},
		{
			name: "an abandoned copy's row belongs to the row", column: "id", value: "1",
			script: func(s *foldtest.Script) {
				table := s.Uncopied(foldtest.Keyed())
				s.CopyRows(table, s.BeginCopy(table), foldtest.Row("1|a|x"))
				s.Chunk(table, change.Marker{FromSeq: s.Snapshot()}, "1|b|x")
			},
			want: []string{"r 1|a|x>1|a|x, r >1|b|x, live"},
		},
		{
			name: "a row that is older than a column has its default", column: "note", value: "old",
			script: func(s *foldtest.Script) {
				table := s.Filled(foldtest.Keyed(), "1|a|x")
				table = s.Alter(foldtest.WithColumn(table, 4, "note", new("old")), change.Marker{})
				s.Commit(foldtest.Insert(table, "2|b|y|new"))
			},
			want: []string{"c >1|a|x, live"},
		},
		{
			name: "all changes to a key of cells are one row", column: "id", value: "1",
			script: func(s *foldtest.Script) {
				schema := foldtest.Keyed()
				schema.Apply = change.Cells
				table := s.Filled(schema, "1|a|x")
				s.Commit(foldtest.Delete(table, "1|<unsent>|<unsent>"), foldtest.Update(table, "", "1|b|<unsent>"))
			},
			want: []string{"c >1|a|x, d 1|<unsent>|<unsent>>, u >1|b|<unsent>, live"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			view := foldtest.View(t, test.script)
			require.Equal(t, test.want, histories(traceWhere(t, view, test.column, test.value)))
		})
	}
}

func TestSelector(t *testing.T) {
	keys, err := mask.NewKeyring("a mask key that is long enough", "")
	require.NoError(t, err)
	hash := func(text string) string { return string(keys.Masker().Text(change.Hash, []byte(text))) }

	// Name is plain at first, then hashed, then redacted. Body is always redacted.
	schemas := map[change.Mask]*change.Table{}
	view := foldtest.View(t, func(s *foldtest.Script) {
		for _, m := range []change.Mask{"", change.Hash, change.Redact} {
			schema := foldtest.Keyed()
			schema.Columns[1].Mask = m
			schema.Columns[2].Mask = change.Redact
			schemas[m] = s.Create(schema)
		}
	})
	newSelector := func(condition Condition) (*Selector, error) {
		return NewSelector(t.Context(), view, foldtest.TableID, []Condition{condition}, keys)
	}

	typed := Condition{Column: "name", Typed: []string{"Ann"}}
	hashed := Condition{Column: "name", Hashed: []string{hash("Ann")}}
	for _, test := range []struct {
		condition          Condition
		mask               change.Mask
		stored             string
		matches, resembles bool
	}{
		{condition: typed, stored: "Ann", matches: true, resembles: true},
		{condition: typed, stored: " ANN ", resembles: true},
		{condition: typed, stored: "Anna"},
		{condition: typed, stored: batchtest.Null},
		{condition: typed, mask: change.Hash, stored: hash("Ann"), matches: true, resembles: true},
		{condition: typed, mask: change.Hash, stored: hash("ann"), resembles: true},
		{condition: typed, mask: change.Redact, stored: "Ann"},
		{condition: hashed, stored: "Ann", matches: true, resembles: true},
		{condition: hashed, mask: change.Hash, stored: hash("Ann"), matches: true, resembles: true},
		{condition: hashed, stored: "Bob"},
	} {
		selector, err := newSelector(test.condition)
		require.NoError(t, err)
		c := batchtest.Insert(schemas[test.mask], batchtest.Row("1", test.stored, "x"))
		require.Equal(t, test.matches, selector.Matches(&c, c.After), "%+v", test)
		require.Equal(t, test.resembles, selector.Resembles(&c, c.After), "%+v", test)
		require.Equal(t, []string{"name"}, selector.Hidden)
		require.Nil(t, selector.Keys)
	}

	selector, err := newSelector(Condition{Column: "id", Typed: []string{"7"}, Linked: []string{"no number"}})
	require.NoError(t, err)
	require.Len(t, selector.Keys, len(schemas))

	_, err = newSelector(Condition{Column: "id", Typed: []string{"no number"}})
	require.Error(t, err)
	_, err = newSelector(Condition{Column: "body", Typed: []string{"x"}})
	require.ErrorContains(t, err, "is redacted")
	_, err = newSelector(Condition{Column: "missing", Typed: []string{"x"}})
	require.ErrorContains(t, err, "no column")
}

func TestChanged(t *testing.T) {
	update := Entry{
		Change: &change.Change{After: foldtest.Row("1|b|<unsent>")},
		Old:    foldtest.Row("1|a|<unsent>"),
		New:    foldtest.Row("1|b|<unsent>"),
	}
	require.Equal(t, []bool{false, true, false}, []bool{update.Changed(0), update.Changed(1), update.Changed(2)})
	require.True(t, Entry{Change: &change.Change{}, Old: update.Old}.Changed(0), "a delete changes every column")
}

func TestMayBeMove(t *testing.T) {
	root := &change.Root{ID: 1}
	low := &change.Table{ID: 2, Root: root}
	high := &change.Table{ID: 3, Root: root}
	deleted := &change.Change{Op: change.Delete, Seq: 5, TxID: 9, Table: low}

	require.True(t, MayBeMove(deleted, &change.Change{Op: change.Insert, Seq: 6, TxID: 9, Table: high}))
	for name, next := range map[string]change.Change{
		"an update":           {Op: change.Update, Seq: 6, TxID: 9, Table: high},
		"not the next change": {Op: change.Insert, Seq: 7, TxID: 9, Table: high},
		"another transaction": {Op: change.Insert, Seq: 6, TxID: 10, Table: high},
		"the same partition":  {Op: change.Insert, Seq: 6, TxID: 9, Table: low},
		"another table":       {Op: change.Insert, Seq: 6, TxID: 9, Table: &change.Table{ID: 4}},
	} {
		require.False(t, MayBeMove(deleted, &next), name)
	}
}

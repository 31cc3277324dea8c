package viewsql

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/foldtest"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

func pastOf(view *history.View) *state.Past {
	return state.Pasts(view.Catalog, state.Cut{Seq: view.Head.CompleteSeq})[foldtest.TableID]
}

// sourceAfter returns the source for foldtest.Keyed after one schema change.
func sourceAfter(t *testing.T, alter func(*change.Table)) Source {
	view := foldtest.View(t, func(s *foldtest.Script) {
		s.Create(foldtest.Keyed())
		altered := foldtest.Keyed()
		alter(&altered)
		s.Alter(altered, change.Marker{What: "alter table"})
	})
	return Source{Catalog: view.Catalog, Table: pastOf(view), Dialect: Trino, History: "items_history"}
}

func TestRefusals(t *testing.T) {
	for reason, alter := range map[string]func(*change.Table){
		"resolved cell by cell": func(table *change.Table) { table.Apply = change.Cells },
		"add up to no rows":     func(table *change.Table) { table.Apply = change.HistoryOnly },
	} {
		source := sourceAfter(t, alter)
		_, err := source.Current()
		require.ErrorIs(t, err, ErrInexact, reason)
		require.ErrorContains(t, err, reason)

		versions, err := source.Versions()
		require.ErrorIs(t, err, ErrInexact, reason)
		require.Greater(t, len(versions.Columns), len(source.Table.Columns), "a refused view keeps its columns")
	}
}

func TestVersionTimesGiveWayToTheTablesOwnColumns(t *testing.T) {
	view, err := sourceAfter(t, func(table *change.Table) { table.Columns[1].Name = "valid_to" }).Versions()
	require.NoError(t, err)
	var names []string
	for _, column := range view.Columns {
		names = append(names, column.Name)
	}
	require.Equal(t, []string{"id", "valid_to", "body", "_valid_from", "_valid_to"}, names[:5])
	require.Contains(t, view.SQL, `e.valid_to AS "_valid_to"`)
}

func TestSpelling(t *testing.T) {
	prices := change.Type{Kind: change.Decimal, Precision: 9, Scale: 2, List: true}
	require.Equal(t, "decimal(9,2)[]", DuckDB.TypeName(prices))
	require.Equal(t, "array(decimal(9,2))", Trino.TypeName(prices))
	require.Equal(t, "array<decimal(9,2)>", Hive.TypeName(prices))
	require.Equal(t, `'it''s'`, Literal("it's"))
	require.Equal(t, `"a ""b"""`, Identifier(`a "b"`))
}

func TestHistoryLeavesOutAColumnThatIsNotSent(t *testing.T) {
	view := sourceAfter(t, func(table *change.Table) { table.Columns[1].Unsent = true }).Changes()
	require.Equal(t, "id", view.Columns[0].Name)
	require.Equal(t, "body", view.Columns[1].Name)
}

package query

import (
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/rowfiles"
)

func TestOnlyTheViewsThatAQueryNamesAreDefined(t *testing.T) {
	archive := batchtest.New(t, storetest.NewMemory())
	archive.Commit(batchtest.Insert(archive.Create(batchtest.Table(1, "orders")), batchtest.Row("1")))
	archive.Create(batchtest.Table(2, "users"))
	archive.Cut()
	viewName := regexp.MustCompile(`CREATE OR REPLACE VIEW "\w+"\."(\w+)"`)

	for sql, want := range map[string][]string{
		"SELECT 1":                          nil,
		"FROM Public.ORDERS":                {"orders"},
		"FROM users_history, changes":       {"users_history", "changes"},
		"FROM users_versions":               {"users_versions"},
		"SELECT * FROM main.schema_changes": {"schema_changes"},
		"SHOW ALL TABLES": {
			"orders", "orders_history", "orders_versions", "users", "users_history", "users_versions", "schema_changes", "changes",
		},
	} {
		options := Options{SQL: sql, Tables: func(change.Name) rowfiles.Options { return rowfiles.Options{} }}
		options.Catalog.Catalog = "none"
		views, err := defineViews(t.Context(), archive.Store, t.TempDir(), options)
		require.NoError(t, err)
		var got []string
		for _, match := range viewName.FindAllStringSubmatch(views.sql.String(), -1) {
			got = append(got, match[1])
		}
		require.Equal(t, want, got, sql)
	}
}

func TestASourceSchemaCannotClashWithDuckDBs(t *testing.T) {
	b := viewBuilder{schemasOf: map[string][]string{}}
	b.define("main", "changes", "SELECT 1")
	b.define(archiveSchema, "changes", "SELECT 2")
	require.Contains(t, b.sql.String(), `VIEW "main_"."changes" AS SELECT 1;`)
	require.Contains(t, b.sql.String(), `VIEW "main"."changes" AS SELECT 2;`)
}

func TestAPathMatchesOnlyItself(t *testing.T) {
	require.Equal(t, `['/it''s/[[]1]/[*][?]', 'b']`, pathList("/it's/[1]/*?", "b"))
}

func TestArguments(t *testing.T) {
	t.Setenv("NO_COLOR", "1")
	setup := []string{"-init", os.DevNull, "-cmd", `.read "views.sql"`}
	require.Equal(t, slices.Concat(setup, []string{"-cmd", ".highlight off"}), arguments("views.sql", Options{}))
	require.Equal(t,
		slices.Concat([]string{"-batch", "-bail"}, setup, []string{"-csv", "-c", " SELECT 1"}),
		arguments("views.sql", Options{SQL: "SELECT 1", Format: CSV}))
}

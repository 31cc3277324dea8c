package restore

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/state"
)

func wholeTable(schema change.Table) state.Table {
	return state.Table{Table: &schema, Parts: []*state.Part{{Table: &schema}}}
}

func TestCopyText(t *testing.T) {
	row := batchtest.Row("a\tb\r\n", "skipped", `\N`, batchtest.Null, "", batchtest.Unsent)
	line := appendCopyLine(nil, row, []int{0, 2, 3, 4, 5})
	require.Equal(t, strings.Join([]string{`a\tb\r\n`, `\\N`, `\N`, ``, `\N`}, "\t")+"\n", string(line))

	table := &target{Table: wholeTable(batchtest.Table(1, "t", "a", "b"))}
	require.Equal(t, `COPY "public"."t" FROM STDIN`, copyStatement(table))
	table.positions = []int{0, 2}
	require.Equal(t, `COPY "public"."t" ("id", "b") FROM STDIN`, copyStatement(table))
}

func TestCreateStatement(t *testing.T) {
	for name, test := range map[string]struct {
		adjust func(*state.Table)
		want   string
	}{
		"plain":       {func(*state.Table) {}, `"a" text, PRIMARY KEY ("id")`},
		"deferrable":  {func(table *state.Table) { table.Deferrable = true }, `"a" text, PRIMARY KEY ("id") DEFERRABLE`},
		"insert-only": {func(table *state.Table) { table.Table.InsertOnly = true }, `"a" text`},
		"generated": {
			func(table *state.Table) { table.Columns[1].Generated = "id::text" },
			`"a" text GENERATED ALWAYS AS (id::text) STORED, PRIMARY KEY ("id")`,
		},
		"generated otherwise in a partition": {
			func(table *state.Table) {
				table.Columns[1].Generated = "id::text"
				table.Parts[0].Table = new(batchtest.Table(2, "partition", "a"))
			},
			`"a" text, PRIMARY KEY ("id")`,
		},
	} {
		table := wholeTable(batchtest.Table(1, "t", "a"))
		test.adjust(&table)
		want := `CREATE TABLE "public"."t" ("id" bigint NOT NULL, ` + test.want + ")"
		require.Equal(t, want, createStatement(table, []string{"bigint", "text"}), name)
	}
}

func TestAnotherSourcesTableGetsPostgresTypes(t *testing.T) {
	table := change.Table{Apply: change.Cells, PrimaryKey: []int32{1}, Columns: []change.Column{
		{Type: change.Type{Kind: change.Float64, List: true}, SourceType: "list<double>", Generated: "f(x)"},
	}}
	usePostgresTypes(&table)
	require.Equal(t, "double precision[]", table.Columns[0].SourceType)
	require.Empty(t, table.Columns[0].Generated)
	require.Empty(t, table.PrimaryKey)
}

func TestWhichTargetTypesKeepValues(t *testing.T) {
	for _, test := range []struct {
		source, target string
		keeps          bool
	}{
		{"integer", "bigint", true},
		{"bigint", "double precision", false},
		{"numeric(10,2)", "numeric", true},
		{"numeric(10,2)", "numeric(10,1)", false},
		{"numeric", "integer", false},
		{"timestamp(3) with time zone", "timestamp with time zone", true},
		{"timestamp with time zone", "date", false},
		{"character(5)", "character", false},
		{"bit(8)", "bit", false},
		{"character varying(20)", "character varying(10)", true},
		{"json", "jsonb", false},
		{"json", "text", true},
	} {
		require.Equal(t, test.keeps, keepsValues(change.Column{SourceType: test.source}, test.target), "%s into %s", test.source, test.target)
	}
	require.True(t, keepsValues(change.Column{SourceType: "public.age", BaseType: "smallint"}, "integer"), "a domain")
}

func TestMatchColumns(t *testing.T) {
	id := targetColumn{Name: "id", Type: "bigint"}
	asDate := targetColumn{Name: "a", Type: "date"}
	for name, test := range map[string]struct {
		mask    change.Mask
		unsent  bool
		force   bool
		columns []targetColumn
		want    []int
		wantErr string
	}{
		"in another order":     {columns: []targetColumn{{Name: "a", Type: "text"}, {Name: "extra"}, id}, want: []int{0, 1}},
		"generated":            {columns: []targetColumn{id, {Name: "a", Type: "text", Generated: true}}, want: []int{0}},
		"missing":              {columns: []targetColumn{id}, wantErr: `has no column "a"`},
		"never sent":           {unsent: true, columns: []targetColumn{id, {Name: "a", Type: "text"}}, wantErr: "does not send its values"},
		"another type":         {columns: []targetColumn{id, asDate}, wantErr: "could be rounded or cut"},
		"another type, forced": {force: true, columns: []targetColumn{id, asDate}, want: []int{0, 1}},
		"masked, forced":       {mask: change.Hash, force: true, columns: []targetColumn{id, asDate}, wantErr: "make it text"},
	} {
		table := &target{Table: wholeTable(batchtest.Table(1, "t", "a"))}
		table.Columns[1].Mask = test.mask
		table.Columns[1].Unsent = test.unsent
		r := &restorer{Options: Options{Force: test.force, Logger: slog.New(slog.DiscardHandler)}}

		err := r.matchColumns(table, test.columns)
		if test.wantErr != "" {
			require.ErrorContains(t, err, test.wantErr, name)
			continue
		}
		require.NoError(t, err, name)
		require.Equal(t, test.want, table.positions, name)
	}
}

func TestTheTargetsErrorsQuoteNoValue(t *testing.T) {
	for code, want := range map[string]string{
		pgerrcode.InvalidTextRepresentation: "a value does not fit",
		pgerrcode.UniqueViolation:           "a row breaks a constraint",
		pgerrcode.ForeignKeyViolation:       "rows refer to rows that are not there",
		pgerrcode.RaiseException:            "the target refused it",
	} {
		err := explain("restore table users", &pgconn.PgError{
			Code:    code,
			Message: `invalid input: "secret"`,
			Detail:  "Key (email)=(secret) already exists.",
			Where:   `COPY users, line 3, column email: "secret"`,
		})
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, `(column "email", SQLSTATE `+code+")")
		require.NotContains(t, err.Error(), "secret")
		require.True(t, problem.IsPermanent(err))
	}

	require.False(t, problem.IsPermanent(explain("commit", &pgconn.PgError{Code: pgerrcode.DeadlockDetected})))
	require.NoError(t, explain("commit", nil))
}

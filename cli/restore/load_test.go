package restore

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

func testOptions(t *testing.T) Options {
	keys, err := mask.NewKeyring("", "")
	require.NoError(t, err)
	return Options{Keys: keys, Logger: slog.New(slog.DiscardHandler)}
}

func patterns(t *testing.T, names ...string) tablefilter.Patterns {
	parsed, err := tablefilter.Parse(names)
	require.NoError(t, err)
	return parsed
}

// memoryLoader keeps each row as a line such as "orders 1 ann".
type memoryLoader struct {
	pending   []string
	committed []string
}

func (*memoryLoader) Dialect() change.Dialect { return change.Postgres }

func (*memoryLoader) Prepare(context.Context, *change.Table) (bool, error) { return true, nil }

func (l *memoryLoader) Fill(_ context.Context, table *change.Table, rows func(func(change.Row) error) error) error {
	return rows(func(row change.Row) error {
		l.pending = append(l.pending, table.Name.Name+" "+strings.Join(batchtest.Texts(row), " "))
		return nil
	})
}

func (l *memoryLoader) Commit(context.Context) error {
	l.committed = l.pending
	return nil
}

func (*memoryLoader) Close() {}

func TestLoadChoosesTablesAndRows(t *testing.T) {
	archive := batchtest.New(t, storetest.NewMemory())
	orders := archive.Create(batchtest.Table(1, "orders", "tenant"))
	plans := archive.Create(batchtest.Table(2, "plans"))
	archive.Commit(batchtest.Insert(orders, batchtest.Row("1", "ann")), batchtest.Insert(plans, batchtest.Row("9")))
	first := moment.Moment{Time: archive.Now}
	archive.Commit(batchtest.Insert(orders, batchtest.Row("2", "bob")))
	second := moment.Moment{Time: archive.Now}
	archive.Commit(batchtest.Delete(orders, batchtest.Row("1", batchtest.Unsent)))
	archive.Alter(*plans, change.Marker{What: "rewrite", Stale: "rewritten"})
	archive.Cut()
	onlyBob := rowfilter.Filter{"tenant": {"bob"}}

	for name, test := range map[string]struct {
		options Options
		want    []string
		wantErr string
	}{
		"at a moment":           {options: Options{At: first}, want: []string{"orders 1 ann", "plans 9"}},
		"one table":             {options: Options{Tables: patterns(t, "orders")}, want: []string{"orders 2 bob"}},
		"some rows":             {options: Options{At: second, Where: onlyBob, Whole: patterns(t, "plans")}, want: []string{"orders 2 bob", "plans 9"}},
		"a stale table, forced": {options: Options{Force: true}, want: []string{"orders 2 bob", "plans 9"}},
		"a stale table":         {wantErr: "table public.plans is stale"},
		"no column to filter":   {options: Options{At: second, Where: onlyBob}, wantErr: `public.plans has no column "tenant"`},
		"an unknown table":      {options: Options{Tables: patterns(t, "odrers")}, wantErr: "no table matches"},
	} {
		t.Run(name, func(t *testing.T) {
			defaults := testOptions(t)
			test.options.Keys = defaults.Keys
			test.options.Logger = defaults.Logger
			loader := &memoryLoader{}

			result, err := Load(t.Context(), archive.Store, loader, test.options)
			require.ElementsMatch(t, test.want, loader.committed)
			if test.wantErr != "" {
				require.ErrorContains(t, err, test.wantErr)
				return
			}
			require.NoError(t, err)
			require.EqualValues(t, 1, result.Tables[0].Rows)
		})
	}
}

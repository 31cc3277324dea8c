//go:build integration

package viewsql

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/foldtest"
	"github.com/waltrail/waltrail/tables/history"
)

// onDisk copies a view's history files to a folder, and returns a source that reads them by field id.
func onDisk(t *testing.T, view *history.View) Source {
	folder := t.TempDir()
	for i, file := range view.Files[foldtest.TableID] {
		content, err := store.Read(t.Context(), view.StoreOf(file), file.Key)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(folder, fmt.Sprint(i, ".parquet")), content, 0o600))
	}

	fields := parquet.HistorySystemFields()
	for _, f := range view.Tables[foldtest.TableID].Fields {
		fields = append(fields, f.Field)
	}
	var schema []string
	for _, f := range fields {
		schema = append(schema, fmt.Sprintf("%d: {name: %s, type: %s, default_value: NULL}",
			f.ID, Literal(f.Name), Literal(DuckDB.TypeName(f.Type))))
	}

	files := Literal(filepath.Join(folder, "*.parquet"))
	rows := fmt.Sprintf("read_parquet(%s, hive_partitioning = false, schema = MAP {%s})", files, strings.Join(schema, ", "))
	return Source{Catalog: view.Catalog, Table: pastOf(view), Dialect: DuckDB, History: rows}
}

// runSQL returns a query's rows as foldtest.Line writes them, or DuckDB's error.
func runSQL(t *testing.T, sql string) ([]string, error) {
	command := exec.CommandContext(t.Context(), testenv.Program(t, "duckdb"),
		"-batch", "-init", os.DevNull, "-list", "-noheader", "-bail", "-nullvalue", batchtest.Null)
	command.Stdin = strings.NewReader("SET autoinstall_known_extensions = false;\n" + sql + ";\n")
	var stderr strings.Builder
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, stderr.String())
	}
	return strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' }), nil
}

func currentRows(t *testing.T, source Source) ([]string, error) {
	view, err := source.Current()
	if err != nil {
		return nil, err
	}
	return runSQL(t, view.SQL)
}

func ownColumns(source Source) string {
	var names []string
	for _, field := range source.Table.Fields(source.Catalog) {
		names = append(names, Identifier(field.Name))
	}
	return strings.Join(names, ", ")
}

func TestSharedCases(t *testing.T) {
	for _, c := range foldtest.WithRandom(3) {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			source := onDisk(t, c.Views(t, nil))
			rows, err := currentRows(t, source)
			if c.SQLRefusal != "" {
				require.ErrorContains(t, err, "cannot be exact, because "+c.SQLRefusal)
				return
			}
			require.NoError(t, err)
			c.Check(t, rows)

			versions, err := source.Versions()
			require.NoError(t, err)
			rows, err = runSQL(t, fmt.Sprintf("SELECT %s FROM (%s) WHERE valid_to IS NULL", ownColumns(source), versions.SQL))
			require.NoError(t, err)
			c.Check(t, rows)

			_, err = runSQL(t, source.Changes().SQL)
			require.NoError(t, err)
		})
	}
}

func TestVersionsSayWhenEachWasValid(t *testing.T) {
	view := foldtest.View(t, func(s *foldtest.Script) {
		table := s.Create(foldtest.Keyed())
		// The commits are at seconds 1 to 5.
		s.Now = time.Unix(0, 0)
		for _, c := range []change.Change{
			foldtest.Insert(table, "1|a|big"),
			foldtest.Update(table, "", "1|b|<unsent>"),
			foldtest.Update(table, "1|<unsent>|<unsent>", "2|c|x"),
			batchtest.Truncate(table),
			foldtest.Insert(table, "2|d|y"),
		} {
			s.Commit(c)
		}
	})
	versions, err := onDisk(t, view).Versions()
	require.NoError(t, err)

	rows, err := runSQL(t, "SELECT id, name, body, epoch_ms(valid_from), epoch_ms(valid_to) FROM ("+versions.SQL+") ORDER BY 4")
	require.NoError(t, err)
	require.Equal(t, []string{"1|a|big|1000|2000", "1|b|big|2000|3000", "2|c|x|3000|4000", "2|d|y|5000|<null>"}, rows)
}

package succession

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

// catalogOf makes a catalog from steps such as "1 create a", "1 name b", "1 drop" and "0 wait".
// The nth step has the seq 10·n.
func catalogOf(script string) *manifests.Catalog {
	catalog := manifests.NewCatalog()
	now := time.Unix(0, 0)
	for i, step := range strings.Split(script, ", ") {
		var id int64
		var verb, name string
		_, _ = fmt.Sscan(step, &id, &verb, &name) // some steps have no name
		if verb == "wait" {
			now = now.Add(maxVacancy + time.Second)
			continue
		}

		schema := batchtest.Table(id, name)
		schema.SchemaID = int64(i + 1)
		catalog.TableSchemas[schema.SchemaID] = &parquet.Binding{Table: &schema}
		marker := manifests.MarkerRecord{Seq: 10 * schema.SchemaID, Op: "s", SchemaID: schema.SchemaID, Time: now}
		marker.Empty = verb == "create"
		marker.Gone = map[string]string{"drop": change.Dropped, "leave": change.Left}[verb]
		catalog.Markers = append(catalog.Markers, marker)
	}
	return catalog
}

func spell(line Line) string {
	var spans []string
	for _, span := range line {
		spans = append(spans, fmt.Sprintf("%d:%d-%d", span.Table, span.Start.Seq, span.End.Seq))
	}
	return strings.Join(spans, " ")
}

const swapScript = "1 name a, 2 create new, 1 name old, 2 name a"

func TestLines(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		script string
		// want has the line of each table, from id 1 on.
		want []string
	}{
		"a rename":         {"1 name a, 1 name b", []string{"1:0-0"}},
		"a swap":           {swapScript, []string{"1:0-0", "1:0-30 2:40-0"}},
		"drop, rename":     {"1 name a, 2 create new, 1 drop, 2 name a", []string{"1:0-0", "1:0-30 2:40-0"}},
		"drop, create":     {"1 name a, 1 drop, 2 create a", []string{"1:0-0", "2:0-0"}},
		"rename, create":   {"1 name a, 1 name old, 2 create a", []string{"1:0-0", "1:0-20 2:30-0"}},
		"a hidden rebuild": {"1 name a, 1 leave, 0 wait, 2 name a", []string{"1:0-0", "1:0-20 2:40-0"}},
		"a long vacancy":   {"1 name a, 2 name b, 1 drop, 0 wait, 2 name a", []string{"1:0-0", "2:0-0"}},
		"a return":         {"1 name a, 1 leave, 1 name a", []string{"1:0-0"}},
		"noticed late":     {"1 name a, 2 name new, 2 name a, 1 name old", []string{"1:0-0", "1:0-30 2:30-0"}},
		"twice, with the same working names": {
			swapScript + ", 1 drop, 3 create new, 2 name old, 3 name a",
			[]string{"1:0-0", "1:0-30 2:40-0", "1:0-30 2:40-70 3:80-0"},
		},
		"there and back": {
			swapScript + ", 2 name new, 1 name a",
			[]string{"1:0-30 2:40-50 1:60-0", "1:0-30 2:40-0"},
		},
		"an exchange": {
			"1 name a, 2 name b, 1 name tmp, 2 name a, 1 name b",
			[]string{"2:0-40 1:50-0", "1:0-30 2:40-0"},
		},
		"another table passes through the same names": {
			swapScript + ", 1 drop, 3 name b, 4 create new, 3 name old, 4 name b",
			[]string{"1:0-0", "1:0-30 2:40-0", "3:0-0", "3:0-80 4:90-0"},
		},
	} {
		lines := Read(catalogOf(test.script))
		for i, want := range test.want {
			require.Equal(t, want, spell(lines.Of(int64(i+1))), "%s: table %d", name, i+1)
		}
	}
}

func TestANewTableWithOtherColumnsIsAStranger(t *testing.T) {
	t.Parallel()
	catalog := catalogOf("1 name a, 1 name old, 2 create a")
	catalog.TableSchemas[3].Columns[0].Name = "other"
	require.Len(t, Read(catalog).Of(2), 1)
}

func TestHeirsAndKin(t *testing.T) {
	t.Parallel()
	lines := Read(catalogOf(swapScript + ", 3 create new, 2 name older, 3 name a, 4 name b"))
	for at, want := range map[[2]int64]int64{{1, 15}: 3, {1, 35}: 1, {2, 25}: 0, {2, 45}: 3, {2, 65}: 2, {3, 55}: 0} {
		heir, found := lines.Heir(at[0], at[1])
		require.Equal(t, want, heir, at)
		require.Equal(t, want != 0, found, at)
	}
	require.Equal(t, []int64{1, 2, 3}, lines.Kin(1))
	require.Equal(t, []int64{4}, lines.Kin(4))

	heir, _ := Read(catalogOf("1 name log, 1 name log_1, 2 create log")).Heir(1, 15)
	require.EqualValues(t, 1, heir, "a table that is rotated keeps its rows")
}

func TestColumnsGoByName(t *testing.T) {
	t.Parallel()
	old := batchtest.Table(1, "a", "kept", "gone", "Folded")
	rebuilt := batchtest.Table(2, "a", "added", "folded", "kept")
	columns := Line{{Table: 1, Last: &old}, {Table: 2, First: &rebuilt}}.Columns()
	for id, want := range map[int32]int32{1: 1, 2: 4, 3: idsPerTable + 3, 4: 3} {
		require.Equal(t, want, columns.ID(1, id))
		require.Equal(t, id, columns.ID(2, id))
	}
}

func TestColumnSwaps(t *testing.T) {
	t.Parallel()
	// Each schema lists the names of columns 2, 3 and so on, with a dash for one that is gone.
	swapsOf := func(schemas ...string) Swaps {
		var bindings []*parquet.Binding
		for i, names := range schemas {
			schema := batchtest.Table(1, "a")
			schema.SchemaID = int64(i + 1)
			for position, name := range strings.Fields(names) {
				if name != "-" {
					schema.Columns = append(schema.Columns, change.Column{ID: int32(position + 2), Name: name})
				}
			}
			bindings = append(bindings, &parquet.Binding{Table: &schema})
		}
		return swapsWithin(bindings)
	}

	twice := swapsOf("v", "v new", "- new", "- v", "- v new", "- - v")
	for schemaID, holder := range map[int64]int32{1: 2, 2: 2, 3: 3, 4: 3, 5: 3, 6: 4} {
		require.EqualValues(t, 4, twice.Latest(holder, schemaID), schemaID)
	}
	require.Negative(t, twice.Latest(3, 2))
	require.Empty(t, swapsOf("v", "-", "- v"), "a new column has no past")
	require.Empty(t, swapsOf("v w", "w v"), "columns that exchange names keep their own")
}

package parquet

import (
	"fmt"
	"io"
	"math/big"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv"
)

// typedTable binds a column of each type to a field of its own. The first is the key.
func typedTable(types ...change.Type) (HistoryFooter, *Binding) {
	binding := &Binding{Table: textTable(1, len(types))}
	footer := HistoryFooter{Table: 1, Key: []int32{FirstFieldID}}
	for i, t := range types {
		binding.Columns[i].Type = t
		field := Field{
			ID:   int32(FirstFieldID + 2*i),
			Name: binding.Columns[i].Name,
			Type: StoredType(binding.Columns[i]),
		}
		footer.Fields = append(footer.Fields, field)
		binding.FieldIDs = append(binding.FieldIDs, field.ID)
	}
	return footer, binding
}

// roundTrip writes changes, demands the same ones back, and returns the file.
func roundTrip(t testing.TB, footer HistoryFooter, binding *Binding, changes []*change.Change) []byte {
	t.Helper()
	file, err := store.NewScratch()
	require.NoError(t, err)
	defer file.Close()
	writer, err := NewHistoryWriter(file, footer, Bindings{1: binding})
	require.NoError(t, err)
	for _, c := range changes {
		require.NoError(t, writer.Append(c))
	}
	require.NoError(t, writer.Close())
	history, err := OpenHistory("key", file)
	require.NoError(t, err)
	require.NoError(t, history.Scan(Bindings{1: binding}, func(c *change.Change) error {
		if got, want := spell(c), spell(changes[0]); got != want {
			t.Fatalf("\n got %.900s\nwant %.900s", got, want)
		}
		changes = changes[1:]
		return nil
	}))
	if len(changes) > 0 {
		t.Fatalf("%d changes are missing", len(changes))
	}
	content, err := io.ReadAll(io.NewSectionReader(file, 0, file.Size()))
	require.NoError(t, err)
	return content
}

func everyType() (types []change.Type) {
	for _, list := range []bool{false, true} {
		for _, kind := range []change.Kind{
			change.Bool, change.Int32, change.Int64, change.Float32, change.Float64, change.Decimal, change.Date,
			change.Timestamp, change.TimestampTZ, change.Bytes, change.String, "unknown",
		} {
			types = append(types, change.Type{Kind: kind, List: list})
		}
		for _, bounds := range [][2]int{{4, -2}, {2, 5}, {9, 2}, {18, 0}, {19, 19}, {38, 0}, {60, 20}, {1000, 1000}} {
			types = append(types, change.Type{Kind: change.Decimal, Precision: bounds[0], Scale: bounds[1], List: list})
		}
	}
	return types
}

func inserts(table *change.Table, count int, text func(row, column int) string) (changes []*change.Change) {
	for row := range count {
		c := &change.Change{Seq: int64(row + 1), Op: change.Insert, Table: table}
		for column := range table.Columns {
			c.After = append(c.After, change.Text([]byte(text(row, column))))
		}
		changes = append(changes, c)
	}
	return changes
}

// FuzzAnyTextSurvivesAnyType also runs with fields that were promoted.
func FuzzAnyTextSurvivesAnyType(f *testing.F) {
	for _, text := range []string{
		"", "t", "-0", "007", "1.50", "-0.00042", "NaN", "-Infinity", "1e-45", "99.99999999999999999", strings.Repeat("9", 38), "-infinity",
		"0001-02-29 BC", "2023-02-31", "294276-12-31 23:59:59.999999+00", `\x00FF`, "\xff", `NULL,"",NaN,1`, "{1},{2}",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		footer, binding := typedTable(everyType()...)
		changes := inserts(binding.Table, 2, func(row, _ int) string { return []string{text, "{" + text + "}"}[row] })
		roundTrip(t, footer, binding, changes)
		for i := range footer.Fields {
			switch field := &footer.Fields[i].Type; field.Kind {
			case change.Int32:
				field.Kind = change.Int64
			case change.Float32:
				field.Kind = change.Float64
			case change.Decimal:
				field.Precision = min(field.Precision+10, pgtext.MaxPrecision)
			}
		}
		roundTrip(t, footer, binding, changes)
	})
}

func TestHistoryGivesBackEveryKindOfChange(t *testing.T) {
	footer, binding := typedTable(everyType()...)
	binding.Columns[3].Unsent = true
	random := rand.New(rand.NewPCG(4, 4))
	var rows, events []*change.Change
	for seq := range int64(600) {
		c := randomChange(random, seq, []*change.Table{binding.Table})
		if !c.Op.IsRow() {
			events = append(events, c)
			continue
		}
		for _, image := range []change.Row{c.Before, c.After} {
			if len(image) > 0 && c.Op != change.Copied {
				image[3] = change.Value{}
			}
		}
		rows = append(rows, c)
	}
	checkEncodings(t, roundTrip(t, footer, binding, rows))
	checkEncodings(t, roundTrip(t, HistoryFooter{}, binding, events))
}

func TestDecimalsAreTheNearestValue(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	digits := func(count int) string {
		text := make([]byte, count)
		for i := range text {
			text[i] = "0123456789999"[random.IntN(13)]
		}
		return string(text)
	}
	var texts, want []string
	for range 2000 {
		text := []string{"", "-"}[random.IntN(2)] + "1" + digits(random.IntN(26)) + "." + digits(1+random.IntN(20))
		exact, _ := new(big.Rat).SetString(text)
		texts = append(texts, text)
		want = append(want, exact.FloatString(freeScale))
	}
	footer, binding := typedTable(change.Type{Kind: change.Decimal})
	path := checkEncodings(
		t,
		roundTrip(
			t,
			footer,
			binding,
			inserts(binding.Table, len(texts), func(row, _ int) string { return texts[row] }),
		),
	)
	for i, got := range strings.Split(testenv.DuckDB(t, "SELECT c0 FROM '"+path+"' ORDER BY _seq"), "\n") {
		if got != want[i] {
			t.Fatalf("%s became %s, want %s", texts[i], got, want[i])
		}
	}
}

func TestStatisticsBloomFiltersAndFieldIDs(t *testing.T) {
	footer, binding := typedTable(
		change.Type{Kind: change.Int64},
		change.Type{Kind: change.Decimal},
		change.Type{Kind: change.String},
		change.Type{Kind: change.String},
	)
	path := checkEncodings(
		t,
		roundTrip(t, footer, binding, inserts(binding.Table, groupRows+10, func(row, column int) string {
			if column == 3 && row == 0 {
				return strings.Repeat("z", 1<<20)
			}
			return fmt.Sprint(2*row - 10)
		})),
	)
	for sql, want := range map[string]string{
		"SELECT string_agg(field_id, ' ') FROM parquet_schema('%s') WHERE name IN ('c0', 'c3', '_seq', '_exact')":                                              "100 106 1 14",
		"SELECT stats_min_value::decimal(9,0), stats_max_value::decimal(9,0) FROM parquet_metadata('%s') WHERE column_id < 2 ORDER BY row_group_id, column_id": "-10|131060\n-10|131060\n131062|131080\n131062|131080",
		"SELECT stats_min_value, stats_max_value FROM parquet_metadata('%s') WHERE column_id IN (2, 3) ORDER BY row_group_id, column_id":                       "-10|99998\nNULL|NULL\n131062|131080\n131062|131080",
		"SELECT bloom_filter_excludes FROM parquet_bloom_probe('%s', 'c0', 500) ORDER BY row_group_id":                                                         "false\ntrue",
		"SELECT bloom_filter_excludes FROM parquet_bloom_probe('%s', 'c0', 501) ORDER BY row_group_id":                                                         "true\ntrue",
		"SELECT count(*) FROM '%s' WHERE c0 = 500 AND c1 = 500 AND c2 = '500' AND c3 = '500'":                                                                  "1",
	} {
		if got := testenv.DuckDB(t, fmt.Sprintf(sql, path)); got != want {
			t.Errorf("%s:\n got %s\nwant %s", sql, got, want)
		}
	}
}

func TestKeysOfEveryTypeAreFoundThroughTheirBloomFilters(t *testing.T) {
	for text, key := range map[string]change.Type{
		"-7": {Kind: change.Int32}, "1.25": {Kind: change.Decimal}, "-1.25": {Kind: change.Decimal, Precision: 5, Scale: 2}, "2024-02-29": {Kind: change.Date},
		"2024-02-29 01:02:03": {Kind: change.Timestamp}, "2024-02-29 01:02:03+00": {Kind: change.TimestampTZ}, `\x00`: {Kind: change.Bytes}, "é": {Kind: change.String},
		"t": {Kind: change.Bool}, "0.5": {Kind: change.Float64},
	} {
		footer, binding := typedTable(key)
		path := checkEncodings(
			t,
			roundTrip(t, footer, binding, inserts(binding.Table, 1, func(int, int) string { return text })),
		)
		if got := testenv.DuckDB(t, fmt.Sprintf("SELECT count(*) FROM '%s' WHERE c0 = '%s'", path, text)); got != "1" {
			t.Errorf("%v: %s rows", key, got)
		}
	}
}

func TestDuckDBReadsPathsAndAnOutgrownDictionary(t *testing.T) {
	footer, binding := typedTable(
		change.Type{Kind: change.Int64},
		change.Type{Kind: change.String},
		change.Type{Kind: change.Int32, List: true},
	)
	path := filepath.Join(t.TempDir(), "history.parquet")
	require.NoError(
		t,
		os.WriteFile(path, roundTrip(t, footer, binding, inserts(binding.Table, 60000, func(row, column int) string {
			// The strings repeat at first, and then never.
			return []string{fmt.Sprint(row), fmt.Sprintf("%0100d", max(row, 20000)), "{1,2}"}[column]
		})), 0o600),
	)
	got := testenv.DuckDB(
		t,
		strings.NewReplacer("$file", path, "$1", footer.Fields[1].Name, "$2", footer.Fields[2].Name).Replace(`
		SELECT count(DISTINCT $1), sum($1::BIGINT) FROM '$file';
		SELECT bool_or(encodings LIKE '%DICTIONARY%' AND encodings LIKE '%PLAIN%') FROM parquet_metadata('$file') WHERE path_in_schema = '$1';
		SELECT count(DISTINCT path_in_schema) FROM parquet_metadata('$file') WHERE path_in_schema IN ('$2, list, element', '_before, key_value, key')`),
	)
	if want := "40000|1999980000\ntrue\n2"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

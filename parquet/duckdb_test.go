//go:build integration

package parquet

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/testenv"
)

// These tests have DuckDB read our files, or use files that are too large for a unit test.

// duckFile is a Parquet file on disk.
type duckFile struct {
	t    *testing.T
	path string
}

// saveForDuckDB stores a file, and checks that it has only the codec and encodings that Athena, Trino and Iceberg's
// Java reader all accept.
func saveForDuckDB(t *testing.T, content []byte) duckFile {
	file := duckFile{t: t, path: filepath.Join(t.TempDir(), "file.parquet")}
	require.NoError(t, os.WriteFile(file.path, content, 0o600))
	file.expect("ZSTD|true", `
		SELECT DISTINCT compression, list_has_all(['PLAIN', 'RLE', 'RLE_DICTIONARY'], split(encodings, ', '))
		FROM parquet_metadata($file)`)
	return file
}

// query runs SQL in which $file stands for the file.
func (f duckFile) query(sql string) string {
	return testenv.DuckDB(f.t, strings.ReplaceAll(sql, "$file", "'"+f.path+"'"))
}

func (f duckFile) expect(want, sql string) {
	f.t.Helper()
	require.Equal(f.t, want, f.query(sql), sql)
}

func TestLargeBatchesGiveBackWhatWasWritten(t *testing.T) { roundTripBatches(t, 12) }

func TestBatchEncodings(t *testing.T) { saveForDuckDB(t, smallBatch(t)) }

func TestHistoryEncodings(t *testing.T) {
	tableFile, eventsFile := roundTripEveryKind(t, 600)
	saveForDuckDB(t, tableFile)
	saveForDuckDB(t, eventsFile)
}

func TestDecimalsAreTheNearestValue(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	// Extra nines make rounding carry over.
	digits := func(count int) string {
		text := make([]byte, count)
		for i := range text {
			text[i] = "0123456789999"[random.IntN(13)]
		}
		return string(text)
	}
	var texts, want []string
	for range 2000 {
		sign := []string{"", "-"}[random.IntN(2)]
		text := sign + "1" + digits(random.IntN(26)) + "." + digits(1+random.IntN(20))
		exact, _ := new(big.Rat).SetString(text)
		texts = append(texts, text)
		want = append(want, exact.FloatString(freeScale))
	}

	footer, binding := typedTable(change.Type{Kind: change.Decimal})
	changes := inserts(binding.Table, len(texts), func(row, _ int) string { return texts[row] })
	file := saveForDuckDB(t, roundTrip(t, footer, binding, changes))
	require.Equal(t, want, strings.Split(file.query("SELECT c0 FROM $file ORDER BY _seq"), "\n"))
}

func TestStatisticsBloomFiltersAndFieldIDs(t *testing.T) {
	footer, binding := typedTable(
		change.Type{Kind: change.Int64},
		change.Type{Kind: change.Decimal},
		change.Type{Kind: change.String},
		change.Type{Kind: change.String},
	)
	// There are two row groups of even numbers. In the first, c3 has a value that is too long for a bound.
	changes := inserts(binding.Table, groupRows+10, func(row, column int) string {
		if column == 3 && row == 0 {
			return strings.Repeat("z", 1<<20)
		}
		return fmt.Sprint(2*row - 10)
	})
	file := saveForDuckDB(t, roundTrip(t, footer, binding, changes))

	file.expect("100 106 1 14", `
		SELECT string_agg(field_id, ' ') FROM parquet_schema($file) WHERE name IN ('c0', 'c3', '_seq', '_exact')`)
	file.expect("-10|131060\n-10|131060\n131062|131080\n131062|131080", `
		SELECT stats_min_value::decimal(9,0), stats_max_value::decimal(9,0)
		FROM parquet_metadata($file) WHERE column_id < 2 ORDER BY row_group_id, column_id`)
	file.expect("-10|99998\nNULL|NULL\n131062|131080\n131062|131080", `
		SELECT stats_min_value, stats_max_value
		FROM parquet_metadata($file) WHERE column_id IN (2, 3) ORDER BY row_group_id, column_id`)
	file.expect("false\ntrue", `
		SELECT bloom_filter_excludes FROM parquet_bloom_probe($file, 'c0', 500) ORDER BY row_group_id`)
	file.expect("true\ntrue", `
		SELECT bloom_filter_excludes FROM parquet_bloom_probe($file, 'c0', 501) ORDER BY row_group_id`)
	file.expect("1", "SELECT count(*) FROM $file WHERE c0 = 500 AND c1 = 500 AND c2 = '500' AND c3 = '500'")
}

func TestKeysOfEveryTypeAreFoundThroughTheirBloomFilters(t *testing.T) {
	keys := map[string]change.Type{
		"-7":                     {Kind: change.Int32},
		"1.25":                   {Kind: change.Decimal},
		"-1.25":                  decimal(5, 2),
		"2024-02-29":             {Kind: change.Date},
		"2024-02-29 01:02:03":    {Kind: change.Timestamp},
		"2024-02-29 01:02:03+00": {Kind: change.TimestampTZ},
		`\x00`:                   {Kind: change.Bytes},
		"é":                      {Kind: change.String},
		"t":                      {Kind: change.Bool},
		"0.5":                    {Kind: change.Float64},
	}
	for text, keyType := range keys {
		footer, binding := typedTable(keyType)
		changes := inserts(binding.Table, 1, func(int, int) string { return text })
		file := saveForDuckDB(t, roundTrip(t, footer, binding, changes))
		file.expect("1", "SELECT count(*) FROM $file WHERE c0 = '"+text+"'")
	}
}

func TestDuckDBReadsPathsAndAnOutgrownDictionary(t *testing.T) {
	footer, binding := typedTable(
		change.Type{Kind: change.Int64},
		change.Type{Kind: change.String},
		change.Type{Kind: change.Int32, List: true},
	)
	changes := inserts(binding.Table, 60000, func(row, column int) string {
		// The strings repeat at first, and then never.
		texts := []string{fmt.Sprint(row), fmt.Sprintf("%0100d", max(row, 20000)), "{1,2}"}
		return texts[column]
	})
	file := saveForDuckDB(t, roundTrip(t, footer, binding, changes))

	file.expect("40000|1999980000", "SELECT count(DISTINCT c1), sum(c1::BIGINT) FROM $file")
	file.expect("true", `
		SELECT bool_or(encodings LIKE '%DICTIONARY%' AND encodings LIKE '%PLAIN%')
		FROM parquet_metadata($file) WHERE path_in_schema = 'c1'`)
	file.expect("2", `
		SELECT count(DISTINCT path_in_schema) FROM parquet_metadata($file)
		WHERE path_in_schema IN ('c2, list, element', '_before, key_value, key')`)
}

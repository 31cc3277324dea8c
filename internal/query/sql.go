package query

import (
	"fmt"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// DuckDB reads every path as a pattern.
var notPattern = strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]")

func pathList(paths []string) string {
	quoted := make([]string, len(paths))
	for i, path := range paths {
		quoted[i] = literal(notPattern.Replace(path))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

var typeNames = map[change.Kind]string{
	change.Bool: "BOOLEAN", change.Int32: "INTEGER", change.Int64: "BIGINT", change.Float32: "FLOAT", change.Float64: "DOUBLE",
	change.Date: "DATE", change.Timestamp: "TIMESTAMP", change.TimestampTZ: "TIMESTAMPTZ", change.Bytes: "BLOB", change.String: "VARCHAR",
}

func typeName(t change.Type) string {
	name := typeNames[t.Kind]
	if t.Kind == change.Decimal {
		name = fmt.Sprintf("DECIMAL(%d, %d)", t.Precision, t.Scale)
	}
	if t.List {
		name += "[]"
	}
	return name
}

const textMap = "MAP(VARCHAR, VARCHAR)"

// column is a column of a history file, which DuckDB finds by id whatever its name and type were in that file.
type column struct {
	id             int32
	name, typeName string
}

var systemColumns = []column{
	{1, "_seq", "BIGINT"}, {2, "_op", "VARCHAR"}, {3, "_lsn", "BIGINT"}, {4, "_tx_id", "BIGINT"}, {5, "_commit_time", "TIMESTAMPTZ"},
	{6, "_table_id", "BIGINT"}, {7, "_schema_id", "BIGINT"}, {8, "_copy_id", "BIGINT"},
	{9, "_before", textMap}, {12, "_unchanged", "VARCHAR[]"}, {14, "_exact", textMap}, {17, "_context", textMap}, {20, "_source", textMap},
}

// readHistory returns a table expression for history files.
func readHistory(paths []string, columns []column) string {
	parts := make([]string, len(columns))
	if len(paths) == 0 {
		for i, c := range columns {
			parts[i] = fmt.Sprintf("NULL::%s AS %s", c.typeName, identifier(c.name))
		}
		return "(SELECT " + strings.Join(parts, ", ") + " LIMIT 0)"
	}
	for i, c := range columns {
		parts[i] = fmt.Sprintf("%d: {name: %s, type: %s, default_value: NULL}", c.id, literal(c.name), literal(c.typeName))
	}
	return fmt.Sprintf("read_parquet(%s, hive_partitioning = false, schema = MAP {%s})", pathList(paths), strings.Join(parts, ", "))
}

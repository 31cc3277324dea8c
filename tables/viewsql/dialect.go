package viewsql

import (
	"fmt"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet"
)

// Dialect says how an engine spells types, and the few functions in which engines differ.
type Dialect struct {
	types map[change.Kind]string

	// The rest are templates for fmt.Sprintf.
	listType    string // of an element type
	contains    string // whether a list has a value
	mapValue    string // a map's value for a key, or NULL
	fail        string // fails the query with a message
	length      string // of a list
	lastNonNull string // a window function
}

// DuckDB is the dialect of the query command.
var DuckDB = Dialect{
	types: map[change.Kind]string{
		change.Bool:        "BOOLEAN",
		change.Int32:       "INTEGER",
		change.Int64:       "BIGINT",
		change.Float32:     "FLOAT",
		change.Float64:     "DOUBLE",
		change.Date:        "DATE",
		change.Timestamp:   "TIMESTAMP",
		change.TimestampTZ: "TIMESTAMPTZ",
		change.Bytes:       "BLOB",
		change.String:      "VARCHAR",
		parquet.TextMap:    "MAP(VARCHAR, VARCHAR)",
	},
	listType:    "%s[]",
	contains:    "list_contains(%s, %s)",
	mapValue:    "map_extract(%s, %s)[1]",
	fail:        "error(%s)",
	length:      "len(%s)",
	lastNonNull: "last_value(%s IGNORE NULLS)",
}

// Trino is also the dialect of Athena.
var Trino = Dialect{
	types: map[change.Kind]string{
		change.Bool:        "boolean",
		change.Int32:       "integer",
		change.Int64:       "bigint",
		change.Float32:     "real",
		change.Float64:     "double",
		change.Date:        "date",
		change.Timestamp:   "timestamp(6)",
		change.TimestampTZ: "timestamp(6) with time zone",
		change.Bytes:       "varbinary",
		change.String:      "varchar",
		parquet.TextMap:    "map(varchar, varchar)",
	},
	listType:    "array(%s)",
	contains:    "contains(%s, %s)",
	mapValue:    "element_at(%s, %s)",
	fail:        "fail(%s)",
	length:      "cardinality(%s)",
	lastNonNull: "last_value(%s) IGNORE NULLS",
}

// Hive has types only. Glue lists a view's columns with them.
var Hive = Dialect{
	types: map[change.Kind]string{
		change.Bool:        "boolean",
		change.Int32:       "int",
		change.Int64:       "bigint",
		change.Float32:     "float",
		change.Float64:     "double",
		change.Date:        "date",
		change.Timestamp:   "timestamp",
		change.TimestampTZ: "timestamp",
		change.Bytes:       "binary",
		change.String:      "string",
		parquet.TextMap:    "map<string,string>",
	},
	listType: "array<%s>",
}

// TypeName returns the engine's name for a type.
func (d Dialect) TypeName(t change.Type) string {
	name := d.types[t.Kind]
	if t.Kind == change.Decimal {
		name = fmt.Sprintf("decimal(%d,%d)", t.Precision, t.Scale)
	}
	if t.List {
		return fmt.Sprintf(d.listType, name)
	}
	return name
}

// Literal quotes text as an SQL string.
func Literal(text string) string {
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

// Identifier quotes a name.
func Identifier(name string) string {
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

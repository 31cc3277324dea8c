package viewsql

import (
	"fmt"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet"
)

// Dialect is an engine's way with types and with a few functions. The templates are for fmt.
type Dialect struct {
	types                                            map[change.Kind]string
	list, contains, element, fail, length, lastValue string
}

// The dialects. Hive has types only, and Trino's is Athena's.
var (
	DuckDB = Dialect{
		types: types(
			"BOOLEAN",
			"INTEGER",
			"BIGINT",
			"FLOAT",
			"DOUBLE",
			"DATE",
			"TIMESTAMP",
			"TIMESTAMPTZ",
			"BLOB",
			"VARCHAR",
			"MAP(VARCHAR, VARCHAR)",
		),
		list:      "%s[]",
		contains:  "list_contains(%s, %s)",
		element:   "map_extract(%s, %s)[1]",
		fail:      "error(%s)",
		length:    "len(%s)",
		lastValue: "last_value(%s IGNORE NULLS)",
	}
	Trino = Dialect{
		types: types(
			"boolean",
			"integer",
			"bigint",
			"real",
			"double",
			"date",
			"timestamp(6)",
			"timestamp(6) with time zone",
			"varbinary",
			"varchar",
			"map(varchar, varchar)",
		),
		list:      "array(%s)",
		contains:  "contains(%s, %s)",
		element:   "element_at(%s, %s)",
		fail:      "fail(%s)",
		length:    "cardinality(%s)",
		lastValue: "last_value(%s) IGNORE NULLS",
	}
	Hive = Dialect{
		types: types(
			"boolean",
			"int",
			"bigint",
			"float",
			"double",
			"date",
			"timestamp",
			"timestamp",
			"binary",
			"string",
			"map<string,string>",
		),
		list: "array<%s>",
	}
)

func types(names ...string) map[change.Kind]string {
	byKind := map[change.Kind]string{}
	for i, kind := range []change.Kind{
		change.Bool, change.Int32, change.Int64, change.Float32, change.Float64, change.Date, change.Timestamp, change.TimestampTZ, change.Bytes, change.String, parquet.TextMap,
	} {
		byKind[kind] = names[i]
	}
	return byKind
}

// TypeName spells a type.
func (d Dialect) TypeName(t change.Type) string {
	name := d.types[t.Kind]
	if t.Kind == change.Decimal {
		name = fmt.Sprintf("decimal(%d,%d)", t.Precision, t.Scale)
	}
	if t.List {
		return fmt.Sprintf(d.list, name)
	}
	return name
}

// Literal quotes text.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// Identifier quotes a name.
func Identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

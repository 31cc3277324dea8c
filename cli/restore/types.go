package restore

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

var postgresTypes = map[change.Kind]string{
	change.Bool:        "boolean",
	change.Int32:       "integer",
	change.Int64:       "bigint",
	change.Float32:     "real",
	change.Float64:     "double precision",
	change.Decimal:     "numeric",
	change.Date:        "date",
	change.Timestamp:   "timestamp without time zone",
	change.TimestampTZ: "timestamp with time zone",
	change.Bytes:       "bytea",
	change.String:      "text",
}

// usePostgresTypes rewrites the schema of a table from another kind of source, so that PostgreSQL can create it.
func usePostgresTypes(table *change.Table) {
	for i := range table.Columns {
		column := &table.Columns[i]
		column.SourceType = postgresTypes[column.Type.Kind]
		if column.Type.List {
			column.SourceType += "[]"
		}
		column.BaseType = ""
		column.Generated = ""
	}
	// In a Cassandra table, the row with a partition's static columns has NULLs in its clustering columns,
	// which a primary key would refuse.
	if table.Apply == change.Cells {
		table.PrimaryKey = nil
	}
}

// widerTypes has, for an integer type, the other types that take each of its values unchanged.
var widerTypes = map[string][]string{
	"smallint": {"integer", "bigint", "numeric"},
	"integer":  {"bigint", "numeric"},
	"bigint":   {"numeric"},
}

// typeModifiers matches a type's length, precision or scale, as in numeric(10,2).
var typeModifiers = regexp.MustCompile(`\([\d,-]+\)`)

// keepsValues reports whether a column of targetType either stores an archived value as it is, or refuses it.
// The types that fail this test would round or cut a value without an error.
func keepsValues(archived change.Column, targetType string) bool {
	base := cmp.Or(archived.BaseType, archived.SourceType)
	unbounded := typeModifiers.ReplaceAllString(base, "")
	// Without its length, character means one character, and bit one bit.
	if unbounded == "character" || unbounded == "bit" {
		unbounded = base
	}

	switch targetType {
	case archived.SourceType, base, unbounded, "text", "character varying":
		return true
	}
	// A varchar of another length refuses a value that is too long.
	bothVarchar := unbounded == "character varying" && strings.HasPrefix(targetType, "character varying(")
	return bothVarchar || slices.Contains(widerTypes[base], targetType)
}

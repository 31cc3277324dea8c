package query

import (
	"fmt"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/viewsql"
)

var literal, identifier = viewsql.Literal, viewsql.Identifier

// DuckDB reads every path as a pattern.
var notPattern = strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]")

func pathList(paths []string) string {
	quoted := make([]string, len(paths))
	for i, path := range paths {
		quoted[i] = literal(notPattern.Replace(path))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// readTyped returns a table expression that finds each field by id, whatever its name and type in each file.
func readTyped(paths []string, fields []parquet.Field, options string) string {
	parts := make([]string, len(fields))
	for i, f := range fields {
		typeName := viewsql.DuckDB.TypeName(f.Type)
		parts[i] = fmt.Sprintf("NULL::%s AS %s", typeName, identifier(f.Name))
		if len(paths) > 0 {
			parts[i] = fmt.Sprintf(
				"%d: {name: %s, type: %s, default_value: NULL}",
				f.ID,
				literal(f.Name),
				literal(typeName),
			)
		}
	}
	if len(paths) == 0 {
		return "(SELECT " + strings.Join(parts, ", ") + " LIMIT 0)"
	}
	return fmt.Sprintf(
		"read_parquet(%s, hive_partitioning = false%s, schema = MAP {%s})",
		pathList(paths),
		options,
		strings.Join(parts, ", "),
	)
}

// show selects fields. It turns the stored stand-in for a timestamptz's infinity into DuckDB's own; dates and timestamps are stored as that.
func show(fields []parquet.Field) string {
	infinite := func(value string) string {
		return fmt.Sprintf(
			"CASE epoch_us(%s) WHEN %d THEN 'infinity'::TIMESTAMPTZ WHEN -%[2]d THEN '-infinity'::TIMESTAMPTZ ELSE %[1]s END",
			value,
			parquet.InstantInfinity,
		)
	}
	shown := make([]string, len(fields))
	for i, f := range fields {
		switch name := identifier(f.Name); {
		case f.Type.Kind != change.TimestampTZ || f.ID < parquet.FirstFieldID:
			shown[i] = name
		case f.Type.List:
			shown[i] = fmt.Sprintf("[%s FOR _seq IN %s] AS %[2]s", infinite("_seq"), name)
		default:
			shown[i] = infinite(name) + " AS " + name
		}
	}
	return strings.Join(shown, ", ")
}

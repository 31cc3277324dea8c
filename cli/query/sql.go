package query

import (
	"fmt"
	"strings"

	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/viewsql"
)

// globEscaper makes a path match only itself, since DuckDB reads every path as a pattern.
var globEscaper = strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]")

// pathList returns paths as a DuckDB list.
func pathList(paths ...string) string {
	quoted := make([]string, len(paths))
	for i, path := range paths {
		quoted[i] = viewsql.Literal(globEscaper.Replace(path))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// readAsStored returns a table expression for Parquet files, with the columns that they have.
func readAsStored(paths ...string) string {
	return fmt.Sprintf("read_parquet(%s, hive_partitioning = false)", pathList(paths...))
}

// readFields returns a table expression for Parquet files that finds each field by its id, whatever its name and type
// in each file. A field that a file lacks is NULL. moreOptions are for read_parquet, and start with a comma.
func readFields(paths []string, fields []parquet.Field, moreOptions string) string {
	if len(paths) == 0 {
		return emptyTable(fields)
	}
	schema := make([]string, len(fields))
	for i, field := range fields {
		name := viewsql.Literal(field.Name)
		typeName := viewsql.Literal(viewsql.DuckDB.TypeName(field.Type))
		schema[i] = fmt.Sprintf("%d: {name: %s, type: %s, default_value: NULL}", field.ID, name, typeName)
	}
	return fmt.Sprintf("read_parquet(%s, hive_partitioning = false%s, schema = MAP {%s})",
		pathList(paths...), moreOptions, strings.Join(schema, ", "))
}

// emptyTable returns a table expression that has the fields and no rows, since read_parquet needs at least one file.
func emptyTable(fields []parquet.Field) string {
	columns := make([]string, len(fields))
	for i, field := range fields {
		columns[i] = fmt.Sprintf("NULL::%s AS %s", viewsql.DuckDB.TypeName(field.Type), viewsql.Identifier(field.Name))
	}
	return "(SELECT " + strings.Join(columns, ", ") + " LIMIT 0)"
}

func parquetFields(fields []manifests.Field) []parquet.Field {
	var converted []parquet.Field
	for _, field := range fields {
		converted = append(converted, field.Field)
	}
	return converted
}

package query

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/viewsql"
)

// A name with no schema means a view of the archive's own, or else one in public. Other sources than PostgreSQL have
// no such default, so there it then means a view in any schema.

const defaultSchema = "public"

func (b *viewBuilder) searchesAllSchemas() bool {
	return b.view.Catalog.Source.Kind != string(change.Postgres)
}

// archiveViewName returns the name of a view about the whole archive, which gives way to the user's tables.
func (b *viewBuilder) archiveViewName(name string) string {
	name = b.names.Free(defaultSchema, name)
	if b.searchesAllSchemas() {
		for _, id := range slices.Sorted(maps.Keys(b.shown.Tables)) {
			name = b.names.Free(b.shown.Tables[id].Name.Schema, name)
		}
	}
	return name
}

// setSearchPath makes the defined views known by their bare names. One that several schemas have is an error.
func (b *viewBuilder) setSearchPath() {
	path := []string{"main", defaultSchema}
	isSearchedFirst := func(schema string) bool {
		return schema == viewsql.Identifier("main") || schema == viewsql.Identifier(defaultSchema)
	}
	for _, name := range slices.Sorted(maps.Keys(b.schemasOf)) {
		schemas := b.schemasOf[name]
		if !b.searchesAllSchemas() || slices.ContainsFunc(schemas, isSearchedFirst) {
			continue
		}
		if len(schemas) > 1 {
			const text = "waltrail: %s is in several schemas (%s), so write its schema too"
			raise := "error(" + viewsql.Literal(fmt.Sprintf(text, name, strings.Join(schemas, ", "))) + ")"
			first := schemas[0] + "." + viewsql.Identifier(name)
			// The view has a table's columns, so that a query binds. Its second part fails even if that has no rows.
			const failing = "FROM %s WHERE %s UNION ALL BY NAME SELECT NULL AS _ambiguous WHERE %[2]s"
			b.define(archiveSchema, name, fmt.Sprintf(failing, first, raise))
		} else if !slices.Contains(path, schemas[0]) {
			path = append(path, schemas[0])
		}
	}
	fmt.Fprintf(&b.sql, "CREATE SCHEMA IF NOT EXISTS %s;\n", defaultSchema)
	fmt.Fprintf(&b.sql, "SET search_path = %s;\n", viewsql.Literal(strings.Join(path, ",")))
}

//go:build services

package e2e

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/testenv"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/viewsql"
)

// pyIceberg reads tables by their metadata files, and returns a Parquet file of each one's rows.
func (s *site) pyIceberg(metadata ...string) (files []string) {
	s.t.Helper()
	command := exec.Command(testenv.Program(s.t, "pyiceberg-python"), "testdata/read_iceberg.py", s.endpoint)
	folder := s.t.TempDir()
	for i, path := range metadata {
		files = append(files, filepath.Join(folder, fmt.Sprint(i, ".parquet")))
		command.Args = append(command.Args, path, files[i])
	}
	testenv.Output(s.t, command)
	return files
}

// asText has DuckDB spell a typed value so that PostgreSQL reads it.
func asText(value string, column change.Column, t change.Type) string {
	if t.List {
		t.List = false
		element := fmt.Sprintf(`coalesce('"' || replace(replace(%s, '\', '\\'), '"', '\"') || '"', 'NULL')`,
			asText("_op", column, t))
		return fmt.Sprintf("'{' || array_to_string([%s FOR _op IN %s], '%.1s') || '}'", element, value,
			column.Type.Delimiter+",")
	}
	if t.Kind == change.Float64 && column.Type.Kind == change.Decimal {
		t.Kind = change.Decimal
	}
	switch t.Kind {
	case change.Bytes:
		return `'\x' || hex(` + value + ")"
	case change.Decimal:
		return `regexp_replace(regexp_replace(` + value + `::VARCHAR, '(\.\d*?)0*$', '\1'), '\.$', '')`
	case change.TimestampTZ:
		value = "make_timestamp(epoch_us(" + value + "))"
		fallthrough
	case change.Date, change.Timestamp:
		return `regexp_replace(` + value + `::VARCHAR, ' \(BC\)(.*)', '\1 BC')`
	}
	return value + "::VARCHAR"
}

// asCopyField escapes for COPY's text format. CSV will not do: psql 14 ends its input at a line with \. even inside quotes.
func asCopyField(text string) string {
	return `replace(replace(replace(replace(` + text + `, '\', '\\'), chr(9), '\t'), chr(10), '\n'), chr(13), '\r')`
}

// spelledAnew matches the types whose values query does not spell as the warehouse does. Other tests compare those.
var spelledAnew = regexp.MustCompile(`^(interval|json|time\b)`)

// checkWarehouse demands that each current table, as PyIceberg reads it, has the source's rows as text, and that
// query's views of the table and of its open versions have the same.
func (s *site) checkWarehouse() {
	s.t.Helper()
	archived, err := history.OpenView(s.t.Context(), s.store())
	require.NoError(s.t, err)
	catalog := archived.Catalog
	tables := state.Plan(catalog, state.Cut{Seq: catalog.Head.CompleteSeq})
	equal(s.t, "tables", fmt.Sprint(len(tables)), s.sql("SELECT count(*) FROM pg_class WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence = 'p' AND oid > 16383"))
	var metadata []string
	for _, table := range s.status().Tables {
		metadata = append(metadata, table.Metadata)
	}
	var export, reload, compare strings.Builder
	for i, file := range s.pyIceberg(metadata...) {
		table := tables[i]
		var texts, columns, typed []string
		moves, err := new(history.Gauge).Moves(s.t.Context(), archived, table.ID)
		require.NoError(s.t, err)
		for _, field := range table.Fields(catalog.WithMoves(table.ID, moves)) {
			name := viewsql.Identifier(field.Name)
			exact := "CASE _schema_id"
			for id, d := range catalog.TableSchemas {
				if at := d.ColumnIndex(field.Column); at >= 0 && d.RootTable().ID == table.ID {
					exact += fmt.Sprintf(" WHEN %d THEN _exact[%s]", id, viewsql.Literal(d.Columns[at].Name))
				}
			}
			column := table.Columns[table.ColumnIndex(field.Column)]
			for _, heir := range table.Heirs {
				exact += fmt.Sprintf(" WHEN %d THEN _exact[%s]", -heir.SchemaID, viewsql.Literal(column.Name))
			}
			texts = append(texts,
				asCopyField(fmt.Sprintf("coalesce(%s END, %s)", exact, asText(name, column, field.Type))))
			columns = append(columns, pgconnect.Identifier(column.Name))
			if field.Type == (change.Type{Kind: change.TimestampTZ}) {
				name = fmt.Sprintf("CASE WHEN isfinite(%s) AND abs(epoch_us(%[1]s)) < %d THEN epoch_us(%[1]s) END, %[1]s > '2000-01-01 00:00:00+00'",
					name, parquet.InstantInfinity)
			}
			if moves[field.ID].Integers || spelledAnew.MatchString(cmp.Or(column.BaseType, column.SourceType)) {
				name += " IS NULL"
			} else if field.Type.Kind == change.String {
				name += "::" + viewsql.DuckDB.TypeName(field.Type)
			}
			typed = append(typed, name)
		}
		scope := pgconnect.Table(table.Name)
		fmt.Fprintf(&export, `COPY (SELECT %s FROM '%s') TO '%[2]s.tsv' (FORMAT csv, HEADER false, DELIMITER '\t', QUOTE '', ESCAPE '', NULLSTR '\N');`,
			strings.Join(texts, ", "), file)
		fmt.Fprintf(&reload, `CREATE TEMP TABLE got AS SELECT %s FROM %s WITH NO DATA;
			\copy got FROM '%s.tsv'
			WITH a AS (SELECT got::text AS r FROM got), b AS (SELECT ROW(%[1]s)::text FROM %[2]s)
			SELECT %[4]s || left(r, 200) FROM ((TABLE a EXCEPT ALL TABLE b) UNION ALL (TABLE b EXCEPT ALL TABLE a)) different LIMIT 5; DROP TABLE got;
			`, strings.Join(columns, ", "), scope, file, pgconnect.Literal(table.Name.String()))

		name := catalog.Tables[table.ID].Name
		views := []string{name.Schema + "." + viewsql.Identifier(name.Name)}
		views = append(views, fmt.Sprintf("%s.%s WHERE valid_to IS NULL", name.Schema, catalog.Names().Versions(catalog.Tables[table.ID])))
		for _, view := range views {
			fmt.Fprintf(&compare, " UNION ALL (WITH a AS (SELECT %s FROM '%s'), b AS (SELECT %[1]s FROM %[3]s) SELECT %[4]s FROM ((FROM a EXCEPT ALL FROM b) UNION ALL (FROM b EXCEPT ALL FROM a)))",
				strings.Join(typed, ", "), file, view, viewsql.Literal(view))
		}
	}
	testenv.DuckDB(s.t, export.String())
	equal(s.t, "rows in which PyIceberg and the source differ", s.sql("SET TimeZone = UTC;\n"+reload.String()), "")
	equal(s.t, "views in which query and PyIceberg differ", s.query("SELECT 'none' AS differing"+compare.String()),
		lines("differing", "none"))
}

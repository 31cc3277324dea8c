package restore

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/tables/state"
)

// target is an empty, locked table that is ready for the rows of an archived one.
type target struct {
	// Table has the types that the restored values have, which for a masked column is text.
	state.Table
	screen
	oid     uint32
	created bool
	// scope names its rows in SQL.
	scope string
	// positions has the archived columns that the target does not compute itself.
	positions []int
}

func (r *restorer) prepare(ctx context.Context, table state.Table) (*target, error) {
	screen, err := r.screenOf(ctx, table)
	if err != nil {
		return nil, err
	}
	if table = screen.restored(); table.Dialect != change.Postgres {
		translate(table.Table)
	}
	t := &target{Table: table, screen: screen}
	name := pgconnect.Table(table.Name)
	if err := r.tx.QueryRow(ctx, "SELECT to_regclass($1) IS NULL", name).Scan(&t.created); err != nil {
		return nil, err
	}
	if t.created {
		if err := r.create(ctx, table); err != nil {
			return nil, err
		}
	}
	var kind string
	if err := r.tx.QueryRow(ctx, "SELECT oid, relkind::text FROM pg_class WHERE oid = $1::text::regclass", name).
		Scan(&t.oid, &kind); err != nil {
		return nil, err
	}
	if kind != "r" && kind != "p" {
		return nil, problem.Newf(
			"rename it, or leave the table out with --table",
			"%s is not a table in the target",
			table.Name,
		)
	}
	// The rows of a table's heirs are those of other archived tables.
	if kind == "r" {
		name = "ONLY " + name
	}
	if _, err := r.tx.Exec(ctx, "LOCK TABLE "+name+" IN EXCLUSIVE MODE"); err != nil {
		return nil, err
	}
	t.scope = name
	return t, r.matchColumns(ctx, t)
}

var typesByKind = map[change.Kind]string{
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

// translate gives another source's columns PostgreSQL's types for their kinds.
func translate(table *change.Table) {
	for i := range table.Columns {
		c := &table.Columns[i]
		c.SourceType = typesByKind[c.Type.Kind]
		c.BaseType = ""
		c.Generated = ""
		if c.Type.List {
			c.SourceType += "[]"
		}
	}
	// The row of a partition's static columns has no clustering values.
	if table.Apply == change.Cells {
		table.PrimaryKey = nil
	}
}

func (r *restorer) checkEmpty(ctx context.Context, t *target) error {
	if r.replaces[t.oid] {
		_, err := r.tx.Exec(ctx, "DELETE FROM "+t.scope)
		return err
	}
	var occupied bool
	err := r.tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+t.scope+")").Scan(&occupied)
	if err == nil && occupied {
		return problem.Newf(
			"restore into an empty database, empty the table first, or choose other tables with --table",
			"table %s is not empty in the target",
			t.Name,
		)
	}
	return err
}

func (r *restorer) matchColumns(ctx context.Context, t *target) error {
	type column struct {
		Name, Type string
		Generated  bool
	}
	rows, _ := r.tx.Query(
		ctx,
		"SELECT attname, format_type(atttypid, atttypmod), attgenerated <> '' FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
		t.oid,
	)
	columns, err := pgx.CollectRows(rows, pgx.RowToStructByPos[column])
	if err != nil {
		return err
	}
	for position, archived := range t.Columns {
		i := slices.IndexFunc(columns, func(c column) bool { return c.Name == archived.Name })
		switch {
		case i < 0:
			return problem.Newf(
				"add it, or drop the table so that restore creates it as it was then",
				"table %s has no column %q in the target",
				t.Name,
				archived.Name,
			)
		case archived.Unsent && !columns[i].Generated:
			return problem.Newf(
				"make it a generated column in the target",
				"the source computes column %q of %s and does not send its values",
				archived.Name,
				t.Name,
			)
		case archived.Mask != "" && !t.created && !columns[i].Generated && !keepsValues(archived, columns[i].Type):
			return problem.Newf(
				"make it text in the target",
				"column %q of %s has the rule %s, and is %s in the target",
				archived.Name,
				t.Name,
				archived.Mask,
				columns[i].Type,
			)
		case !t.created && !r.Force && !keepsValues(archived, columns[i].Type):
			return problem.Newf(
				"give it that type, or drop the table so that restore creates it, or accept that with --force",
				"column %q of %s is %s in the target and was %s then, so its values could be rounded or cut",
				archived.Name,
				t.Name,
				columns[i].Type,
				archived.SourceType,
			)
		case !columns[i].Generated:
			t.positions = append(t.positions, position)
		}
		columns = slices.Delete(columns, i, i+1)
	}
	for _, extra := range columns {
		if !extra.Generated {
			r.Logger.Warn(
				"a column is not in the archive at that moment, and gets its default",
				"table",
				t.Name.String(),
				"column",
				extra.Name,
			)
		}
	}
	return nil
}

// widerTypes has, for a type without its modifiers, others that take each of its values unchanged.
var widerTypes = map[string][]string{
	"smallint": {"integer", "bigint", "numeric"},
	"integer":  {"bigint", "numeric"},
	"bigint":   {"numeric"},
}

var modifiers = regexp.MustCompile(`\([\d,-]+\)`)

// keepsValues reports whether a column of the target's type can only take an archived value as it is, or refuse it.
func keepsValues(archived change.Column, target string) bool {
	base := cmp.Or(archived.BaseType, archived.SourceType)
	unbounded := modifiers.ReplaceAllString(base, "")
	// Without its length, character means one letter, and bit one bit.
	if unbounded == "character" || unbounded == "bit" {
		unbounded = base
	}
	return slices.Contains(
		append([]string{archived.SourceType, base, unbounded, "text", "character varying"}, widerTypes[base]...),
		target,
	) ||
		unbounded == "character varying" && strings.HasPrefix(target, unbounded+"(")
}

// sharedExpression returns what computes a column in all of a table, or "" if its partitions have ways of their own.
func sharedExpression(table state.Table, column change.Column) string {
	if slices.ContainsFunc(table.Parts, func(p *state.Part) bool {
		return p.Position(column.ID) >= 0 && p.Columns[p.Position(column.ID)].Generated != column.Generated
	}) {
		return ""
	}
	return column.Generated
}

// create makes a plain table with the archived columns and primary key.
func (r *restorer) create(ctx context.Context, table state.Table) error {
	var definitions, key []string
	for _, column := range table.Columns {
		typeName, err := r.chooseType(ctx, table.Table, column)
		if err != nil {
			return err
		}
		definition := pgconnect.Identifier(column.Name) + " " + typeName
		if sharedExpression(table, column) != "" {
			definition += " GENERATED ALWAYS AS (" + column.Generated + ") STORED"
		}
		if column.NotNull {
			definition += " NOT NULL"
		}
		definitions = append(definitions, definition)
	}
	for _, id := range table.PrimaryKey {
		key = append(key, pgconnect.Identifier(table.Columns[table.Position(id)].Name))
	}
	// An insert-only table may have a key twice, and a partition's key need not be its root's.
	if len(key) > 0 && !table.InsertOnly() {
		definition := "PRIMARY KEY (" + strings.Join(key, ", ") + ")"
		if table.Deferrable {
			// Such a table's changes can give two rows one key for a while.
			definition += " DEFERRABLE"
		}
		definitions = append(definitions, definition)
	}
	var hasSchema bool
	schema := pgconnect.Identifier(table.Schema)
	err := r.tx.QueryRow(ctx, "SELECT to_regnamespace($1) IS NOT NULL", schema).Scan(&hasSchema)
	if err == nil && !hasSchema {
		_, err = r.tx.Exec(ctx, "CREATE SCHEMA "+schema)
	}
	if err != nil {
		return err
	}
	// A generated column's expression is SQL by nature. This protocol runs one statement only, whatever it holds.
	statement := fmt.Sprintf("CREATE TABLE %s (%s)", pgconnect.Table(table.Name), strings.Join(definitions, ", "))
	if _, err := r.tx.Conn().PgConn().ExecParams(ctx, statement, nil, nil, nil, nil).Close(); err != nil {
		return problem.Newf(
			"create it yourself, for example from `pg_dump --schema-only`",
			"create table %s: %v",
			table.Name,
			err,
		)
	}
	return nil
}

// chooseType returns the column's type if the target has it, or else the nearest that takes the same text.
func (r *restorer) chooseType(ctx context.Context, table *change.Table, column change.Column) (string, error) {
	asText := "text"
	if column.Type.List && column.Type.Delimiter == "" {
		asText = "text[]"
	}
	for _, name := range []string{column.SourceType, cmp.Or(column.BaseType, asText), asText} {
		// The server parses the name here, so that nothing but a type gets into the statement.
		var known bool
		if err := r.tx.QueryRow(ctx, "SELECT to_regtype($1) IS NOT NULL", name).Scan(&known); err != nil {
			return "", err
		}
		if known && name != column.SourceType {
			r.Logger.Warn(
				"the target lacks a type",
				"table",
				table.Name.String(),
				"column",
				column.Name,
				"type",
				column.SourceType,
				"created_as",
				name,
			)
		}
		if known {
			return name, nil
		}
	}
	return asText, nil
}

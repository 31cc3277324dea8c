package restore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/tables/state"
)

// createTable creates a missing table, and its SQL schema if that is missing too.
func (r *restorer) createTable(ctx context.Context, table state.Table) error {
	table.Table = r.allowErasedValues(table.Table)
	var typeNames []string
	for _, column := range table.Columns {
		typeName, err := r.chooseType(ctx, table.Name, column)
		if err != nil {
			return err
		}
		typeNames = append(typeNames, typeName)
	}

	var schemaExists bool
	schema := pgconnect.Identifier(table.Schema)
	if err := r.tx.QueryRow(ctx, "SELECT to_regnamespace($1) IS NOT NULL", schema).Scan(&schemaExists); err != nil {
		return err
	}
	if !schemaExists {
		if _, err := r.tx.Exec(ctx, "CREATE SCHEMA "+schema); err != nil {
			return err
		}
	}

	// A generated column's expression is SQL from the archive, and cannot be quoted.
	// ExecParams runs only one statement, so the expression cannot add a second.
	statement := createStatement(table, typeNames)
	if _, err := r.tx.Conn().PgConn().ExecParams(ctx, statement, nil, nil, nil, nil).Close(); err != nil {
		return problem.Newf(
			"create it yourself, for example from `pg_dump --schema-only`",
			"create table %s: %v", table.Name, err,
		)
	}
	return nil
}

// allowErasedValues returns a table schema that allows NULL where an erasure has put it.
func (r *restorer) allowErasedValues(schema *change.Table) *change.Table {
	relaxed := *schema
	relaxed.Columns = slices.Clone(schema.Columns)
	for i, column := range relaxed.Columns {
		relaxed.Columns[i].NotNull = column.NotNull && !r.view.ErasedColumn(schema.ID, column.ID)
	}
	return &relaxed
}

// chooseType returns the column's type if the target has it, or else the nearest one that takes the same text.
func (r *restorer) chooseType(ctx context.Context, table change.Name, column change.Column) (string, error) {
	textType := "text"
	// An array whose elements are not separated by commas cannot be read as text[].
	if column.Type.List && column.Type.Delimiter == "" {
		textType = "text[]"
	}

	candidates := []string{column.SourceType, cmp.Or(column.BaseType, textType), textType}
	for _, candidate := range candidates {
		// The server parses the name here, so that nothing but a type gets into the CREATE statement.
		var exists bool
		if err := r.tx.QueryRow(ctx, "SELECT to_regtype($1) IS NOT NULL", candidate).Scan(&exists); err != nil {
			return "", err
		}
		if !exists {
			continue
		}
		if candidate != column.SourceType {
			r.Logger.Warn("the target lacks a type",
				"table", table.String(),
				"column", column.Name,
				"type", column.SourceType,
				"created_as", candidate)
		}
		return candidate, nil
	}
	return textType, nil
}

// createStatement returns the SQL for an unpartitioned table with the archived columns and primary key.
// typeNames has each column's type.
func createStatement(table state.Table, typeNames []string) string {
	var definitions []string
	for i, column := range table.Columns {
		definition := pgconnect.Identifier(column.Name) + " " + typeNames[i]
		if isGeneratedThroughout(table, column) {
			definition += " GENERATED ALWAYS AS (" + column.Generated + ") STORED"
		}
		if column.NotNull {
			definition += " NOT NULL"
		}
		definitions = append(definitions, definition)
	}

	// An insert-only table's rows may have a key twice, since its deletes are not archived.
	if len(table.PrimaryKey) > 0 && !table.InsertOnly() {
		definitions = append(definitions, primaryKeyClause(table.Table))
	}
	return fmt.Sprintf("CREATE TABLE %s (%s)", pgconnect.Table(table.Name), strings.Join(definitions, ", "))
}

func primaryKeyClause(table *change.Table) string {
	var names []string
	for _, id := range table.PrimaryKey {
		names = append(names, pgconnect.Identifier(table.Columns[table.ColumnIndex(id)].Name))
	}
	clause := "PRIMARY KEY (" + strings.Join(names, ", ") + ")"
	if table.Deferrable {
		// Such a table's changes can give two rows one key for a while.
		clause += " DEFERRABLE"
	}
	return clause
}

// isGeneratedThroughout reports whether one expression computes a column in all of a table.
// A partition may have an expression of its own.
func isGeneratedThroughout(table state.Table, column change.Column) bool {
	for _, part := range table.Parts {
		position := part.ColumnIndex(column.ID)
		if position >= 0 && part.Columns[position].Generated != column.Generated {
			return false
		}
	}
	return column.Generated != ""
}

package pgconnect

import (
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
)

// Literal quotes text for SQL, whatever standard_conforming_strings says.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// DollarQuote quotes the body of a function or block, with a tag that the body does not contain.
func DollarQuote(body string) string {
	tag := "$body$"
	// The closing tag's first $ could complete a tag that the body's end begins.
	for strings.Contains(body+"$", tag) {
		tag = "$_" + tag[1:]
	}
	return tag + body + tag
}

// Identifier quotes a name for SQL.
func Identifier(name string) string { return pgx.Identifier{name}.Sanitize() }

// Table quotes a table's name for SQL.
func Table(name change.Name) string { return pgx.Identifier{name.Schema, name.Name}.Sanitize() }

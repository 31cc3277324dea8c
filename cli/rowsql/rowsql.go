// Package rowsql writes the SQL that changes one row of a PostgreSQL table.
package rowsql

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/tables/state"
)

// Table writes statements for rows with a description's columns. Each is one line.
type Table struct {
	*change.Table
	// Value returns a literal or a parameter.
	Value func(change.Value) string
}

// Literal is a Table.Value.
func Literal(v change.Value) string {
	if v.Presence != change.Present {
		return "NULL"
	}
	return Text(string(v.Text))
}

func unprintable(letter rune) bool { return letter == utf8.RuneError || !unicode.IsPrint(letter) }

// Text quotes a string on one line.
func Text(text string) string {
	if !strings.ContainsFunc(text, unprintable) {
		return pgconnect.Literal(text)
	}
	var quoted strings.Builder
	for len(text) > 0 {
		letter, size := utf8.DecodeRuneInString(text)
		switch i := strings.IndexRune("\n\r\t\\", letter); {
		case i >= 0:
			quoted.WriteString(`\` + `nrt\`[i:i+1])
		case letter == '\'':
			quoted.WriteString("''")
		case !unprintable(letter):
			quoted.WriteRune(letter)
		case size == 1:
			fmt.Fprintf(&quoted, `\x%02x`, text[0])
		default:
			fmt.Fprintf(&quoted, `\U%08x`, letter)
		}
		text = text[size:]
	}
	return "E'" + quoted.String() + "'"
}

// Identifier quotes a name on one line.
func Identifier(name string) string {
	if !strings.ContainsFunc(name, unprintable) {
		return pgconnect.Identifier(name)
	}
	var quoted strings.Builder
	for _, letter := range name {
		if unprintable(letter) || letter == '\\' || letter == '"' {
			fmt.Fprintf(&quoted, `\+%06x`, letter)
		} else {
			quoted.WriteRune(letter)
		}
	}
	return `U&"` + quoted.String() + `"`
}

// Name quotes a table's name on one line.
func Name(name change.Name) string { return Identifier(name.Schema) + "." + Identifier(name.Name) }

// scope leaves out a table's heirs, whose rows are those of other archived tables.
func (t Table) scope() string {
	if t.Partitioned {
		return Name(t.Name)
	}
	return "ONLY " + Name(t.Name)
}

// Insert gives a row's values to the columns at some positions.
func (t Table) Insert(row change.Row, positions []int) string {
	if len(positions) == 0 {
		return "INSERT INTO " + Name(t.Name) + " DEFAULT VALUES"
	}
	names, values := t.lists(row, positions)
	return fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES (%s)", Name(t.Name), names, values)
}

// Replace is a delete and an insert that keeps the values that the new row lacks. Unlike an update it can set an identity column.
func (t Table) Replace(where string, row change.Row, positions []int) string {
	names, values := t.lists(row, positions)
	return fmt.Sprintf(
		"WITH replaced AS (%s RETURNING *) INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM replaced",
		t.Delete(where),
		Name(t.Name),
		names,
		values,
	)
}

func (t Table) lists(row change.Row, positions []int) (names, values string) {
	var each, given []string
	for _, i := range positions {
		name := Identifier(t.Columns[i].Name)
		each = append(each, name)
		if row[i].Presence == change.Absent {
			given = append(given, name)
		} else {
			given = append(given, t.Value(row[i]))
		}
	}
	return strings.Join(each, ", "), strings.Join(given, ", ")
}

// Update sets the columns at some positions.
func (t Table) Update(where string, row change.Row, positions []int) string {
	var sets []string
	for _, i := range positions {
		sets = append(sets, Identifier(t.Columns[i].Name)+" = "+t.Value(row[i]))
	}
	return fmt.Sprintf("UPDATE %s SET %s WHERE %s", t.scope(), strings.Join(sets, ", "), where)
}

// Delete removes the row that Where finds.
func (t Table) Delete(where string) string { return "DELETE FROM " + t.scope() + " WHERE " + where }

// Where finds one row by its key, if it also has the row's values at some positions.
func (t Table) Where(row change.Row, guarded []int) string {
	var tests []string
	identifying := state.KeyColumns(t.Table)
	for i, column := range t.Columns {
		if row[i].Presence != change.Absent &&
			(slices.Contains(identifying, column.ID) || slices.Contains(guarded, i)) {
			tests = append(tests, t.test(column, row[i]))
		}
	}
	if len(tests) == 0 {
		tests = append(tests, "true")
	}
	if t.Apply == change.Keyed {
		return strings.Join(tests, " AND ")
	}
	return fmt.Sprintf(
		"(tableoid, ctid) = (SELECT tableoid, ctid FROM %s WHERE %s LIMIT 1)",
		t.scope(),
		strings.Join(tests, " AND "),
	)
}

// plainKinds have an equality that tells every two values apart.
var plainKinds = []change.Kind{
	change.Bool,
	change.Int32,
	change.Int64,
	change.Date,
	change.Timestamp,
	change.TimestampTZ,
	change.Bytes,
}

// test compares other values as text, since json has no equality, and 1.0 equals 1.00.
func (t Table) test(column change.Column, value change.Value) string {
	name := Identifier(column.Name)
	plain := !column.Type.List && slices.Contains(plainKinds, column.Type.Kind)
	switch {
	case value.Presence == change.Null && plain:
		return name + " IS NULL"
	case value.Presence == change.Null:
		// IS NULL also holds for a composite value whose fields are all NULL.
		return "num_nulls(" + name + ") = 1"
	case plain || slices.Contains(t.Key, column.ID):
		return name + " = " + t.Value(value)
	}
	asText := fmt.Sprintf(`format('%%s', %s) COLLATE "C" = %s`, name, t.Value(value))
	if len(value.Text) == 0 {
		return "num_nulls(" + name + ") = 0 AND " + asText
	}
	if slices.Contains(t.PrimaryKey, column.ID) {
		return name + " = " + t.Value(value) + " AND " + asText
	}
	return asText
}

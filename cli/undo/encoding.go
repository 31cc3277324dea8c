package undo

import (
	"fmt"
	"strings"

	"github.com/waltrail/waltrail/cli/rowsql"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgcharset"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
)

// A script is UTF-8, and the archive of a database in another encoding may have stand-ins for bytes with no such form.
// This file writes those as the bytes again.

// hasBytes reports whether a text has stand-ins. In the archive of a UTF-8 database, nothing is one.
func (u *undoer) hasBytes(text string) bool {
	return u.encoding != "" && pgcharset.HasStandIn([]byte(text))
}

// text returns a string as an SQL literal.
func (u *undoer) text(text string) string {
	if u.hasBytes(text) {
		return rowsql.TextWithBytes(text)
	}
	return rowsql.Text(text)
}

// comments returns lines of comments in a form that the database can take.
func (u *undoer) comments(lines string) string {
	if u.hasBytes(lines) {
		return rowsql.EscapeStandIns(lines)
	}
	return lines
}

// runnable returns a row's statement for a DO block, in which it fails unless it changes exactly one row.
// Only a string can spell a byte, and a name may have one too, so such a statement is run from a string.
func (u *undoer) runnable(sql string) string {
	sql += " RETURNING 1"
	if u.hasBytes(sql) {
		sql = "EXECUTE " + rowsql.TextWithBytes(sql)
	}
	return sql + " INTO STRICT one;"
}

// noteBytes remembers the first place in which the script has such bytes.
func (u *undoer) noteBytes(v reversal, sql string) {
	if u.placeOfBytes != "" || !u.hasBytes(sql) {
		return
	}
	u.placeOfBytes = "table " + v.table.Name.String()
	for position, column := range v.table.Columns {
		for _, value := range []change.Value{v.old[position], v.new[position]} {
			if u.hasBytes(column.Name + string(value.Text)) {
				u.placeOfBytes = fmt.Sprintf(`column "%s" of %s`, column.Name, v.table.Name)
				return
			}
		}
	}
}

// writeEncodingCheck makes a script with such bytes fail in another encoding, where they would be other characters.
func (u *undoer) writeEncodingCheck(text *strings.Builder) {
	if u.placeOfBytes == "" {
		return
	}
	cause := fmt.Sprintf("%s has bytes that have no form in any encoding but %s", u.placeOfBytes, u.encoding)
	const check = "BEGIN IF getdatabaseencoding() <> %s THEN RAISE USING MESSAGE = %s; END IF; END"
	body := fmt.Sprintf(check, rowsql.Text(u.encoding), rowsql.Text(rowsql.EscapeStandIns(cause)))
	fmt.Fprintf(text, "DO %s;\n", pgconnect.DollarQuote(body))
}

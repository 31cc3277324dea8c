package restore

import (
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgcharset"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

const encodingFix = "restore into a database with the source's encoding, or choose other tables with --table"

// recoder turns the archive's text into the target's, where the source or the target is not UTF-8.
type recoder struct {
	// source is the encoding whose stand-ins the archive may hold, or "".
	source string
	// target is nil if the target takes the archive's text as it is.
	target *pgcharset.Charset
}

func (r *restorer) newRecoder() recoder {
	return recoder{source: r.view.Source.Encoding, target: pgconnect.Charset(r.tx.Conn().PgConn())}
}

// recode returns a text of a table's column as the target's bytes, or an error that names the column.
func (c recoder) recode(text []byte, table change.Name, column string) ([]byte, error) {
	// In another encoding the same bytes would be other characters.
	foreignBytes := c.source != c.target.Name() && pgcharset.HasStandIn(text)
	if foreignBytes && c.source != "" {
		fix := "restore into a database created with ENCODING " + pgconnect.Literal(c.source) +
			", or choose other tables with --table"
		return nil, problem.Newf(fix, "column %q of %s has bytes that have no form in any encoding but %s",
			column, table, c.source)
	}

	raw, fits := c.target.Encode(text)
	if foreignBytes || !fits {
		return nil, problem.Newf(encodingFix,
			"column %q of %s has a character that the target's encoding, %s, lacks", column, table, c.target.Name())
	}
	return raw, nil
}

// recodeRow returns a row with the target's bytes in the columns that are written. The given row is not changed.
func (c recoder) recodeRow(t *target, row change.Row) (change.Row, error) {
	if c.source == "" && c.target == nil {
		return row, nil
	}
	recoded := make(change.Row, len(row))
	for _, position := range t.positions {
		raw, err := c.recode(row[position].Text, t.Name, t.Columns[position].Name)
		if err != nil {
			return nil, err
		}
		recoded[position] = change.Value{Presence: row[position].Presence, Text: raw}
	}
	return recoded, nil
}

// checkNames fails if the target cannot spell the name of a table or of one of its columns.
func (c recoder) checkNames(table *change.Table) error {
	if _, err := c.recode([]byte(table.Name.String()), table.Name, ""); err != nil {
		return problem.Newf(encodingFix, "the name of table %s has no form in the target's encoding", table.Name)
	}
	for _, column := range table.Columns {
		if _, err := c.recode([]byte(column.Name), table.Name, column.Name); err != nil {
			const cause = "the name of column %q of %s has no form in the target's encoding"
			return problem.Newf(encodingFix, cause, column.Name, table.Name)
		}
	}
	return nil
}

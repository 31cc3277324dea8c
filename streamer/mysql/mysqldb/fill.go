package mysqldb

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// statementBytes is the size at which an INSERT is sent. It is far below any max_allowed_packet.
const statementBytes = 512 << 10

// Fill inserts rows into an empty table that has been prepared. It then reads them back and compares, because MySQL
// rounds and cuts some values even in strict mode.
func (t *Target) Fill(ctx context.Context, table *change.Table, rows func(visit func(change.Row) error) error) error {
	// Tables load in no useful order for foreign keys.
	if err := t.exec(ctx, "SET autocommit = 0, foreign_key_checks = 0"); err != nil {
		return err
	}
	occupied, err := t.conn.queryValue("SELECT 1 FROM " + Identifier(table.Name.Name) + " LIMIT 1 FOR UPDATE")
	if err != nil {
		return err
	}
	if occupied != "" {
		const fix = "restore into an empty database, empty the table first, or choose other tables with --table"
		return problem.Newf(fix, "it is not empty in the target")
	}

	in := t.newInserter(table)
	if err := rows(func(row change.Row) error { return in.add(ctx, row) }); err != nil {
		return err
	}
	if err := in.flush(ctx); err != nil {
		return err
	}

	if t.force {
		return nil
	}
	return t.verify(ctx, table.Name.Name, in.sent)
}

// verify compares a table's rows with the digest of those that were sent.
func (t *Target) verify(ctx context.Context, table string, sent digest) error {
	stored := digest{columns: sent.columns}
	err := t.conn.interruptible(ctx, func() error {
		return t.server.scan(ctx, t.conn, table, stored.columns, "TRUE", func(row change.Row) error {
			stored.add(row)
			return nil
		})
	})
	if err != nil {
		return err
	}
	if sent.rows != stored.rows || sent.sum != stored.sum {
		const fix = "give its columns the types that they had, or drop it so that restore creates it, " +
			"or accept that with --force"
		return problem.Newf(fix, "the target has rounded, cut or changed some values")
	}
	return nil
}

// inserter gathers one table's rows into INSERT statements.
type inserter struct {
	target *Target
	// head is the statement up to and including VALUES.
	head    string
	columns []insertedColumn
	// tuples has the rows that are yet to be sent, each after a comma.
	tuples []byte
	sent   digest

	// These are reused for each row.
	values   change.Row
	literals []string
}

// insertedColumn says where an archived row has the value for a column of the target, and how to write it.
type insertedColumn struct {
	index int
	kind  change.Kind
	codec Codec
}

// newInserter leaves out the columns that the target generates.
func (t *Target) newInserter(table *change.Table) *inserter {
	in := &inserter{target: t}
	var written []change.Column
	for i, column := range t.columns[table.Name.Name] {
		if column.Generated != "" {
			continue
		}
		written = append(written, column)
		archived := table.Columns[i]
		codec := Codec{Charset: t.server.charsetOf(archived)}
		in.columns = append(in.columns, insertedColumn{index: i, kind: archived.Type.Kind, codec: codec})
	}

	in.head = "INSERT INTO " + Identifier(table.Name.Name) + " (" + nameList(written) + ") VALUES "
	in.sent = digest{columns: written}
	in.values = make(change.Row, len(written))
	in.literals = make([]string, len(written))
	return in
}

func (in *inserter) add(ctx context.Context, row change.Row) error {
	for i, column := range in.columns {
		if value := row[column.index]; value.Presence == change.Present {
			in.values[i] = value
			in.literals[i] = column.codec.literal(column.kind, value.Text)
		} else {
			in.values[i] = change.Value{Presence: change.Null}
			in.literals[i] = "NULL"
		}
	}
	in.tuples = fmt.Appendf(in.tuples, ",(%s)", strings.Join(in.literals, ","))
	in.sent.add(in.values)

	if len(in.tuples) < statementBytes {
		return nil
	}
	return in.flush(ctx)
}

func (in *inserter) flush(ctx context.Context) error {
	if len(in.tuples) == 0 {
		return nil
	}
	statement := in.head + string(in.tuples[1:])
	in.tuples = in.tuples[:0]
	return withoutValues(in.target.exec(ctx, statement))
}

// withoutValues replaces a server's error with its number, because its message may quote a row.
func withoutValues(err error) error {
	if code := Code(err); code != 0 {
		const fix = "`perror` explains the number; check the table's constraints and max_allowed_packet"
		return problem.Newf(fix, "the target refuses a row with error %d", code)
	}
	return err
}

// digest counts rows and sums their hashes, so their order does not matter.
type digest struct {
	columns   []change.Column
	rows, sum uint64
}

// paddedNumber matches a fraction in JSON that ends in zeros.
var paddedNumber = regexp.MustCompile(`(\.\d+?)0+([,\]}]|$)`)

// add may replace the texts of the row's JSON values.
func (d *digest) add(row change.Row) {
	for i, column := range d.columns {
		// The server reads a fraction in JSON text as a double, so the decimal 1.50 comes back as 1.5.
		if column.BaseType == "json" && row[i].Presence == change.Present {
			row[i].Text = paddedNumber.ReplaceAll(row[i].Text, []byte("$1$2"))
		}
	}
	hash := sha256.Sum256(change.AppendRow(nil, row))
	d.rows++
	d.sum += binary.BigEndian.Uint64(hash[:])
}

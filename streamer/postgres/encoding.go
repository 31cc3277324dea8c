package postgres

import (
	"context"

	"github.com/jackc/pglogrepl"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
)

// The stream of a database that is not UTF-8 comes in the database's own encoding, since the server would end it at a
// character that it cannot convert. This file converts it. pgconnect does the same for queries.

// convertedEncoding returns the encoding from which the database's text is converted, or "" if it is not.
func (s *server) convertedEncoding(ctx context.Context) (string, error) {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return "", s.explain(err)
	}
	defer conn.Release()
	return pgconnect.Charset(conn.Conn().PgConn()).Name(), nil
}

// convertNames turns the names in a Relation message into UTF-8.
func (s *session) convertNames(message *pglogrepl.RelationMessage) {
	message.Namespace = s.charset.DecodeString(message.Namespace)
	message.RelationName = s.charset.DecodeString(message.RelationName)
	for _, column := range message.Columns {
		column.Name = s.charset.DecodeString(column.Name)
	}
}

// convertImages turns a change's values into UTF-8, and returns how many bytes they have gained.
func (s *session) convertImages(c *change.Change) (gained int64) {
	if s.charset == nil {
		return 0
	}
	for _, row := range []change.Row{c.Before, c.After} {
		for i, value := range row {
			row[i].Text = s.charset.Decode(value.Text)
			gained += int64(len(row[i].Text) - len(value.Text))
		}
	}
	return gained
}

// convertLargeRow turns the values of a copied row into UTF-8, and updates their sizes. Such a row is read straight
// from the socket, so pgconnect has not seen it.
func (r *tableReader) convertLargeRow(values [][]byte, sizes []int) {
	charset := pgconnect.Charset(r.conn.PgConn())
	for i, raw := range values {
		values[i] = charset.Decode(raw)
		sizes[i] += len(values[i]) - len(raw)
	}
}

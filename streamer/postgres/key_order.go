package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/scaffold"
)

// orderedTypes compare, with the operators of pg_catalog, as a primary key's index does.
var orderedTypes = []uint32{
	pgtype.BoolOID,
	pgtype.Int2OID,
	pgtype.Int4OID,
	pgtype.Int8OID,
	pgtype.OIDOID,
	pgtype.NumericOID,
	pgtype.UUIDOID,
	pgtype.ByteaOID,
	pgtype.TextOID,
	pgtype.VarcharOID,
	pgtype.BPCharOID,
	pgtype.DateOID,
	pgtype.TimestampOID,
	pgtype.TimestamptzOID,
}

// keyOrder is the columns of a key that rows can be found and sorted by.
type keyOrder []columnFacts

// newKeyOrder returns nil for a table that has no such key, or whose keys must not be stored.
func newKeyOrder(facts *tableFacts, table *change.Table) keyOrder {
	if !scaffold.MayStoreKeys(table) || table.InsertOnly || !slices.Equal(table.Key, table.PrimaryKey) {
		return nil
	}
	var order keyOrder
	for _, num := range facts.PrimaryKey {
		column := facts.column(num)
		if column == nil || column.Arrays > 0 || column.Virtual || !slices.Contains(orderedTypes, column.Base) {
			return nil
		}
		order = append(order, *column)
	}
	return order
}

// keyOrder is newKeyOrder for the session's database. Where the encoding has several codes for one character, a text
// key could go back to the server as other bytes, which sort elsewhere, and a copy would skip or repeat rows.
func (s *session) keyOrder(facts *tableFacts, table *change.Table) keyOrder {
	order := newKeyOrder(facts, table)
	isText := func(column columnFacts) bool {
		return column.Base == pgtype.TextOID || column.Base == pgtype.VarcharOID || column.Base == pgtype.BPCharOID
	}
	if s.charset.Ambiguous() && slices.ContainsFunc(order, isText) {
		return nil
	}
	return order
}

// String lists the versions of the columns' rows in pg_attribute. So it changes with anything that could change
// the order, such as a collation.
func (o keyOrder) String() (text string) {
	for _, column := range o {
		text += fmt.Sprintf("%d.%s ", column.Num, column.Xmin)
	}
	return text
}

// checkUnaltered returns streamer.ErrOutdated if a column of the key was altered after the snapshot, since a query
// goes by today's names and collations. It must run under the table's lock.
func (o keyOrder) checkUnaltered(ctx context.Context, at *server, table uint32) error {
	const query = "SELECT ARRAY(SELECT attnum || '.' || xmin::text FROM pg_attribute WHERE attrelid = $1)"
	var today []string
	if err := at.pool.QueryRow(context.WithoutCancel(ctx), query, table).Scan(&today); err != nil {
		return err
	}
	for version := range strings.FieldsSeq(o.String()) {
		if !slices.Contains(today, version) {
			return streamer.ErrOutdated
		}
	}
	return nil
}

// where returns a clause that compares the key with the query's parameters.
func (o keyOrder) where(operator string) string {
	params := make([]string, len(o))
	for i := range o {
		params[i] = fmt.Sprint("$", i+1)
	}
	return fmt.Sprintf("WHERE (%s) %s (%s)", columnList(o), operator, strings.Join(params, ", "))
}

// after returns the clause for rows in key order. If key is set, they start after it, and it must be the parameters.
func (o keyOrder) after(key request.Key, skip, limit int64) string {
	clause := fmt.Sprintf(" ORDER BY %s OFFSET %d LIMIT %d", columnList(o), skip, limit)
	if key == nil {
		return clause
	}
	return o.where(">") + clause
}

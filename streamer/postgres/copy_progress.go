package postgres

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
)

// copyProgress lets a copy by key ranges go on from a later snapshot. It is stored in the batches that hold the rows.
type copyProgress struct {
	// Order names the order of keys, in which every row up to After has been copied. That was about Bytes.
	Order string      `json:"order,omitempty"`
	After request.Key `json:"after,omitempty"`
	Bytes int64       `json:"bytes,omitempty"`
	// PieceID is the newest piece. While it lacks its end marker, Open has the marker so far.
	PieceID int64          `json:"piece_id,omitempty"`
	Open    *change.Marker `json:"open,omitempty"`
	// Moved keys were given to rows by updates that left a large value unsent. The old row may never be copied, so they are copied again.
	Moved []request.Key `json:"moved,omitempty"`
}

func (p *copyProgress) begun() bool { return p != nil && p.After != nil }

// noteMove looks at an update with an old key. With too many moves, the copy must end in the snapshot that it has.
func (t *tracker) noteMove(oid uint32, c *change.Change) {
	e := t.entries[oid]
	moved := false
	var key request.Key
	for _, id := range c.Table.Key {
		i := c.Table.Position(id)
		key = append(key, append([]byte{}, c.After[i].Text...))
		moved = moved || !bytes.Equal(c.After[i].Text, c.Before[i].Text)
	}
	if !moved || !lacksValues(c) {
		return
	}
	if e.Copy.Moved = append(e.Copy.Moved, key); len(e.Copy.Moved) > request.MaxKeys {
		e.Copy = nil
	}
	t.save(oid)
}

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
func newKeyOrder(facts *tableFacts, table *change.Table) (order keyOrder) {
	if table.Apply != change.Keyed || table.InsertOnly || !slices.Equal(table.Key, table.PrimaryKey) ||
		len(table.Filter) > 0 ||
		slices.ContainsFunc(table.Key, func(id int32) bool { return table.Columns[table.Position(id)].Mask != "" }) {
		return nil
	}
	for _, num := range facts.PrimaryKey {
		column := facts.column(num)
		if column == nil || column.Arrays > 0 || column.Virtual || !slices.Contains(orderedTypes, column.Base) {
			return nil
		}
		order = append(order, *column)
	}
	return order
}

// String changes with anything that could change the order, such as a collation.
func (o keyOrder) String() (text string) {
	for _, column := range o {
		text += fmt.Sprintf("%d.%s ", column.Num, column.Xmin)
	}
	return text
}

// checkUnaltered must run under the table's lock. A query goes by today's names and collations, whatever its snapshot.
func (o keyOrder) checkUnaltered(ctx context.Context, at *server, table uint32) error {
	var today []string
	err := at.pool.QueryRow(context.WithoutCancel(ctx), "SELECT ARRAY(SELECT attnum || '.' || xmin::text FROM pg_attribute WHERE attrelid = $1)", table).
		Scan(&today)
	if err == nil &&
		slices.ContainsFunc(
			strings.Fields(o.String()),
			func(version string) bool { return !slices.Contains(today, version) },
		) {
		return streamer.ErrOutdated
	}
	return err
}

func (o keyOrder) where(operator string) string {
	params := make([]string, len(o))
	for i := range o {
		params[i] = fmt.Sprint("$", i+1)
	}
	return fmt.Sprintf("WHERE (%s) %s (%s)", columnList(o), operator, strings.Join(params, ", "))
}

// after returns the clause for rows in order, behind a key if there is one.
func (o keyOrder) after(key request.Key, skip, limit int64) string {
	clause := fmt.Sprintf(" ORDER BY %s OFFSET %d LIMIT %d", columnList(o), skip, limit)
	if key == nil {
		return clause
	}
	return o.where(">") + clause
}

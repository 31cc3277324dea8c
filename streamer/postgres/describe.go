package postgres

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// description turns facts into the archive's description, still without its own ids. Previous may be nil.
func description(facts *tableFacts, previous *change.Table, ids *columnIDs, watched bool) *change.Table {
	table := &change.Table{
		Name:        facts.Name,
		Partitioned: facts.Partitioned,
		Dialect:     change.Postgres,
		Apply:       change.Multiset,
		InsertOnly:  facts.insertOnly(),
		FullBefore:  facts.Full,
		PrimaryKey:  keyIDs(facts, facts.PrimaryKey, ids),
		Deferrable:  facts.Deferrable,
	}
	for _, c := range facts.Columns {
		column := change.Column{
			ID: ids.of(c.ID), Name: c.Name, Type: logicalType(c), SourceType: c.TypeName,
			NotNull: c.NotNull, Generated: c.Generated, Unsent: c.Unsent, Fill: missingValue(c),
		}
		if base := c.BaseName + strings.Repeat("[]", c.Arrays); base != c.TypeName {
			column.BaseType = base
		}
		// The server forgets the value at the next rewrite, but the archive's old rows still need it.
		if previous != nil {
			if i := previous.Position(column.ID); i >= 0 {
				column.Fill = previous.Columns[i].Fill
			}
		}
		table.Columns = append(table.Columns, column)
	}

	key := facts.Identity
	// Under FULL the stream does not say when a primary key is dropped, so only the trigger can vouch for it.
	if facts.Full && watched && !facts.Deferrable {
		key = facts.PrimaryKey
	}
	unusable := slices.ContainsFunc(
		key,
		func(num int32) bool { return facts.column(num) == nil || facts.column(num).Unsent },
	)
	if len(key) > 0 && !unusable {
		table.Apply, table.Key = change.Keyed, keyIDs(facts, key, ids)
	}
	return table
}

// keyIDs returns nil unless every column is still there.
func keyIDs(facts *tableFacts, nums []int32, ids *columnIDs) (key []int32) {
	for _, num := range nums {
		column := facts.column(num)
		if column == nil {
			return nil
		}
		key = append(key, ids.of(column.ID))
	}
	return key
}

func missingValue(c columnFacts) *string {
	var value *string
	pgtext.SplitArray([]byte(c.Missing), 0, func(element []byte, null bool) {
		if !null {
			value = new(string(element))
		}
	})
	return value
}

var kinds = map[uint32]change.Kind{
	pgtype.BoolOID:        change.Bool,
	pgtype.Int2OID:        change.Int32,
	pgtype.Int4OID:        change.Int32,
	pgtype.Int8OID:        change.Int64,
	pgtype.OIDOID:         change.Int64,
	pgtype.Float4OID:      change.Float32,
	pgtype.Float8OID:      change.Float64,
	pgtype.NumericOID:     change.Decimal,
	pgtype.DateOID:        change.Date,
	pgtype.TimestampOID:   change.Timestamp,
	pgtype.TimestamptzOID: change.TimestampTZ,
	pgtype.ByteaOID:       change.Bytes,
}

func logicalType(c columnFacts) change.Type {
	t := change.Type{Kind: kinds[c.Base], List: c.Arrays == 1}
	if t.Kind == "" || c.Arrays > 1 {
		t.Kind = change.String
	}
	if t.List && c.Delimiter != "," {
		t.Delimiter = c.Delimiter
	}
	if typmod := c.BaseTypmod - 4; t.Kind == change.Decimal && typmod >= 0 {
		// The scale is a signed number of 11 bits.
		t.Precision = int(typmod >> 16)
		t.Scale = int((typmod&0x7ff)^1024) - 1024
	}
	return t
}

package postgres

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// tableSchema turns facts into a table schema, with no rules applied and no table or schema id.
// Previous and ids may be nil. Watched means that the event trigger is on.
func tableSchema(facts *tableFacts, previous *change.Table, ids *columnIDs, watched bool) *change.Table {
	table := &change.Table{
		Name:        facts.Name,
		Partitioned: facts.Partitioned,
		Dialect:     change.Postgres,
		Apply:       change.Multiset,
		FullBefore:  facts.Full,
		PrimaryKey:  keyIDs(facts, facts.PrimaryKey, ids),
		Deferrable:  facts.Deferrable,
		Enums:       enumsOf(facts, previous),
	}
	for _, c := range facts.Columns {
		column := change.Column{
			ID:         ids.of(c.ID),
			Name:       c.Name,
			Type:       logicalType(c),
			SourceType: c.TypeName,
			NotNull:    c.NotNull,
			Generated:  c.Generated,
			Unsent:     c.Unsent,
			Fill:       missingValue(c),
		}
		if base := c.BaseName + strings.Repeat("[]", c.Arrays); base != c.TypeName {
			column.BaseType = base
		}
		// The server forgets the missing value at the next rewrite, but the archive's old rows still need it.
		if previous != nil {
			if i := previous.ColumnIndex(column.ID); i >= 0 {
				column.Fill = previous.Columns[i].Fill
			}
		}
		table.Columns = append(table.Columns, column)
	}

	key := facts.Identity
	// Under REPLICA IDENTITY FULL the stream does not say when a primary key is dropped, so only the trigger can
	// vouch for it.
	if facts.Full && watched && !facts.Deferrable {
		key = facts.PrimaryKey
	}
	notStreamed := func(num int32) bool {
		column := facts.column(num)
		return column == nil || column.Unsent
	}
	if len(key) > 0 && !slices.ContainsFunc(key, notStreamed) {
		table.Apply = change.Keyed
		table.Key = keyIDs(facts, key, ids)
	}
	return table
}

// enumsOf returns the labels of a table's enums, or nil if it has none. A report by an earlier release's trigger lacks
// them, so an enum then keeps those of the previous table schema.
func enumsOf(facts *tableFacts, previous *change.Table) map[string][]string {
	enums := map[string][]string{}
	for _, c := range facts.Columns {
		labels := c.Labels
		if labels == nil && previous != nil {
			labels = previous.Enums[c.BaseName]
		}
		if labels != nil {
			enums[c.BaseName] = labels
		}
	}
	if len(enums) == 0 {
		return nil
	}
	return enums
}

// keyIDs turns attribute numbers into the archive's column ids. It returns nil unless every column is still there.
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

// missingValue returns a column's value in the rows that are older than it, or nil for NULL.
func missingValue(c columnFacts) *string {
	var value *string
	pgtext.SplitArray([]byte(c.Missing), 0, func(element []byte, null bool) {
		if !null {
			value = new(string(element))
		}
	})
	return value
}

// kinds has the built-in types that the archive does not keep as strings.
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

// logicalType returns the archive's type for a column.
func logicalType(c columnFacts) change.Type {
	t := change.Type{Kind: kinds[c.Base], List: c.Arrays == 1}
	if t.Kind == "" || c.Arrays > 1 {
		t.Kind = change.String
	}
	if t.List && c.Delimiter != "," {
		t.Delimiter = c.Delimiter
	}
	// Less 4, a numeric's type modifier has the precision in its high half, and a signed scale in its low 11 bits.
	if typmod := c.BaseTypmod - 4; t.Kind == change.Decimal && typmod >= 0 {
		t.Precision = int(typmod >> 16)
		t.Scale = int((typmod&0x7ff)^1024) - 1024
	}
	return t
}

// positionsOf returns the index in a table schema of each of the source's columns, or -1 for one that a rule drops.
func positionsOf(table *change.Table, columns []columnFacts) []int {
	byName := map[string]int{}
	for i, column := range table.Columns {
		byName[column.Name] = i
	}
	var positions []int
	for _, column := range columns {
		position, found := byName[column.Name]
		if !found {
			position = -1
		}
		positions = append(positions, position)
	}
	return positions
}

// partitionSource returns the pair that names a partition in its changes, whose table name is that of the root.
func partitionSource(table *change.Table) []change.Pair {
	if table.Root == nil {
		return nil
	}
	return []change.Pair{{Key: change.PartitionKey, Value: table.Name.String()}}
}

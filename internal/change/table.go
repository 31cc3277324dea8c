package change

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Apply is the rule by which a table's changes are folded into its rows.
type Apply string

// The apply rules.
const (
	// Keyed rows are found by Table.Key.
	Keyed Apply = "keyed"
	// Multiset rows are found by all their values, and equal rows are counted.
	Multiset Apply = "multiset"
	// Cells rows are found by Table.Key too, as in Cassandra. Their changes come in any order, and each column has the
	// value with the latest write time.
	Cells Apply = "cells"
	// HistoryOnly changes are archived, but no rows can be worked out from them.
	HistoryOnly Apply = "history-only"
)

// Dialect is the kind of source, which says how to read Column.SourceType. The text of a value depends only on its
// Kind, whatever the dialect.
type Dialect string

// The dialects.
const (
	Postgres Dialect = "postgres"
	MySQL    Dialect = "mysql"
	MongoDB  Dialect = "mongodb"
	Debezium Dialect = "debezium"
)

// BSONValue is the source type of a MongoDB document's _id, and of any field that has a column to itself.
const BSONValue = "bson value"

// Name is a table's name in the source.
type Name struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
}

// String returns schema.name, without quoting.
func (n Name) String() string { return n.Schema + "." + n.Name }

// Root names the partitioned table that a partition belongs to.
type Root struct {
	// ID survives renames.
	ID int64 `json:"table_id"`
	Name
}

// Table is a table schema: one version of a table's definition. It never changes once it has a SchemaID.
type Table struct {
	// ID identifies the table, and survives renames. A partition has its own.
	ID int64 `json:"table_id"`
	// SchemaID identifies this version among those of all tables.
	SchemaID int64 `json:"schema_id"`
	Name
	// Root is nil unless the table is a partition.
	Root *Root `json:"root,omitempty"`
	// Ancestors has the ids of the tables that it inherits from, at any level. Each of them shows its rows too.
	Ancestors []int64 `json:"ancestors,omitempty"`
	// Partitioned tables have no rows of their own.
	Partitioned bool     `json:"partitioned,omitempty"`
	Dialect     Dialect  `json:"dialect"`
	Columns     []Column `json:"columns"`
	Apply       Apply    `json:"apply"`
	// Key has the ids of the columns that changes find their row by, which need not be those of PrimaryKey.
	Key        []int32 `json:"key,omitempty"`
	PrimaryKey []int32 `json:"primary_key,omitempty"`
	// Deferrable means that two rows can have one PrimaryKey within a transaction.
	Deferrable bool `json:"deferrable,omitempty"`
	// ForeignKeys has the table's references to other rows.
	ForeignKeys []ForeignKey `json:"foreign_keys,omitempty"`
	// Enums has the labels of the columns' PostgreSQL enums in the order in which they sort, by the type's name.
	Enums map[string][]string `json:"enums,omitempty"`
	// InsertOnly means that the source reports no updates or deletes.
	InsertOnly bool `json:"insert_only,omitempty"`
	// FullBefore means that updates and deletes carry the whole old row, not just its key.
	FullBefore bool `json:"full_before,omitempty"`
	// Upsert means that an update or delete of a missing row is no error, and that a new row replaces any with its key.
	Upsert bool `json:"upsert,omitempty"`
	Privacy
}

// Column describes a column.
type Column struct {
	// ID survives renames. Partitions use the ids of their root.
	ID   int32  `json:"id"`
	Name string `json:"name"`
	Type Type   `json:"type"`
	// SourceType is the type as the source's SQL spells it; BaseType is the same with domains resolved.
	SourceType string `json:"source_type"`
	BaseType   string `json:"base_type,omitempty"`
	NotNull    bool   `json:"not_null,omitempty"`
	// Fill is the value in rows that were written before the column existed.
	Fill *string `json:"fill,omitempty"`
	// Generated is the expression that computes the column.
	Generated string `json:"generated,omitempty"`
	// Unsent means that the source's log never has the column's values, so only copies have them.
	Unsent bool `json:"unsent,omitempty"`
	// A column with a Mask is a string, whatever its Type says. KeyID names the key of a hash or a cipher.
	Mask  Mask   `json:"mask,omitempty"`
	KeyID string `json:"key_id,omitempty"`
	// Salted means that the column is encrypted, and that one value has another ciphertext in each row.
	Salted bool `json:"salted,omitempty"`
}

// Kind is a type that every reader knows.
type Kind string

// The kinds.
const (
	Bool        Kind = "bool"
	Int32       Kind = "int32"
	Int64       Kind = "int64"
	Float32     Kind = "float32"
	Float64     Kind = "float64"
	Decimal     Kind = "decimal"
	Date        Kind = "date"
	Timestamp   Kind = "timestamp"
	TimestampTZ Kind = "timestamptz"
	Bytes       Kind = "bytes"
	String      Kind = "string"
)

// Type says what a column's text means.
type Type struct {
	Kind Kind `json:"kind"`
	// Precision is 0 for a decimal of any size.
	Precision int  `json:"precision,omitempty"`
	Scale     int  `json:"scale,omitempty"`
	List      bool `json:"list,omitempty"`
	// Delimiter separates a list's elements where a comma does not.
	Delimiter string `json:"delimiter,omitempty"`
}

// RootTable returns the table under which users see this one's rows: the root of a partition, or else the table itself.
func (t *Table) RootTable() Root {
	if t.Root != nil {
		return *t.Root
	}
	return Root{ID: t.ID, Name: t.Name}
}

// HasKey reports whether rows are found by Key.
func (t *Table) HasKey() bool { return t.Apply == Keyed || t.Apply == Cells }

// OnlyRelativesDiffer reports whether two schemas of a table differ in foreign keys, ancestors or their enums'
// labels, and in nothing else.
func OnlyRelativesDiffer(a, b *Table) bool {
	aligned := *a
	aligned.SchemaID = b.SchemaID
	if reflect.DeepEqual(&aligned, b) {
		return false
	}
	aligned.ForeignKeys = b.ForeignKeys
	aligned.Ancestors = b.Ancestors
	aligned.Enums = b.Enums
	return reflect.DeepEqual(&aligned, b)
}

// ColumnIndex returns the index in Columns of the column with this id, or -1.
func (t *Table) ColumnIndex(id int32) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return c.ID == id })
}

// FindColumns returns the indexes of the columns that a user may mean by a name: the one that is spelt exactly so,
// or else all that differ from it only in case.
func (t *Table) FindColumns(name string) (indexes []int) {
	for i, column := range t.Columns {
		if column.Name == name {
			return []int{i}
		}
		if strings.EqualFold(column.Name, name) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// Validate checks a table schema that was read from a file, for what its users rely on. The table may be nil.
func (t *Table) Validate() error {
	if t == nil || t.ID <= 0 || t.SchemaID <= 0 {
		return errors.New("a table schema has no id")
	}
	names := map[string]bool{}
	ids := map[int32]bool{}
	for _, c := range t.Columns {
		if names[c.Name] || ids[c.ID] {
			return fmt.Errorf("table %s has column %q twice", t.Name, c.Name)
		}
		names[c.Name] = true
		ids[c.ID] = true
	}
	for _, id := range slices.Concat(t.Key, t.PrimaryKey) {
		if !ids[id] {
			return fmt.Errorf("the key of table %s names unknown column %d", t.Name, id)
		}
	}
	if t.HasKey() && len(t.Key) == 0 {
		return fmt.Errorf("keyed table %s has no key", t.Name)
	}
	return nil
}

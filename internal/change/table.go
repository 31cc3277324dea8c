package change

import (
	"fmt"
	"slices"
	"strings"
)

// Apply says how a table's changes add up to its state.
type Apply string

// The apply rules.
const (
	// Keyed rows are found by Table.Key.
	Keyed Apply = "keyed"
	// Multiset rows are found by all their values, and equal rows are counted.
	Multiset Apply = "multiset"
	// Cells rows are found by Table.Key too. Their changes come in any order, and each column has the value that was written last.
	Cells Apply = "cells"
	// HistoryOnly changes add up to no state.
	HistoryOnly Apply = "history-only"
)

// Dialect says whose names a table's source types have. Values are written by their Kind, whatever the dialect.
type Dialect string

// The dialects.
const (
	Postgres Dialect = "postgres"
	MySQL    Dialect = "mysql"
	MongoDB  Dialect = "mongodb"
	Debezium Dialect = "debezium"
)

// BSONValue is the source type of a document's id, and of a field that has a column.
const BSONValue = "bson value"

// Name is a table's name in the source.
type Name struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
}

func (n Name) String() string { return n.Schema + "." + n.Name }

// Root is the partitioned table that a partition is shown as.
type Root struct {
	ID int64 `json:"table_id"`
	Name
}

// Table describes a table at one moment. It never changes once it has a SchemaID.
type Table struct {
	ID       int64 `json:"table_id"`
	SchemaID int64 `json:"schema_id"`
	Name
	Root *Root `json:"root,omitempty"`
	// Partitioned tables have no rows of their own.
	Partitioned bool     `json:"partitioned,omitempty"`
	Dialect     Dialect  `json:"dialect"`
	Columns     []Column `json:"columns"`
	Apply       Apply    `json:"apply"`
	// Key and PrimaryKey hold column ids.
	Key        []int32 `json:"key,omitempty"`
	PrimaryKey []int32 `json:"primary_key,omitempty"`
	// Deferrable means that two rows can have one PrimaryKey within a transaction.
	Deferrable bool `json:"deferrable,omitempty"`
	// InsertOnly means that the source reports no updates or deletes.
	InsertOnly bool `json:"insert_only,omitempty"`
	// FullBefore means that updates and deletes carry the whole old row, not just its key.
	FullBefore bool `json:"full_before,omitempty"`
	// Upsert means that a change need not find its row, and that a new row replaces any with its key.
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
	// Unsent columns appear in copies only.
	Unsent bool `json:"unsent,omitempty"`
	// A column with a Mask is a string, whatever its Type says. KeyID names the key of a hash or a cipher.
	Mask  Mask   `json:"mask,omitempty"`
	KeyID string `json:"key_id,omitempty"`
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

// Shown returns the table that users see these rows in: the root for a partition, or else the table itself.
func (t *Table) Shown() Root {
	if t.Root != nil {
		return *t.Root
	}
	return Root{ID: t.ID, Name: t.Name}
}

// HasKey reports whether rows are found by Key.
func (t *Table) HasKey() bool { return t.Apply == Keyed || t.Apply == Cells }

// Position returns where the column with this id stands, or -1.
func (t *Table) Position(id int32) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return c.ID == id })
}

// Find returns the positions of the columns that a typed name means: the one spelt just so, or else all that differ only in case.
func (t *Table) Find(name string) (positions []int) {
	for i, column := range t.Columns {
		if column.Name == name {
			return []int{i}
		}
		if strings.EqualFold(column.Name, name) {
			positions = append(positions, i)
		}
	}
	return positions
}

// Validate rejects a stored description that no source writes.
func (t *Table) Validate() error {
	if t == nil || t.ID <= 0 || t.SchemaID <= 0 {
		return fmt.Errorf("a table description has no id")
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

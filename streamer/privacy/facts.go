// Package privacy applies the rules for personal data (masks, row filters, tiers and retention) to a source's tables.
// The sources in streamer/postgres and streamer/capture call it whenever they build a table schema.
//
// Its main type is Rulebook, which combines the configured rules with those that the archive remembers. Rules are
// remembered by table id and column number, so that neither a rename nor a line deleted from the configuration can
// uncover a column. Review, at the start of a session, is the only way to loosen a rule. Protect only tightens them.
//
// Selection does the same for the choice of tables.
//
// The package changes table schemas, not rows: rowfilter.Guard applies a protected schema to the rows.
// docs/privacy.md describes the rules as users see them.
package privacy

import (
	"cmp"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// GuessedIDOffset is added to the number of a column whose real number cannot be known. No table has that many columns,
// so a guessed number never collides with a real one.
const GuessedIDOffset = 10000

// Facts is what the rules need to know about a table of the source.
type Facts struct {
	// ID is the source's id for the table, which survives renames.
	ID uint32
	// RootID is the id of the partitioned table that this one is a partition of, or 0.
	RootID uint32
	change.Name
	// Root is the name of that partitioned table, or nil.
	Root *change.Name
	// Ancestors are the tables that this one inherits from, at any level.
	Ancestors []Ancestor
	// Alias is another name by which the configuration may refer to the table, if it has one.
	Alias change.Name
	// Columns are in the same order as those that Describe returns.
	Columns []Column
	// FullBefore means that deletes carry the whole old row.
	FullBefore bool
	// Identity names the columns that deletes carry otherwise.
	Identity []string
	// FullBeforeFix tells the user how to make deletes carry the whole row.
	FullBeforeFix string
	// Preexisting means that the table is older than the archive, in a source with no catalog to show that.
	Preexisting bool
	// Describe returns a new table schema with these columns, to which no rule has been applied.
	Describe func() *change.Table
}

// Column is what the rules need to know about a column.
type Column struct {
	// Num is the column's number in its own table, which survives renames.
	Num int32
	// ID equals Num, except in a partition, where it is the Num of the root's column.
	ID   int32
	Name string
	// Generated is the expression that computes the column, if any.
	Generated string
	Type      change.Type
	// Address means that the column's type is one for network addresses.
	Address bool
	// HoldsRows means that a value can be a whole row of another table, as one of JSON or a composite type can.
	HoldsRows bool
	// Unsure means that the column which the stream sends in this position may really be another one.
	Unsure bool
}

// names returns the names by which the configuration may refer to the table.
func (f *Facts) names() []change.Name {
	if f.Root != nil {
		return []change.Name{f.Name, *f.Root}
	}
	return append(f.ancestorNames(), f.Name, cmp.Or(f.Alias, f.Name))
}

// rootOrOwnID returns the root's id for a partition, and the table's own id otherwise.
func (f *Facts) rootOrOwnID() uint32 {
	return cmp.Or(f.RootID, f.ID)
}

// rootOrOwnName is rootOrOwnID for the name.
func (f *Facts) rootOrOwnName() change.Name {
	return *cmp.Or(f.Root, &f.Name)
}

func (f *Facts) hasColumn(id int32) bool {
	return slices.ContainsFunc(f.Columns, func(c Column) bool { return c.ID == id })
}

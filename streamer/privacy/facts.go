// Package privacy applies the settings for personal data to a source's tables, and remembers them with the archive.
package privacy

import (
	"cmp"

	"github.com/waltrail/waltrail/internal/change"
)

// GuessedIDs is added to the number of a column whose real one cannot be known. No table has that many.
const GuessedIDs = 10000

// Facts is what the rules need to know of a table.
type Facts struct {
	// ID is the source's, and survives renames. A partition also has its root's.
	ID, RootID uint32
	change.Name
	Root *change.Name
	// Alias is another name that the settings may use.
	Alias   change.Name
	Columns []Column
	// Deletes carry the whole row if Full, and otherwise the columns in Identity. FullFix says how to change that.
	Full     bool
	Identity []string
	FullFix  string
	// Describe returns a new description with these columns, and no rules.
	Describe func() *change.Table
}

// Column is what they need to know of a column.
type Column struct {
	// ID is Num, or in a partition the Num of the root's column.
	Num, ID         int32
	Name, Generated string
	Type            change.Type
	// Address means a type for network addresses.
	Address bool
	// Unsure means that the stream's column may be another than this one.
	Unsure bool
}

func (f *Facts) names() []change.Name {
	if f.Root != nil {
		return []change.Name{f.Name, *f.Root}
	}
	return []change.Name{f.Name, cmp.Or(f.Alias, f.Name)}
}

package rowfilter

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
)

// Guard applies a table schema's row filter and masks to the source's rows. A nil Guard lets every row through
// unchanged. A Guard is not safe for concurrent use.
type Guard struct {
	Matcher
	table  *change.Table
	masker *mask.Masker
}

// NewGuard returns nil for a table schema with neither a filter nor masks. The schema's keys must be unlocked.
func NewGuard(table *change.Table, keys *mask.Keyring) *Guard {
	if len(table.Filter) == 0 && !mask.HasMasks(table) && !hidesNested(table) {
		return nil
	}
	matcher, err := Filter(table.Filter).Bind(table)
	if err != nil {
		// Fail closed: no row has its first column in the empty set. table.Incomplete tells the user why.
		matcher = Matcher{0: Values{}}
	}
	return &Guard{Matcher: matcher, table: table, masker: keys.Masker()}
}

// FilterRow reports whether a copied row is to be archived, and if so masks it in place.
func (g *Guard) FilterRow(row change.Row) bool {
	if g == nil {
		return true
	}
	if !g.Takes(row) {
		return false
	}
	g.redactNested(row)
	g.masker.Row(g.table, row)
	return true
}

// FilterChange reports whether a change is to be archived, and if so masks it in place. An update that moves a row
// out of the filter becomes a delete, and one that moves a row into it becomes an insert.
func (g *Guard) FilterChange(c *change.Change) bool {
	if g == nil || c.Op == change.Truncate {
		return true
	}

	wasIn := g.Takes(c.Before)
	isIn := g.Takes(c.After)
	// The filter's columns are in the replica identity, so an update that does not send them has not changed them.
	crossed := c.Op == change.Update && g.CanDecide(c.Before) && wasIn != isIn
	switch {
	case crossed && wasIn:
		c.Op = change.Delete
		c.After = c.After[:0]
		noteCrossing(c, "left")
	case crossed:
		c.Op = change.Insert
		c.Before = c.Before[:0]
		noteCrossing(c, "entered")
	case c.Op == change.Delete && !wasIn:
		return false
	case c.Op != change.Delete && !isIn:
		return false
	}

	g.redactNested(c.Before)
	g.redactNested(c.After)
	g.masker.Change(g.table, c)
	return true
}

// hidesNested reports whether a table is a collection that may have copies of hidden documents inside its own, as an
// audit log has.
func hidesNested(table *change.Table) bool {
	return table.Dialect == change.MongoDB && len(table.Inherited) > 0
}

// redactNested redacts the fields with inherited rules that lie too deep in a document to have columns.
func (g *Guard) redactNested(row change.Row) {
	if !hidesNested(g.table) {
		return
	}
	for i, value := range row {
		if g.table.Columns[i].Name == mongodoc.DocumentColumn && value.Presence == change.Present {
			redacted := g.masker.Text(change.Redact, nil)
			row[i].Text = mongodoc.ReplaceNested(value.Text, g.table.Inherited, string(redacted))
		}
	}
}

// noteCrossing records in a change that it was really an update. It copies c.Source, which other changes may share.
func noteCrossing(c *change.Change, direction string) {
	c.Source = append(slices.Clip(c.Source), change.Pair{Key: change.FilterKey, Value: direction})
}

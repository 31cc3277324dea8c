package undo

// The script runs against today's tables. So a change to a table or a column that has been replaced since is reversed
// in its successor.

import (
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/rowhistory"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/succession"
)

// heirOf returns the table in which a change is reversed. It is 0 for a change that only filled a new table.
func (u *undoer) heirOf(c *change.Change) int64 {
	heir, _ := u.lines.Heir(c.Table.RootTable().ID, c.Seq)
	return heir
}

// redirector makes the entries of a line look as if they had been made to its head, and to today's columns.
type redirector struct {
	line  succession.Line
	swaps succession.Swaps
	// schemas has the redirected table schemas by id.
	schemas map[int64]*change.Table
}

func (u *undoer) newRedirector(table int64) redirector {
	line := u.lines.Of(table)
	return redirector{line: line, swaps: u.lines.SwapsOf(line), schemas: map[int64]*change.Table{}}
}

func (r redirector) redirect(entry rowhistory.Entry) rowhistory.Entry {
	if len(r.line) == 1 && len(r.swaps) == 0 {
		return entry
	}
	schema := r.schemas[entry.Table.SchemaID]
	if schema == nil {
		schema = r.swaps.Renumber(entry.Table)
		if table := schema.RootTable().ID; table != r.line.Head() && r.line.Has(table) {
			schema.ID = r.line.Head()
			schema.Root = nil
		}
		r.schemas[schema.SchemaID] = schema
	}

	redirected := *entry.Change
	redirected.Table = schema
	entry.Change = &redirected
	return entry
}

// mayBeConverted reports whether the values of a deleted row may not suit its table as that is today.
func (u *undoer) mayBeConverted(deleted rowhistory.Entry, today *change.Table) bool {
	// What a successor went through before it took over did not affect the table.
	line := u.lines.Of(today.RootTable().ID)
	if u.rewrittenAt[deleted.Table.ID] > max(deleted.Seq, line[len(line)-1].Start.Seq) {
		return true
	}
	for _, column := range deleted.Table.Columns {
		position := today.ColumnIndex(column.ID)
		if position >= 0 && !parquet.CanStore(today.Columns[position].Type, column.Type) {
			return true
		}
	}
	return false
}

// throughRoot returns a partitioned table as one part, for the rows of a predecessor, whose partition is not known.
func throughRoot(table state.Table) *state.Part {
	schema := *table.Parts[0].Table
	schema.ID = table.ID
	schema.Name = table.Name
	schema.Root = nil
	schema.Partitioned = true
	return &state.Part{Table: &schema}
}

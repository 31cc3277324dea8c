package rowhistory

// A table's predecessors have rows of their own, and so has a table that is being filled to succeed it. The player
// folds each table on its own, so no value passes from one to another. Only a row's identity does, by its key.

import (
	"cmp"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/succession"
)

// renumberedView returns a view in which the tables of a line have the same ids for the same columns.
func renumberedView(view *history.View, line succession.Line) *history.View {
	if len(line) == 1 {
		return view
	}
	catalog := *view.Catalog
	catalog.TableSchemas = maps.Clone(view.TableSchemas)
	for _, binding := range line.Columns().Renumber(view.TableSchemas) {
		catalog.TableSchemas[binding.SchemaID] = binding
	}
	renumbered := *view
	renumbered.Catalog = &catalog
	return &renumbered
}

// isOnLine reports whether a change that applies at a rank belongs to the past of the line's head. So does any
// change that a partition had while it was in another table.
func isOnLine(line succession.Line, c *change.Change, at rank) bool {
	table := c.Table.RootTable().ID
	return !line.Has(table) || line.Covers(table, at.seq())
}

// sighting is the latest row to have had a key, and the entry that left it there.
type sighting struct {
	row   *Row
	entry Entry
}

// isOutside reports whether there is a sighting, in another table than a change's.
func (s sighting) isOutside(c *change.Change) bool {
	return s.row != nil && s.entry.Table.RootTable().ID != c.Table.RootTable().ID
}

// linker recognises a row in the other tables of its line.
type linker struct {
	line succession.Line
	// definition is nil if there is nothing to link, or no columns to link by.
	definition      *keyDefinition
	onLine, offLine map[state.Key]sighting
}

func newLinker(view *history.View, line succession.Line) *linker {
	l := &linker{line: line, onLine: map[state.Key]sighting{}, offLine: map[state.Key]sighting{}}
	if len(line) > 1 {
		l.definition = sharedKey(view, line)
	}
	return l
}

// sharedKey returns the newest key whose columns all the line's tables have, or else all the columns that they share.
func sharedKey(view *history.View, line succession.Line) *keyDefinition {
	// These are the schemas on both sides of each succession, newest first.
	var schemas []*change.Table
	for i := len(line) - 1; i > 0; i-- {
		schemas = append(schemas,
			view.TableSchemas.TableSchema(line[i].First.SchemaID),
			view.TableSchemas.TableSchema(line[i-1].Last.SchemaID))
	}
	isLacking := func(id int32) bool {
		return slices.ContainsFunc(schemas, func(schema *change.Table) bool { return schema.ColumnIndex(id) < 0 })
	}

	for _, schema := range schemas {
		for _, key := range [][]int32{schema.PrimaryKey, schema.Key} {
			if len(key) > 0 && !slices.ContainsFunc(key, isLacking) {
				return newKeyDefinition(view, schema, change.Keyed, key)
			}
		}
	}
	shared := slices.DeleteFunc(state.KeyColumns(&change.Table{Columns: schemas[0].Columns}), isLacking)
	if len(shared) == 0 {
		return nil
	}
	return newKeyDefinition(view, schemas[0], change.Multiset, shared)
}

// keyOf returns the key of the first image that has one.
func (l *linker) keyOf(c *change.Change, images ...change.Row) (state.Key, bool) {
	if l.definition == nil {
		return "", false
	}
	for _, image := range images {
		if key, _, ok := l.definition.key(c, image); ok {
			return key, true
		}
	}
	return "", false
}

// recognise takes a change to a row that is new to its table. It returns the same row in another table, or nil.
func (l *linker) recognise(c *change.Change, at rank) *Row {
	key, ok := l.keyOf(c, c.Before, c.After)
	if !ok {
		return nil
	}
	insertedOnLine := c.Op == change.Insert && isOnLine(l.line, c, at)

	known := l.onLine[key]
	if known.isOutside(c) && (!insertedOnLine || refills(c, known.entry)) {
		return known.row
	}
	// An application that writes to both tables may write to the new one first.
	early := l.offLine[key]
	if early.isOutside(c) && len(early.entry.New) > 0 && early.row != known.row {
		return early.row
	}
	return nil
}

// refills reports whether an insert repeats the row that an entry left in a predecessor, in all the columns that both
// have. That is how a table is filled if it is created under the name.
func refills(c *change.Change, earlier Entry) bool {
	for i, value := range earlier.New {
		column := earlier.Table.Columns[i]
		position := c.Table.ColumnIndex(column.ID)
		isComparable := position >= 0 && value.Presence != change.Absent && column.Mask != change.Encrypt
		if isComparable && !value.Equal(c.After[position]) {
			return false
		}
	}
	return len(earlier.New) > 0
}

// note remembers the key under which an entry leaves its row.
func (l *linker) note(row *Row, entry Entry, at rank) {
	key, ok := l.keyOf(entry.Change, entry.New, entry.Old)
	if !ok {
		return
	}
	seen := sighting{row: row, entry: entry}
	if isOnLine(l.line, entry.Change, at) {
		l.onLine[key] = seen
	} else {
		l.offLine[key] = seen
	}
}

// EachOnLine is Each for readers who see the line as one table. It leaves out the changes that filled a successor,
// and those to a predecessor that was put aside. A successor's rows appear as a copy, made when it took over.
func (r *Result) EachOnLine(visit func(*Row, Entry)) {
	if len(r.line) == 1 {
		r.Each(visit)
		return
	}

	latest := map[*Row]Entry{}
	p := r.newPlayer(nil)
	p.visit = func(row *Row, entry Entry) {
		if !isOnLine(r.line, entry.Change, p.at) {
			return
		}
		previous, known := latest[row]
		arrives := entry.Op == change.Copied || entry.Op == change.Insert && len(previous.New) > 0
		if known && arrives && previous.Table.RootTable().ID != entry.Table.RootTable().ID {
			entry = r.asCopy(entry, previous)
		}
		latest[row] = entry
		visit(row, entry)
	}

	rest := r.changes
	for _, span := range r.line[1:] {
		count, _ := slices.BinarySearchFunc(rest, rankAt(span.Start.Seq), foundChange.compareRank)
		p.play(rest[:count])
		p.takeOver(span)
		rest = rest[count:]
	}
	p.play(rest)
}

// asCopy returns the entry with which a row arrives in a successor, as a copy of what its previous entry left.
func (r *Result) asCopy(entry, previous Entry) Entry {
	copied := *entry.Change
	copied.Op = change.Copied
	copied.CopyID = cmp.Or(entry.CopyID, entry.Seq)
	copied.TxID = 0
	arrival := Entry{Change: &copied, New: entry.New}
	if len(previous.New) > 0 {
		reader := state.NewReader(r.view.TableSchemas.TableSchema, entry.Table, entry.Table)
		arrival.Old = project(reader, previous.Table, entry.Table, previous.New)
	}
	return arrival
}

// takeOver visits the rows with which a table begins its span, as copied ones.
func (p *player) takeOver(span succession.Span) {
	p.at = rankAt(span.Start.Seq)
	for _, id := range slices.Sorted(maps.Keys(p.parts)) {
		part := p.parts[id]
		if part.schema.RootTable().ID != span.Table {
			continue
		}
		for _, row := range part.all() {
			copied := &change.Change{
				Op:         change.Copied,
				Table:      part.schema,
				Seq:        span.Start.Seq,
				CopyID:     span.Start.Seq,
				LSN:        span.Start.LSN,
				CommitTime: span.Start.Time.UnixMicro(),
				After:      part.valuesOf(row),
			}
			p.visit(row.id, Entry{Change: copied, New: copied.After})
		}
	}
}

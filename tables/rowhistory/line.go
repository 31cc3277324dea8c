package rowhistory

// A table's predecessors have rows of their own, and so has a table that is being filled to succeed it. The player
// folds each table on its own, so no value passes from one to another. Only a row's identity does, by its key.

import (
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

// sighting is the latest row to have had a key, and the table in which it had.
type sighting struct {
	row    *Row
	table  int64
	exists bool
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
	table := c.Table.RootTable().ID
	insertedOnLine := c.Op == change.Insert && isOnLine(l.line, c, at)

	known, onLine := l.onLine[key]
	if onLine && known.table != table && !insertedOnLine {
		return known.row
	}
	// An application that writes to both tables may write to the new one first.
	if early := l.offLine[key]; early.exists && early.table != table && early.row != known.row {
		return early.row
	}
	return nil
}

// note remembers the key under which an entry leaves its row.
func (l *linker) note(row *Row, entry Entry, at rank) {
	key, ok := l.keyOf(entry.Change, entry.New, entry.Old)
	if !ok {
		return
	}
	seen := sighting{row: row, table: entry.Table.RootTable().ID, exists: len(entry.New) > 0}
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
		if known && entry.Op == change.Copied && previous.Table.RootTable().ID != entry.Table.RootTable().ID {
			entry.Old = r.carryOver(previous, entry.Table)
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

// carryOver returns the row that an entry left, in the columns of another table of the line.
func (r *Result) carryOver(entry Entry, schema *change.Table) change.Row {
	if len(entry.New) == 0 {
		return nil
	}
	reader := state.NewReader(r.view.TableSchemas.TableSchema, schema, schema)
	return project(reader, entry.Table, schema, entry.New)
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

// Package succession works out which tables are one table to their users. Online migrations fill a new table and
// give it the old one's name, so a table that takes another's name succeeds it.
//
// Nothing of that is stored: Read derives it from the names in a catalog's markers. The main type, Line, says which
// table's changes are a table's past at each seq. Row history, the views, retention and legal holds all go by it.
package succession

import (
	"math"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// maxVacancy is how long a name may be unused before a table that is renamed to it keeps a past of its own.
const maxVacancy = time.Hour

// tenure is the time during which one table had one name.
type tenure struct {
	table int64
	// first and last are the table's schemas at its start and end.
	first, last *change.Table
	// start is the marker with which the table got the name. End, with which it lost it, is zero until then.
	start, end manifests.MarkerRecord
	// earlier and later are the same table's neighbouring tenures.
	earlier, later *tenure
	// predecessor and successor are other tables' tenures of the same name.
	predecessor, successor *tenure
}

// isRetired reports whether the table was only put aside under this name, to make room for its successor.
func (t *tenure) isRetired() bool {
	return t.predecessor == nil && t.earlier != nil && (t.earlier.successor != nil || t.earlier.isRetired())
}

// isPromoted reports whether the table left this name to succeed another table.
func (t *tenure) isPromoted() bool {
	return t.later != nil && t.later.predecessor != nil
}

// isCreated reports whether the table was created under this name.
func (t *tenure) isCreated() bool {
	return t.earlier == nil && t.start.Empty
}

// refillLSN returns the LSN of the transaction that both put the predecessor aside and created the table, or 0.
func (t *tenure) refillLSN() int64 {
	if t.predecessor == nil || !t.isCreated() || t.predecessor.end.LSN != t.start.LSN {
		return 0
	}
	return t.start.LSN
}

// handsRowsOver reports whether the table's rows live on in its successor. One that was created under the name may
// have started with none, as when a log is rotated, so then they stay with the table for as long as that exists.
func (t *tenure) handsRowsOver() bool {
	isDropped := t.later != nil && t.later.end.Gone == change.Dropped
	return !t.successor.isCreated() || t.isPromoted() || isDropped
}

// succeeds reports whether a new tenure goes on from the previous one of its name.
func (t *tenure) succeeds(previous *tenure) bool {
	switch {
	case previous == nil, previous.table == t.table, previous.isRetired():
		return false
	case t.earlier != nil:
		return previous.end.Seq == 0 || t.start.Time.Sub(previous.end.Time) <= maxVacancy
	case t.isCreated() && (previous.end.Gone == change.Dropped || !shareAColumn(previous.last, t.first)):
		return false
	}
	// A working name may be used again for any table.
	return !previous.isPromoted()
}

// Lines has the line of each table of a catalog. A partition goes by its root.
type Lines struct {
	schemas parquet.Bindings
	// markers has the first marker of each table schema, by its id.
	markers map[int64]manifests.MarkerRecord
	// latest has each table's newest tenure, and holders each name's.
	latest  map[int64]*tenure
	holders map[change.Name]*tenure
	// heads has, for each table, the others in whose lines it is.
	heads map[int64][]int64
}

// Read derives the lines from a catalog.
func Read(catalog *manifests.Catalog) *Lines {
	return ReadUpTo(catalog, math.MaxInt64)
}

// ReadUpTo derives the lines as they were at a seq.
func ReadUpTo(catalog *manifests.Catalog, seq int64) *Lines {
	l := &Lines{
		schemas: catalog.TableSchemas,
		markers: map[int64]manifests.MarkerRecord{},
		latest:  map[int64]*tenure{},
		holders: map[change.Name]*tenure{},
		heads:   map[int64][]int64{},
	}
	for _, marker := range catalog.Markers {
		if marker.Is(change.Schema) && marker.Seq <= seq {
			l.note(marker, catalog.TableSchemas.TableSchema(marker.SchemaID))
		}
	}
	for head := range l.latest {
		for _, table := range l.Of(head).Tables()[1:] {
			l.heads[table] = append(l.heads[table], head)
		}
	}
	return l
}

func (l *Lines) note(marker manifests.MarkerRecord, schema *change.Table) {
	if _, known := l.markers[schema.SchemaID]; !known {
		l.markers[schema.SchemaID] = marker
	}
	// A table that becomes a partition goes by its root's name from then on.
	if marker.Gone != "" || schema.Root != nil {
		l.endTenure(schema.ID, marker)
	}
	if marker.Gone != "" {
		return
	}

	root := schema.RootTable()
	present := l.latest[root.ID]
	if present != nil && present.end.Seq == 0 && present.last.RootTable().Name == root.Name {
		present.last = schema
		return
	}

	l.endTenure(root.ID, marker)
	next := &tenure{table: root.ID, first: schema, last: schema, start: marker, earlier: present}
	if present != nil {
		present.later = next
	}
	if previous := l.holders[root.Name]; next.succeeds(previous) {
		next.predecessor = previous
		previous.successor = next
	}
	l.latest[root.ID] = next
	l.holders[root.Name] = next
}

func (l *Lines) endTenure(table int64, marker manifests.MarkerRecord) {
	if t := l.latest[table]; t != nil && t.end.Seq == 0 {
		t.end = marker
	}
}

// Heir returns the table that today stands for the one in which a change was made: the last of its successors, or
// else the table itself. It reports false for a change that only filled a table before that succeeded another.
func (l *Lines) Heir(table, seq int64) (int64, bool) {
	t := l.latest[table]
	if t == nil {
		return table, true
	}
	for t.earlier != nil && t.start.Seq > seq {
		t = t.earlier
	}

	for {
		passesOn := t.successor != nil && seq < t.successor.start.Seq && t.handsRowsOver()
		switch {
		case passesOn:
			t = t.successor
		case t.isPromoted():
			return 0, false
		case t.later == nil:
			return t.table, true
		default:
			t = t.later
		}
	}
}

// Successors returns the other tables in whose lines a table is, in order of id.
func (l *Lines) Successors(table int64) []int64 {
	return slices.Sorted(slices.Values(l.heads[table]))
}

// IsReplaced reports whether a table has given way to a successor, and not succeeded any table since.
func (l *Lines) IsReplaced(table int64) bool {
	t := l.latest[table]
	return t != nil && (t.successor != nil || t.isRetired())
}

// Kin returns some tables, and all that share a line with one of them, in order of id.
func (l *Lines) Kin(tables ...int64) []int64 {
	var kin []int64
	for _, table := range tables {
		for _, head := range append(l.Successors(table), table) {
			kin = append(kin, l.Of(head).Tables()...)
		}
	}
	slices.Sort(kin)
	return slices.Compact(kin)
}

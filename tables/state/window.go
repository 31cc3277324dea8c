package state

import (
	"errors"

	"github.com/waltrail/waltrail/internal/change"
)

// ErrInconsistent means that a change does not fit the rows before it.
var ErrInconsistent = errors.New("a change does not fit the rows before it")

// Window folds a run of one part's changes into their net effect: clear, then remove, then add.
// All of them must have the keys of the first.
type Window struct {
	// Table is the description of the newest change.
	Table *change.Table
	Mode  Mode
	Clear bool
	// Removed counts the rows from before the window that are gone, and Added has the new ones.
	Removed map[Key]int64
	Added   map[Key]*Addition
	// InOrder has the additions as they came. Those that were removed again have a Count of 0.
	InOrder []*Addition
	// OnRemove, if set, is told the old image of each row that goes into Removed.
	OnRemove func(old change.Row)
	// With KeepDeleted, Deleted has the last version of each row that was deleted.
	KeepDeleted bool
	Deleted     []Deletion
	// Misfits counts the changes that contradict the window's own, and were applied as far as possible.
	Misfits int
	// Size is about the memory in use.
	Size int

	describe func(schemaID int64) *change.Table
	keyer    *Keyer
	reader   *Reader
	values   change.Row
}

// Addition is Count equal rows. If Inherits is not empty, their absent values are those of that removed row.
type Addition struct {
	Row      Row
	Count    int64
	Inherits Key
}

// Deletion is a row, and when it was deleted in microseconds since 1970.
type Deletion struct {
	Addition
	Time int64
}

// entryOverhead is about what a map entry and an Addition take, half each.
const entryOverhead = 128

// NewWindow returns an empty window.
func NewWindow(describe func(schemaID int64) *change.Table) *Window {
	return &Window{describe: describe, Removed: map[Key]int64{}, Added: map[Key]*Addition{}}
}

// Takes reports whether a change may join the window.
func (w *Window) Takes(c *change.Change) bool { return w.Table == nil || SameKeys(w.Table, c.Table) }

// Apply folds a change in. A copied row counts as an insert.
func (w *Window) Apply(c *change.Change) {
	if c.Table != w.Table {
		w.Table, w.keyer, w.reader = c.Table, NewKeyer(c.Table), NewReader(w.describe, c.Table, c.Table)
	}
	switch c.Op {
	case change.Truncate:
		w.Clear, w.Removed, w.Added, w.Size = true, map[Key]int64{}, map[Key]*Addition{}, 0
		w.Deleted = nil
		w.InOrder = nil
	case change.Delete:
		// A repair's delete only says that there is no such row, perhaps because the stream has deleted it.
		if last := w.remove(c.Before); w.KeepDeleted && w.Mode != Partial && c.CopyID == 0 {
			last.Count = 1
			if last.Row == nil {
				last.Row = NewRow(c.Table, c.Before)
			}
			w.Deleted = append(w.Deleted, Deletion{last, c.CommitTime})
			w.Size = w.Size + entryOverhead + len(last.Row)
		}
	case change.Update:
		w.update(c)
	default:
		w.add(c.After, "")
	}
}

func (w *Window) update(c *change.Change) {
	old := c.Before
	if len(old) == 0 {
		old = c.After
	}
	removed := w.remove(old)
	w.values = w.values.Blank(len(c.Table.Columns))
	copy(w.values, c.After)
	if removed.Row != nil && Incomplete(c.Table, w.values) {
		Inherit(c.Table, w.values, w.reader.Read(removed.Row))
	}
	if !Incomplete(c.Table, w.values) {
		removed.Inherits = ""
	}
	w.add(w.values, removed.Inherits)
}

// Incomplete reports whether a row lacks a value that its earlier version has.
func Incomplete(table *change.Table, row change.Row) bool {
	for i, value := range row {
		if value.Presence == change.Absent && !table.Columns[i].Unsent {
			return true
		}
	}
	return false
}

// Inherit fills in a row from its earlier version. Generated values that are not sent may have changed, and stay absent.
func Inherit(table *change.Table, row, earlier change.Row) {
	for i, value := range row {
		if value.Presence == change.Absent && !table.Columns[i].Unsent {
			row[i] = earlier[i]
		}
	}
}

// remove returns what a new version of the row can inherit from.
func (w *Window) remove(row change.Row) Addition {
	key, ok := w.keyer.Key(row)
	switch added := w.Added[key]; {
	case !ok || added == nil && w.Clear:
		w.Misfits++
		return Addition{}
	case added != nil:
		last := *added
		added.Count--
		if added.Count == 0 {
			delete(w.Added, key)
			w.Size -= entryOverhead/2 + len(key) + len(added.Row)
			*added = Addition{}
		}
		return last
	}
	w.Removed[key]++
	if w.OnRemove != nil {
		w.OnRemove(row)
	}
	w.Size += entryOverhead + len(key)
	return Addition{Inherits: key}
}

func (w *Window) add(row change.Row, inherits Key) {
	key, ok := w.keyer.Key(row)
	added := w.Added[key]
	if ok && w.Mode != Exact && w.Table.Apply == change.Keyed && (added != nil || !w.Clear && w.Removed[key] == 0) {
		w.remove(row)
		added = nil
	}
	if ok && added != nil && w.Table.Apply != change.Keyed {
		added.Count++
		return
	}
	if !ok || added != nil {
		w.Misfits++
	}
	if ok {
		if added != nil {
			*added = Addition{}
		}
		added = &Addition{Row: NewRow(w.Table, row), Count: 1, Inherits: inherits}
		w.Added[key] = added
		w.InOrder = append(w.InOrder, added)
		w.Size += entryOverhead + len(key) + len(added.Row)
	}
}

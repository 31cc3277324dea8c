package capture

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
)

// Reasons why a table is stale.
const (
	StaleDiffers = "diff found rows that differ"
	StaleRules   = "its rules changed"
)

// Table is what the streamer remembers of a table. It is stored with the batches.
type Table struct {
	ID     int64  `json:"id"`
	Layout Layout `json:"layout"`
	// Described is nil while only the table's name is known. Born then means that it was created empty, with the statement DDL.
	Described  *change.Table    `json:"described,omitempty"`
	Born       bool             `json:"born,omitempty"`
	DDL        string           `json:"ddl,omitempty"`
	Left       bool             `json:"left,omitempty"`
	ColumnIDs  map[string]int32 `json:"column_ids,omitempty"`
	LastColumn int32            `json:"last_column,omitempty"`
	// Added has the columns that a statement has added with no value for the old rows, until a layout shows them.
	Added []string `json:"added,omitempty"`

	// Computed has those that a statement has given an expression, until the stream has reached the catalog that shows it.
	Computed []string `json:"computed,omitempty"`

	// Owed means that a copy must follow, though not before NotBefore, and Stale that the rows are wrong until then.
	Owed      bool      `json:"owed,omitempty"`
	Stale     bool      `json:"stale,omitempty"`
	NotBefore time.Time `json:"not_before,omitzero"`
	Copied    time.Time `json:"copied,omitzero"`
	Copy      *progress `json:"copy,omitempty"`
	// Churned is when a table with a retention first had a row updated or deleted since its last copy for that.
	Churned int64 `json:"churned,omitempty"`

	// current means that Described has this session's rules. Positions has each of the layout's columns in it, or -1.
	current   bool
	positions []int
	guard     *rowfilter.Guard
	// lastSeq is its newest change. While watched is set, it gets each transaction's first.
	lastSeq int64
	watched *[]mark
}

type mark struct{ lsn, seq int64 }

func (t *Table) captured() bool { return t != nil && t.Described != nil && !t.Left }

func (t *Table) columnID(name string) int32 {
	if t.ColumnIDs[name] == 0 {
		t.LastColumn++
		t.ColumnIDs[name] = t.LastColumn
	}
	return t.ColumnIDs[name]
}

// Table returns a table that is captured, or nil.
func (s *Session) Table(name change.Name) *Table {
	if t := s.tables[name]; t.captured() {
		return t
	}
	return nil
}

// Exists reports whether a table is captured, or has been created and awaits its description.
func (s *Session) Exists(name change.Name) bool {
	t := s.tables[name]
	return t.captured() || t != nil && t.Born
}

// Captured returns those tables by id.
func (s *Session) Captured() []*Table {
	return slices.DeleteFunc(
		slices.SortedFunc(maps.Values(s.tables), func(a, b *Table) int { return cmp.Compare(a.ID, b.ID) }),
		func(t *Table) bool { return !t.captured() },
	)
}

func (s *Session) entry(name change.Name) *Table {
	if s.tables[name] == nil {
		s.LastTableID++
		s.tables[name] = &Table{ID: s.LastTableID, Layout: Layout{Name: name}}
	}
	t := s.tables[name]
	if t.ColumnIDs == nil {
		t.ColumnIDs = map[string]int32{}
	}
	return t
}

func (s *Session) save(t *Table) {
	var value json.RawMessage
	s.changed = true
	if s.tables[t.Layout.Name] == t {
		value, _ = json.Marshal(t) // a table holds nothing that JSON cannot
	}
	if s.log != nil {
		s.log.SetState(strconv.FormatInt(t.ID, 10), value)
	}
}

func (s *Session) refresh() {
	if !s.changed {
		return
	}
	var stale []change.Name
	s.changed, s.children = false, map[change.Name][]*Table{}
	for _, t := range s.Captured() {
		if t.Stale || t.Described.Incomplete != "" {
			stale = append(stale, t.Layout.Name)
		}
		for _, cascade := range t.Layout.Cascades {
			s.children[cascade.Parent] = append(s.children[cascade.Parent], t)
		}
	}
	s.Vitals.Tables(stale, nil)
}

// owe notes that a table needs a copy that starts after this point.
func (s *Session) owe(t *Table, stale bool) {
	t.Owed = true
	t.Stale = t.Stale || stale
	t.Copy = nil
	t.NotBefore = time.Time{}
	s.save(t)
	s.wantCopy.Raise()
}

func (s *Session) stale(t *Table, marker change.Marker) {
	marker.What = cmp.Or(marker.What, marker.Stale)
	s.emit(change.Schema, t.Described, marker)
	s.owe(t, true)
}

// Row appends a change, whose rows have the layout's columns and may be overwritten.
func (s *Session) Row(t *Table, op change.Op, before, after change.Row, source ...change.Pair) error {
	if !t.current {
		if err := s.record(t, change.Marker{}); err != nil {
			return err
		}
	}
	c := s.next(op, t.Described)
	c.Before, c.After = t.place(c.Before, before), t.place(c.After, after)
	if len(source) > 0 {
		c.Source = slices.Concat(c.Source, source)
	}
	if !t.guard.Screen(c) {
		// Diff waits for a batch behind this change.
		s.log.Hurry()
		return nil
	}
	if err := CheckSize(s.MaxValueSize, c); err != nil {
		return err
	}
	s.log.Append(c)
	t.lastSeq = c.Seq
	if t.watched != nil && (len(*t.watched) == 0 || (*t.watched)[len(*t.watched)-1].lsn != c.LSN) {
		*t.watched = append(*t.watched, mark{c.LSN, c.Seq})
	}
	if t.Described.RetentionMillis != 0 && c.Op != change.Insert && t.Churned == 0 {
		t.Churned = c.CommitTime
		s.save(t)
	}
	return nil
}

// place returns a row of the layout's as one of the description's.
func (t *Table) place(into, row change.Row) change.Row {
	if len(row) == 0 {
		return into[:0]
	}
	into = into.Blank(len(t.Described.Columns))
	for i, position := range t.positions {
		if position >= 0 {
			into[position] = row[i]
		}
	}
	return into
}

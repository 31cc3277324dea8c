package rowhistory

import (
	"cmp"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

// Life is one row, from its insert or first copy to its delete. A key that is used again starts another.
type Life struct {
	// Wanted is false for a row that only shared a key with a wanted one.
	Wanted bool
	// Live means that the source had the row at the archive's end.
	Live bool
}

// Step is a change in a row's life. It may be kept.
type Step struct {
	*change.Change
	// Old and New are the row around it, in the columns of its description. Unknown values are absent, and a row that was not there is empty.
	Old, New change.Row
}

// Lives are the rows that a trace has found.
type Lives struct {
	view    *history.View
	entries []entry
	lives   []*Life
	// doubts are the markers after which rows may differ from their last archived version.
	doubts []manifests.Event
}

// entry is a change, and where it applies: at twice its seq, or for a copied row just before the change that its snapshot missed.
type entry struct {
	position, seq int64
	// abandoned rows are of a copy that never ended.
	abandoned bool
	encoded   []byte
}

func newLives(view *history.View, found [][]byte, wants func(*change.Change, change.Row) bool) *Lives {
	l := &Lives{view: view}
	fromSeqs := map[int64]int64{}
	for _, e := range view.Events {
		if e.Is(change.CopyEnd) {
			fromSeqs[e.CopyID] = e.FromSeq
		} else if e.Stale != "" {
			l.doubts = append(l.doubts, e)
		}
	}
	var c change.Change
	for _, encoded := range found {
		change.ReadChange(encoded, view.Descriptions.Describe, &c)
		e := entry{position: 2 * c.Seq, seq: c.Seq, abandoned: c.CopyID != 0, encoded: encoded}
		if from, ended := fromSeqs[c.CopyID]; ended {
			e.position = 2*from - 1
			e.abandoned = false
		}
		l.entries = append(l.entries, e)
	}
	slices.SortFunc(
		l.entries,
		func(a, b entry) int { return cmp.Or(cmp.Compare(a.position, b.position), cmp.Compare(a.seq, b.seq)) },
	)

	parts := l.play(func(life *Life, s Step) {
		life.Wanted = life.Wanted || s.Op != change.Truncate && (wants(s.Change, s.Old) || wants(s.Change, s.New))
	})
	for _, table := range state.Plan(view.Catalog, state.Cut{Seq: view.Head.LastSeq}) {
		for _, part := range table.Parts {
			for _, row := range parts[part.ID].rows() {
				// A row that the newest copy lacks was deleted unseen.
				row.Live = row.position >= 2*part.Base.FromSeq-1
			}
		}
	}
	return l
}

// Each visits every step, in the order in which they happened.
func (l *Lives) Each(visit func(*Life, Step)) { l.play(visit) }

// row is a life as far as it has been played.
type row struct {
	*Life
	number int
	// table is nil while only an abandoned copy has shown the row.
	table            *change.Table
	values           change.Row
	position, copyID int64
}

// part has a table's or partition's rows by key, of which only a table with no key has several.
type part struct {
	keyedAs *change.Table
	keyer   *state.Keyer
	reader  *state.Reader
	open    map[state.Key][]*row
	// last has the latest row to have had each key.
	last map[state.Key]*row
}

func (p *part) rows() []*row {
	if p == nil {
		return nil
	}
	rows := slices.Concat(slices.Collect(maps.Values(p.open))...)
	slices.SortFunc(rows, func(a, b *row) int { return a.number - b.number })
	return rows
}

func (p *part) describe(view *history.View, table *change.Table) {
	if p.keyedAs == table {
		return
	}
	rekey := p.keyedAs != nil && !state.SameKeys(p.keyedAs, table)
	p.keyedAs = table
	p.keyer = state.NewKeyer(table)
	p.reader = state.NewReader(view.Descriptions.Describe, table, table)
	if rekey {
		rows := p.rows()
		clear(p.open)
		for _, r := range rows {
			p.put(r, p.valuesOf(r))
		}
	}
}

// valuesOf returns a row in the present description's columns. What a rule has masked differently since is unknown.
func (p *part) valuesOf(r *row) change.Row {
	values := slices.Clone(p.reader.Project(r.table.SchemaID, r.values))
	for i := 0; r.table != p.keyedAs && i < len(values); i++ {
		if at := r.table.Position(
			p.keyedAs.Columns[i].ID,
		); at >= 0 &&
			r.table.Columns[at].Mask != p.keyedAs.Columns[i].Mask {
			values[i] = change.Value{}
		}
	}
	return values
}

func (p *part) put(r *row, values change.Row) {
	key, _ := p.keyer.Key(values)
	if p.keyedAs.Apply == change.Keyed {
		delete(p.open, key)
	}
	p.open[key] = append(p.open[key], r)
	p.last[key] = r
}

// take removes and returns the row that a change is about, or nil.
func (p *part) take(c *change.Change, key state.Key) *row {
	rows := p.open[key]
	if c.Op == change.Insert && (!c.Table.Upsert || !c.Table.HasKey()) || len(rows) == 0 ||
		c.Op == change.Copied && rows[0].copyID == c.CopyID {
		return nil
	}
	p.open[key] = rows[1:]
	if len(rows) == 1 {
		delete(p.open, key)
	}
	return rows[0]
}

type player struct {
	*Lives
	visit func(*Life, Step)
	born  int
}

// play gives each life the same *Life every time.
func (l *Lives) play(visit func(*Life, Step)) map[int64]*part {
	pl := &player{Lives: l, visit: visit}
	parts := map[int64]*part{}
	for _, e := range l.entries {
		c := new(change.Change)
		change.ReadChange(e.encoded, l.view.Descriptions.Describe, c)
		p := parts[c.Table.ID]
		if p == nil {
			p = &part{open: map[state.Key][]*row{}, last: map[state.Key]*row{}}
			parts[c.Table.ID] = p
		}
		p.describe(l.view, c.Table)
		if c.Op != change.Truncate {
			pl.step(p, e, c)
			continue
		}
		for _, r := range p.rows() {
			visit(r.Life, Step{Change: c, Old: p.valuesOf(r)})
		}
		clear(p.open)
	}
	return parts
}

func (pl *player) newRow() *row {
	pl.born++
	if pl.born > len(pl.lives) {
		pl.lives = append(pl.lives, &Life{})
	}
	return &row{Life: pl.lives[pl.born-1], number: pl.born}
}

func (pl *player) step(p *part, e entry, c *change.Change) {
	s := Step{Change: c}
	image := c.Before
	if len(image) == 0 {
		image = c.After
	}
	key, _ := p.keyer.Key(image)
	if c.Table.Apply == change.Cells {
		// Mutations come in any order, so a key has one life, and none tells what a value was before.
		r := p.last[key]
		if r == nil {
			r = pl.newRow()
		}
		r.table, r.values, r.position, p.last[key], p.open[key] = c.Table, image, e.position, r, []*row{r}
		if len(c.Before) > 0 {
			delete(p.open, key)
		}
		pl.visit(r.Life, Step{Change: c, Old: c.Before, New: c.After})
		return
	}
	if e.abandoned || c.CopyID != 0 && c.Op == change.Delete && len(p.open[key]) == 0 {
		// These change nothing, but they hold values of the row.
		r := p.last[key]
		if r == nil {
			r = pl.newRow()
			p.last[key] = r
		}
		pl.visit(r.Life, Step{Change: c, Old: image, New: image})
		return
	}

	r := p.take(c, key)
	if r != nil && (c.Op == change.Copied || !pl.doubtful(r, c)) {
		s.Old = p.valuesOf(r)
	} else if c.Op == change.Update || c.Op == change.Delete {
		s.Old = make(change.Row, len(c.Table.Columns))
	}
	for i := range s.Old {
		// With no old image, the key has not changed.
		if c.Op != change.Copied && i < len(image) && image[i].Presence != change.Absent &&
			(len(c.Before) > 0 || slices.Contains(c.Table.Key, c.Table.Columns[i].ID)) {
			s.Old[i] = image[i]
		}
	}
	if seen := p.last[key]; r == nil && seen != nil && seen.table == nil && c.Op != change.Insert {
		r = seen
	} else if r == nil {
		r = pl.newRow()
	}
	r.table = c.Table
	if c.Op != change.Delete {
		s.New = make(change.Row, len(c.Table.Columns))
		copy(s.New, c.After)
		if c.Op == change.Update {
			state.Inherit(c.Table, s.New, s.Old)
		}
		r.values = s.New
		r.position = e.position
		r.copyID = c.CopyID
		p.put(r, s.New)
	}
	pl.visit(r.Life, s)
}

// doubtful reports whether a row may have changed unseen between its last step and a change.
func (l *Lives) doubtful(r *row, c *change.Change) bool {
	first, _ := slices.BinarySearchFunc(
		l.doubts,
		r.position,
		func(e manifests.Event, position int64) int { return cmp.Compare(2*e.Seq, position) },
	)
	return slices.ContainsFunc(l.doubts[first:], func(e manifests.Event) bool {
		table := l.view.Descriptions.Describe(e.SchemaID)
		noticedLate := table != nil && e.SinceLSN != 0 && e.SinceLSN < c.LSN && c.CommitTime >= e.SinceTime.UnixMicro()
		return (table == nil || table.ID == c.Table.ID) && (e.Seq < c.Seq || noticedLate)
	})
}

// MayBeMove reports whether two changes may be one update that took a row to another partition, which the source does not say.
func MayBeMove(deleted, inserted *change.Change) bool {
	return deleted.Op == change.Delete && inserted.Op == change.Insert && deleted.Seq+1 == inserted.Seq && deleted.TxID == inserted.TxID &&
		deleted.Table.ID != inserted.Table.ID &&
		deleted.Table.Shown().ID == inserted.Table.Shown().ID
}

// Changed reports whether a step may have given the column at a position another value.
func (s Step) Changed(position int) bool {
	if len(s.Old) == 0 || len(s.New) == 0 {
		return true
	}
	return len(s.After) > 0 && s.After[position].Presence != change.Absent && !s.Old[position].Equal(s.New[position])
}

package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
)

// Table is a table as users see it at a cut.
type Table struct {
	// Table is its description then. For a table that was noticed only later, it is the first one.
	*change.Table
	// Parts hold its rows: the table itself, or its partitions.
	Parts []*Part
	// Departed are its former partitions, as they were when they were dropped or detached.
	Departed []*Part
	// Alone means that only the row groups with its one part are read, which leaves the files' hashes unchecked.
	Alone bool
}

// Part says how to work out the rows of one table or partition.
type Part struct {
	*change.Table
	Base Base
	// Stale says why the result may differ from the source, or is empty.
	Stale string

	// Owed means that a copy or a repair is on its way.
	Owed bool

	gone bool
	// thinned means that rows were erased that the source may go on changing.
	thinned bool
	// sinceSeq is its first marker in its table, and owedSeq the last that asked for a copy.
	sinceSeq, owedSeq int64
	// whole is the marker with which its base was complete.
	whole manifests.Event
	// staleSeq is the last marker before the cut that made it stale.
	staleSeq int64
	// draft is the newest copy, while it lacks its last piece.
	draft Base
}

// Lenient reports whether a window's changes are known not to fit the part's rows.
func (p *Part) Lenient(w *Window) bool {
	return p.InsertOnly || p.Stale != "" || p.thinned || w.Mode != Exact
}

// Remnant reports whether a row is only what an update has sent of an erased one.
func (p *Part) Remnant(row func() change.Row) bool { return p.thinned && Incomplete(p.Table, row()) }

// Stale says why the table's rows may differ from the source's, or is empty.
func (t Table) Stale() string {
	for _, part := range t.Parts {
		if part.Stale != "" {
			return part.Stale
		}
	}
	return ""
}

// InsertOnly reports whether the source sends no updates and deletes for some of the table.
func (t Table) InsertOnly() bool {
	return slices.ContainsFunc(t.Parts, func(p *Part) bool { return p.InsertOnly })
}

// Fields returns the fields of the table's columns, in their order. It leaves out generated columns that the source does not send.
func (t Table) Fields(catalog *manifests.Catalog) (fields []manifests.Field) {
	for i, column := range t.Columns {
		unsent := slices.ContainsFunc(
			t.Parts,
			func(p *Part) bool { return p.Position(column.ID) >= 0 && p.Columns[p.Position(column.ID)].Unsent },
		)
		if !column.Unsent && !unsent {
			fields = append(fields, *catalog.Tables[t.ID].Field(catalog.Descriptions[t.SchemaID].FieldIDs[i]))
		}
	}
	return fields
}

// Plan returns the tables that were captured at a cut, by id.
func Plan(catalog *manifests.Catalog, cut Cut) []Table {
	p := plan(catalog, catalog.Events, cut)
	byID := map[int64]*Table{}
	for _, id := range slices.Sorted(maps.Keys(p.parts)) {
		part := p.parts[id]
		if part.gone || part.Partitioned && len(part.Columns) == 0 {
			continue
		}
		shown := part.Shown()
		table := cmp.Or(byID[shown.ID], &Table{Table: part.Table})
		byID[shown.ID] = table
		if part.Root != nil || part.Partitioned {
			root := *p.roots[shown.ID]
			root.ID, root.Name, root.Root, root.Partitioned = shown.ID, root.Shown().Name, nil, true
			table.Table = &root
		}
		if !part.Partitioned {
			table.Parts = append(table.Parts, part.afterLosses(catalog, cut))
		}
	}
	for _, d := range p.departures() {
		if table := byID[d.Shown().ID]; table != nil && d.Root != nil && d.afterLosses(catalog, cut).Stale == "" {
			table.Departed = append(table.Departed, d.Part)
		}
	}
	var tables []Table
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		tables = append(tables, *byID[id])
	}
	return tables
}

type planner struct {
	parts map[int64]*Part
	// roots has each partitioned table's own description, or a partition's while the stream has shown only that of a change.
	roots map[int64]*change.Table
	// departed is by the ids of the table and of the part that has left it.
	departed map[[2]int64]departure
	// leftOut counts the rows that each copy has lost.
	leftOut map[int64]int64
}

type departure struct {
	*Part
	marker manifests.Event
}

func plan(catalog *manifests.Catalog, events []manifests.Event, cut Cut) *planner {
	p := &planner{
		parts:    map[int64]*Part{},
		roots:    map[int64]*change.Table{},
		departed: map[[2]int64]departure{},
		leftOut:  catalog.LeftOut.Copies,
	}
	for _, e := range events {
		description := catalog.Descriptions.Describe(e.SchemaID)
		switch {
		case e.Is(change.CopyEnd):
			p.noteCopy(e, description, cut)
		case e.Is(change.Handover):
		case e.Seq <= cut.Seq:
			p.notePast(e, description)
		case cut.mayPrecede(e):
			p.noteLate(e, description)
		}
	}
	return p
}

func (p *planner) departures() []departure {
	return slices.SortedFunc(
		maps.Values(p.departed),
		func(a, b departure) int { return cmp.Compare(a.marker.Seq, b.marker.Seq) },
	)
}

// noteMove follows a part out of its table, and into one.
func (p *planner) noteMove(e manifests.Event, part *Part, description *change.Table) {
	moved := part != nil && part.Shown().ID != description.Shown().ID
	if part != nil && !part.gone && !part.Partitioned && (moved || e.Gone != "") {
		p.departed[[2]int64{part.Shown().ID, part.ID}] = departure{new(*part), e}
	}
	if e.Gone == "" {
		delete(p.departed, [2]int64{description.Shown().ID, description.ID})
	}
}

func (p *planner) describe(description *change.Table) *Part {
	part := cmp.Or(p.parts[description.ID], &Part{Stale: "it has not been copied yet"})
	part.Table, p.parts[description.ID] = description, part
	if id := description.Shown().ID; description.Partitioned ||
		description.Root != nil && !sameColumns(p.roots[id], description) {
		p.roots[id] = description
	}
	return part
}

// sameColumns ignores the order, which is each partition's own.
func sameColumns(a, b *change.Table) bool {
	return a != nil && len(a.Columns) == len(b.Columns) && !slices.ContainsFunc(a.Columns, func(c change.Column) bool {
		i := b.Position(c.ID)
		return i < 0 || b.Columns[i].Name != c.Name || b.Columns[i].SourceType != c.SourceType ||
			b.Columns[i].Mask != c.Mask
	})
}

func (p *planner) notePast(e manifests.Event, description *change.Table) {
	if description == nil {
		for _, part := range p.parts {
			part.Stale = e.Stale
			part.staleSeq = e.Seq
			part.Owed = true
			part.owedSeq = e.Seq
		}
		return
	}
	p.noteMove(e, p.parts[description.ID], description)
	if part := p.parts[description.ID]; e.Gone != "" && part != nil {
		part.gone = true
		return
	}
	part := p.describe(description)
	part.sinceSeq = cmp.Or(part.sinceSeq, e.Seq)
	if e.Stale != "" || e.Requested {
		part.Owed = true
		part.owedSeq = e.Seq
	}
	part.gone = e.Gone != ""
	switch {
	case e.Empty:
		part.Owed = false
		part.whole = e
		part.Base = Base{FromSeq: e.Seq + 1, WholeSeq: e.Seq + 1}
		part.Stale = ""
		part.staleSeq = e.Seq
	case e.Stale != "":
		part.Stale = e.Stale
		part.staleSeq = e.Seq
	}
}

// noteCopy takes a piece that ends after the cut too, if its snapshot is from before.
func (p *planner) noteCopy(e manifests.Event, description *change.Table, cut Cut) {
	part := p.parts[description.ID]
	if part == nil || e.FromSeq > cut.Seq+1 {
		return
	}
	piece := Piece{
		FromSeq: e.FromSeq,
		CopyID:  e.CopyID,
		EndSeq:  e.Seq,
		Rows:    e.Rows - p.leftOut[e.CopyID],
		ShownID: description.Shown().ID,
	}
	part.Owed = part.Owed && (e.More || e.FromSeq <= part.owedSeq || e.Repair && part.Stale != "")
	switch {
	case e.Repair:
		if part.Stale == "" && e.FromSeq >= part.Base.last().FromSeq {
			part.Base.Pieces = append(part.Base.Pieces, piece)
		}
		return
	case e.Follows == 0:
		part.draft = Base{FromSeq: e.FromSeq, CopyID: e.CopyID, Pieces: []Piece{piece}}
	case e.Follows == part.draft.last().CopyID:
		part.draft.Pieces = append(part.draft.Pieces, piece)
	default:
		return
	}
	if draft := part.draft; !e.More && draft.FromSeq > part.staleSeq && draft.FromSeq >= part.Base.FromSeq {
		draft.WholeSeq = e.FromSeq
		part.Base = draft
		part.draft = Base{}
		part.Stale = ""
		part.whole = e
	}
}

func (p *planner) noteLate(e manifests.Event, description *change.Table) {
	taint := func(part *Part, reason string) {
		part.Stale = cmp.Or(part.Stale, reason+", perhaps before that moment")
		part.staleSeq = e.Seq
	}
	if description == nil {
		for _, part := range p.parts {
			taint(part, e.Stale)
		}
		return
	}
	part := p.parts[description.ID]
	if part == nil || part.gone {
		part = p.describe(description)
		part.gone = false
		part.Base = Base{}
		part.Stale = ""
	}
	taint(part, cmp.Or(e.Stale, e.What))
	// A table that was attached meanwhile leaves its new root in doubt too.
	if description.Root != nil && part.Shown().ID != description.Root.ID {
		for _, sibling := range p.parts {
			if sibling.Shown().ID == description.Root.ID {
				taint(sibling, e.Stale)
			}
		}
	}
}

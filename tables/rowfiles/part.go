package rowfiles

import (
	"context"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/state"
)

// part applies the changes of one table or partition. It sees every row under the part's description at the cut.
type part struct {
	*state.Part
	advance *advance
	binding *parquet.Binding
	// softDelete is that column's position, or -1.
	softDelete int

	before, after, stored *state.Reader
	// keyedAs has, by schema id, the part's description with that one's key.
	keyedAs   map[int64]*change.Table
	projected change.Change

	// probes belong to the open window, and are by position.
	probes map[int]*parquet.Probe
}

func newPart(a *advance, p *state.Part) *part {
	reader := func() *state.Reader { return state.NewReader(a.View.Descriptions.Describe, p.Table, p.Table) }
	return &part{
		Part: p, advance: a, binding: a.View.Descriptions[p.SchemaID], softDelete: p.Position(a.softColumn),
		before: reader(), after: reader(), stored: reader(), keyedAs: map[int64]*change.Table{},
	}
}

// continues reports whether rows that got so far are still right. Iceberg cannot give old files a new default or another field.
func (p *part) continues(was PartProgress) bool {
	old := p.advance.View.Descriptions[was.SchemaID]
	if old == nil || was.FromSeq != p.Base.FromSeq || was.CopyID != p.Base.CopyID || was.Seq > p.advance.Cut.Seq ||
		!was.Within(p.Base) {
		return false
	}
	for i, column := range p.Columns {
		if at := old.Position(
			column.ID,
		); at < 0 && column.Fill != nil ||
			at >= 0 && old.FieldIDs[at] != p.binding.FieldIDs[i] {
			return false
		}
	}
	return true
}

// project returns a change under the part's description. It is valid until the next call.
func (p *part) project(c *change.Change) (*change.Change, error) {
	table := p.keyedAs[c.Table.SchemaID]
	if table == nil {
		keyedAs := *p.Table
		keyedAs.Apply = c.Table.Apply
		keyedAs.Key = c.Table.Key
		// Rows cannot be found by a column that is gone.
		if slices.ContainsFunc(keyedAs.Key, func(id int32) bool { return p.Position(id) < 0 }) {
			return nil, unfit{p.Part}
		}
		table = &keyedAs
		p.keyedAs[c.Table.SchemaID] = &keyedAs
	}
	p.projected = change.Change{Seq: c.Seq, Op: c.Op, CopyID: c.CopyID, Table: table, CommitTime: c.CommitTime}
	if len(c.Before) > 0 {
		p.projected.Before = p.before.Project(c.Table.SchemaID, c.Before)
	}
	if len(c.After) > 0 {
		p.projected.After = p.after.Project(c.Table.SchemaID, c.After)
	}
	return &p.projected, nil
}

func (p *part) open() *state.Window {
	w := state.NewWindow(p.advance.View.Descriptions.Describe)
	p.probes = nil
	w.KeepDeleted = p.advance.KeepDeleted
	w.OnRemove = func(old change.Row) {
		if p.probes == nil {
			p.probes = map[int]*parquet.Probe{}
			// A few columns rule out nearly as much as all would.
			for _, id := range state.KeyColumns(w.Table)[:min(3, len(state.KeyColumns(w.Table)))] {
				p.probes[p.Position(id)] = parquet.NewProbe(p.binding, p.Position(id))
			}
		}
		for position, probe := range p.probes {
			probe.Add(old[position])
		}
	}
	return w
}

// add writes a row, unless it is soft-deleted.
func (p *part) add(ctx context.Context, row change.Row, deletedAt int64) error {
	if i := p.softDelete; i >= 0 && row[i].Presence == change.Present &&
		(p.Columns[i].Type.Kind != change.Bool || string(row[i].Text) != "f") {
		return nil
	}
	return p.advance.files.append(ctx, p.ID, p.Table, row, deletedAt)
}

// apply carries out a window: clear, then remove, then add.
func (p *part) apply(ctx context.Context, w *state.Window) error {
	files := p.advance.files
	if w.Misfits > 0 && !p.Lenient(w) {
		return unfit{p.Part}
	}
	prepare := files.close
	if w.Clear {
		prepare = files.clear
	}
	if err := prepare(ctx, p.ID); err != nil {
		return err
	}
	// An heir is a row to write, with a time if it is a deleted one. Rows that need nothing from the files wait under the empty key.
	heirs := map[state.Key][]state.Deletion{}
	heirs[""] = make([]state.Deletion, 0, len(w.Added))
	for _, added := range w.InOrder {
		if added.Count > 0 {
			heirs[added.Inherits] = append(heirs[added.Inherits], state.Deletion{Addition: *added})
		}
	}
	for _, deleted := range w.Deleted {
		heirs[deleted.Inherits] = append(heirs[deleted.Inherits], deleted)
	}
	if err := p.remove(ctx, w, heirs); err != nil {
		return err
	}
	// A soft-deleted row is not in the files.
	if len(w.Removed) > 0 && !p.Lenient(w) && p.softDelete < 0 {
		return unfit{p.Part}
	}
	for key, waiting := range heirs {
		if key != "" && (!p.Lenient(w) || p.softDelete >= 0) {
			return unfit{p.Part}
		}
		if err := p.bequeath(ctx, waiting, nil); err != nil {
			return err
		}
	}
	return files.close(ctx, p.ID)
}

func (p *part) bequeath(ctx context.Context, heirs []state.Deletion, stored change.Row) (err error) {
	for _, h := range heirs {
		row := p.stored.Read(h.Row)
		for i := 0; stored != nil && i < len(row); i++ {
			if row[i].Presence == change.Absent {
				row[i] = stored[i]
			}
		}
		for n := int64(0); n < h.Count && err == nil && !p.Remnant(func() change.Row { return row }); n++ {
			err = p.add(ctx, row, h.Time)
		}
	}
	return err
}

// remove finds the window's removed rows, and takes them out of it and their heirs out of heirs.
// It reads key columns only, and whole rows only of the row groups that have something to bequeath.
func (p *part) remove(ctx context.Context, w *state.Window, heirs map[state.Key][]state.Deletion) error {
	if len(w.Removed) == 0 {
		return nil
	}
	bindings := p.advance.View.Descriptions
	keyer := state.NewKeyer(w.Table)
	keyFields := map[int32]bool{}
	for _, id := range state.KeyColumns(w.Table) {
		keyFields[p.binding.FieldIDs[p.Position(id)]] = true
	}
	probes := slices.Collect(maps.Values(p.probes))
	reader := state.NewReader(bindings.Describe, p.Table, p.Table)
	skipFile := func(f *file) bool {
		return len(w.Removed) == 0 ||
			slices.ContainsFunc(probes, func(probe *parquet.Probe) bool { return probe.RulesOut(f.Bounds) })
	}
	return p.advance.files.eachGroup(ctx, p.ID, skipFile, func(f *file, typed *parquet.Typed, group int) error {
		if len(w.Removed) == 0 ||
			slices.ContainsFunc(probes, func(probe *parquet.Probe) bool { return typed.RulesOut(group, probe) }) {
			return nil
		}
		if err := p.advance.files.loadDeletes(ctx, f); err != nil {
			return err
		}
		bequests := map[int64]state.Key{}
		err := typed.Scan(
			group,
			bindings,
			func(field int32) bool { return keyFields[field] },
			func(row *parquet.StoredRow) error {
				if row.Table.ID != p.ID || row.DeletedAt != 0 || f.isDeleted(row.Position) {
					return nil
				}
				key, _ := keyer.Key(reader.Project(row.Table.SchemaID, row.Values))
				if w.Removed[key] == 0 {
					return nil
				}
				w.Removed[key]--
				if w.Removed[key] == 0 {
					delete(w.Removed, key)
				}
				f.delete(row.Position)
				if heirs[key] != nil {
					bequests[row.Position] = key
				}
				return nil
			},
		)
		if err != nil || len(bequests) == 0 {
			return err
		}
		return typed.Scan(group, bindings, func(int32) bool { return true }, func(row *parquet.StoredRow) error {
			key, found := bequests[row.Position]
			if !found {
				return nil
			}
			defer delete(heirs, key)
			return p.bequeath(ctx, heirs[key], reader.Project(row.Table.SchemaID, row.Values))
		})
	})
}

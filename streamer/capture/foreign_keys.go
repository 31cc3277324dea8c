package capture

// The effect of a cascade depends on the foreign keys as they were at that point of the log, while the catalog has
// today's. So the keys follow the statements, and the catalog only confirms them.

import (
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

// ForeignKey is a change.ForeignKey that goes by names. Those of columns are in any letter case.
type ForeignKey struct {
	// Name is empty if the source has chosen it, until the catalog shows it.
	Name          string        `json:"name,omitempty"`
	Columns       []string      `json:"columns"`
	Parent        change.Name   `json:"parent"`
	ParentColumns []string      `json:"parent_columns"`
	OnDelete      change.Action `json:"on_delete,omitempty"`
	OnUpdate      change.Action `json:"on_update,omitempty"`
}

// Acts reports whether a change of the parent can change rows through the key.
func (k ForeignKey) Acts() bool { return k.OnDelete != "" || k.OnUpdate != "" }

// Opaque returns when the key acts, and not how.
func (k ForeignKey) Opaque() Cascade {
	opaque := Cascade{Parent: k.Parent, OnDelete: k.OnDelete != ""}
	if k.OnUpdate != "" {
		opaque.OnUpdate = k.ParentColumns
	}
	return opaque
}

func (k ForeignKey) actsLike(other ForeignKey) bool {
	return k.Parent == other.Parent &&
		k.OnDelete == other.OnDelete &&
		k.OnUpdate == other.OnUpdate &&
		slices.EqualFunc(k.Columns, other.Columns, strings.EqualFold) &&
		slices.EqualFunc(k.ParentColumns, other.ParentColumns, strings.EqualFold)
}

// covers reports whether a cascade acts whenever another does.
func (c Cascade) covers(other Cascade) bool {
	isMissing := func(column string) bool { return !containsFold(c.OnUpdate, column) }
	return c.Parent == other.Parent &&
		(c.OnDelete || !other.OnDelete) &&
		!slices.ContainsFunc(other.OnUpdate, isMissing)
}

// allCascades returns every way in which the changes of other tables can reach a table.
func (l *Layout) allCascades() []Cascade {
	cascades := slices.Clone(l.Cascades)
	for _, key := range l.ForeignKeys {
		if key.Acts() {
			cascades = append(cascades, key.Opaque())
		}
	}
	return cascades
}

// cascadesDiffer reports whether going by the old layout may have missed a cascade, or made one up.
func cascadesDiffer(old, next *Layout) bool {
	wasWatched := func(c Cascade) bool {
		return slices.ContainsFunc(old.Cascades, func(watched Cascade) bool { return watched.covers(c) })
	}
	missed := func(key ForeignKey) bool {
		return key.Acts() && !slices.ContainsFunc(old.ForeignKeys, key.actsLike) && !wasWatched(key.Opaque())
	}
	madeUp := func(key ForeignKey) bool {
		return key.Acts() && !slices.ContainsFunc(next.ForeignKeys, key.actsLike)
	}
	return slices.ContainsFunc(next.ForeignKeys, missed) ||
		slices.ContainsFunc(old.ForeignKeys, madeUp) ||
		slices.ContainsFunc(next.Cascades, func(c Cascade) bool { return !wasWatched(c) })
}

// KeyChanges is what one statement does to a table's foreign keys.
type KeyChanges struct {
	Added []ForeignKey
	// Unsure has the keys that it may have added.
	Unsure []Cascade
	// Dropped has the names of foreign keys, and MaybeDropped those that may be of another constraint or of none.
	Dropped, MaybeDropped []string
}

// alterForeignKeys follows a statement about a table, which may be one that is not known.
func (s *Session) alterForeignKeys(name change.Name, a *Alteration) {
	if len(a.Renamed) > 0 {
		s.redirectChildren(name, name, a)
	}
	t := s.tables[name]
	if t == nil {
		return
	}

	// The slices may be shared with the protocol's own layout.
	t.Layout.ForeignKeys = slices.Clone(t.Layout.ForeignKeys)
	t.Layout.Cascades = slices.Concat(t.Layout.Cascades, a.Keys.Unsure)
	for _, dropped := range a.Keys.Dropped {
		t.Layout.dropForeignKey(dropped, true)
	}
	for _, dropped := range a.Keys.MaybeDropped {
		t.Layout.dropForeignKey(dropped, false)
	}
	for i, key := range t.Layout.ForeignKeys {
		t.Layout.ForeignKeys[i].Columns = a.newNames(key.Columns)
	}
	t.Layout.ForeignKeys = append(t.Layout.ForeignKeys, a.Keys.Added...)

	// Only the catalog tells what can cascade through a parent that is not captured.
	added := Layout{ForeignKeys: a.Keys.Added, Cascades: a.Keys.Unsure}
	if slices.ContainsFunc(added.allCascades(), func(c Cascade) bool { return !s.Exists(c.Parent) }) {
		a.Stale = "it has a new cascading foreign key to a table that is not captured"
	}
}

// dropForeignKey removes the key of a name. Certain means that there was one. If it is unclear which key that was,
// the candidates turn opaque.
func (l *Layout) dropForeignKey(name string, certain bool) {
	isDropped := func(key ForeignKey) bool { return strings.EqualFold(key.Name, name) }
	if slices.ContainsFunc(l.ForeignKeys, isDropped) {
		l.ForeignKeys = slices.DeleteFunc(l.ForeignKeys, isDropped)
		return
	}

	// A name that the server has made changes with that of its table.
	const generated = "_ibfk_"
	var kept, candidates []ForeignKey
	for _, key := range l.ForeignKeys {
		if key.Name == "" || strings.Contains(key.Name, generated) && strings.Contains(name, generated) {
			candidates = append(candidates, key)
		} else {
			kept = append(kept, key)
		}
	}
	if !certain || len(candidates) > 1 || len(l.Cascades) > 0 {
		l.ForeignKeys = candidates
		l.Cascades = l.allCascades()
	}
	l.ForeignKeys = kept
}

func (a *Alteration) newNames(columns []string) (names []string) {
	for _, column := range columns {
		names = append(names, a.newName(column))
	}
	return names
}

// redirectChildren makes the foreign keys that refer to a table follow its new name, and those of its columns.
func (s *Session) redirectChildren(from, to change.Name, a *Alteration) {
	for _, child := range s.tables {
		layout := &child.Layout
		refers := slices.ContainsFunc(layout.Cascades, func(c Cascade) bool { return c.Parent == from }) ||
			slices.ContainsFunc(layout.ForeignKeys, func(key ForeignKey) bool { return key.Parent == from })
		if !refers {
			continue
		}

		layout.Cascades = slices.Clone(layout.Cascades)
		for i, c := range layout.Cascades {
			if c.Parent == from {
				layout.Cascades[i].Parent = to
				layout.Cascades[i].OnUpdate = a.newNames(c.OnUpdate)
			}
		}
		layout.ForeignKeys = slices.Clone(layout.ForeignKeys)
		for i, key := range layout.ForeignKeys {
			if key.Parent == from {
				layout.ForeignKeys[i].Parent = to
				layout.ForeignKeys[i].ParentColumns = a.newNames(key.ParentColumns)
			}
		}
		// A catalog that was read before the statement has the old names.
		s.Touch(layout.Name)
		s.save(child)
	}
}

// KeepCreatedKeys gives a layout the foreign keys that the log has shown, if the log has shown its table being created.
func (s *Session) KeepCreatedKeys(layout *Layout) {
	if t := s.tables[layout.Name]; t != nil && t.Born {
		layout.ForeignKeys = t.Layout.ForeignKeys
		layout.Cascades = t.Layout.Cascades
	}
}

// foreignKeysOf returns a layout's foreign keys by ids, without those whose parent or columns have none.
func (s *Session) foreignKeysOf(t *Table, layout *Layout) (keys []change.ForeignKey) {
	for _, key := range layout.ForeignKeys {
		parent := s.tables[key.Parent]
		if parent == nil {
			continue
		}
		resolved := change.ForeignKey{
			Columns:       t.knownColumnIDs(key.Columns),
			ParentID:      parent.ID,
			ParentColumns: parent.knownColumnIDs(key.ParentColumns),
			OnDelete:      key.OnDelete,
			OnUpdate:      key.OnUpdate,
		}
		if resolved.Columns != nil && resolved.ParentColumns != nil {
			keys = append(keys, resolved)
		}
	}
	return keys
}

// knownColumnIDs returns the ids of columns, or nil if one has none.
func (t *Table) knownColumnIDs(names []string) []int32 {
	ids := make([]int32, len(names))
	for name, id := range t.ColumnIDs {
		if i := indexFold(names, name); i >= 0 {
			ids[i] = max(ids[i], id)
		}
	}
	if slices.Contains(ids, 0) {
		return nil
	}
	return ids
}

// numberParents gives ids to a catalog's tables and columns, so that a table can refer to one that comes later.
func (s *Session) numberParents(catalog TableList) {
	if !slices.ContainsFunc(catalog.Tables, func(l Layout) bool { return len(l.ForeignKeys) > 0 }) {
		return
	}
	for _, layout := range catalog.Tables {
		if s.touched[layout.Name] != 0 {
			continue
		}
		t := s.entry(layout.Name)
		for _, column := range layout.Columns {
			t.columnID(column.Name)
		}
	}
}

// indexFold returns the index of a name, in any letter case, or -1.
func indexFold(names []string, name string) int {
	return slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

package erase

// The archive's table schemas record the source's foreign keys. One that cascades is followed, as the source does when
// the parent is deleted. Any other stops the erasure if a row that would stay refers to one that goes.

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/rowhistory"
)

// foreignKey is a foreign key that a table has, or once had.
type foreignKey struct {
	child, parent *keyColumns
	// followed means that the child's rows go with their parent.
	followed bool
	// values has the keys of the parent's rows that go.
	values map[keyValue]bool
	// holders has, for each of the values that a row which stays has had too, who took it when.
	holders map[keyValue][]holder
}

// holder records that a parent's row had a key from a seq on.
type holder struct {
	seq    int64
	wanted bool
}

// declaredKey is a foreign key as a table schema has it.
type declaredKey struct {
	change.ForeignKey
	child int64
}

// findForeignKeys prepares the keys that can be reached from the named and the linked tables.
func (s *search) findForeignKeys() {
	byParent := s.declaredKeys()
	reached := slices.Clone(s.namedTables)
	for _, l := range s.links {
		reached = append(reached, l.child)
	}
	for i := 0; i < len(reached); i++ {
		forms, _ := s.formsOf(reached[i])
		for _, parent := range forms {
			for _, declared := range byParent[parent] {
				s.addForeignKey(declared)
				reached = append(reached, declared.child)
			}
			delete(byParent, parent)
		}
	}
	s.mergeLinks()
}

// declaredKeys returns the keys of all table schemas, by parent. A key's latest version says whether it cascades.
func (s *search) declaredKeys() map[int64][]declaredKey {
	latest := map[string]declaredKey{}
	for _, id := range slices.Sorted(maps.Keys(s.view.TableSchemas)) {
		schema := s.view.TableSchemas.TableSchema(id)
		child := schema.RootTable().ID
		// cascades is for a schema that has one key twice.
		cascades := map[string]bool{}
		for _, key := range schema.ForeignKeys {
			name := fmt.Sprint(child, key.Columns, key.ParentID, key.ParentColumns)
			if !s.spared[child] && !cascades[name] {
				latest[name] = declaredKey{ForeignKey: key, child: child}
				cascades[name] = key.OnDelete == change.Cascade
			}
		}
	}

	byParent := map[int64][]declaredKey{}
	for _, name := range slices.Sorted(maps.Keys(latest)) {
		key := latest[name]
		byParent[key.ParentID] = append(byParent[key.ParentID], key)
	}
	return byParent
}

func (s *search) addForeignKey(declared declaredKey) {
	s.foreignKeys = append(s.foreignKeys, &foreignKey{
		child:    s.newKeyColumns(declared.child, declared.Columns),
		parent:   s.newKeyColumns(declared.ParentID, declared.ParentColumns),
		followed: declared.OnDelete == change.Cascade,
		values:   map[keyValue]bool{},
		holders:  map[keyValue][]holder{},
	})
}

// mergeLinks follows the foreign keys of which the settings link a column. Such a link to one column of a longer key
// is dropped, since on its own it would take the rows of other parents too.
func (s *search) mergeLinks() {
	replaced := map[*link]bool{}
	for _, l := range s.links {
		for _, key := range s.foreignKeys {
			if key.hasPair(l) {
				key.followed = true
				replaced[l] = replaced[l] || len(key.child.names) > 1 && l.valueCount() == 0
			}
		}
	}
	s.links = slices.DeleteFunc(s.links, func(l *link) bool { return replaced[l] })
}

// hasPair reports whether a link joins two of the key's columns.
func (k *foreignKey) hasPair(l *link) bool {
	if !slices.Contains(k.child.tables, l.child) || !slices.Contains(k.parent.tables, l.parent) {
		return false
	}
	for i, name := range k.child.names {
		if strings.EqualFold(name, l.childColumn) && strings.EqualFold(k.parent.names[i], l.parentColumn) {
			return true
		}
	}
	return false
}

// seedForeignKeys gives the values that the user typed to the keys that have exactly the columns of Where. Those then
// find their children even if the parent's own rows have been erased already, or have expired.
func (s *search) seedForeignKeys(ctx context.Context) error {
	for _, key := range s.foreignKeys {
		typed := s.typedKeyValues(key.parent)
		if typed == nil {
			continue
		}
		if err := pair(ctx, key.child, key.parent, s.Keys); err != nil {
			return err
		}
		values, err := key.parent.typedValues(ctx, typed, s.Keys)
		if err != nil {
			return err
		}
		for _, value := range values {
			key.values[value] = true
		}
	}
	return nil
}

// typedKeyValues returns Where's values for each of a key's columns, or nil if Where has other columns than those.
func (s *search) typedKeyValues(parent *keyColumns) (typed [][]string) {
	if !slices.ContainsFunc(parent.tables, s.isNamed) || len(s.Where) != len(parent.names) {
		return nil
	}
	given := s.Where.Columns()
	for _, name := range parent.names {
		i := slices.IndexFunc(given, func(other string) bool { return strings.EqualFold(other, name) })
		if i < 0 {
			return nil
		}
		typed = append(typed, s.Where[given[i]])
	}
	return typed
}

// followedKeysOf returns the keys by which a table's rows go with a parent that has been found.
func (s *search) followedKeysOf(table int64) (keys []*foreignKey) {
	for _, key := range s.foreignKeys {
		if key.followed && len(key.values) > 0 && slices.Contains(key.child.tables, table) {
			keys = append(keys, key)
		}
	}
	return keys
}

// refers reports whether an image of a child's row has one of the values.
func (k *foreignKey) refers(c *change.Change, image change.Row) bool {
	value, found := k.child.valueOf(c.Table, image)
	return found && k.values[value]
}

// belongsToWanted reports whether a value, at a seq, is the key of a parent's row that goes.
func (k *foreignKey) belongsToWanted(value keyValue, seq int64) bool {
	wanted := k.values[value]
	for i, holder := range k.holders[value] {
		// A copy may bring the child before its first parent.
		if i == 0 || holder.seq <= seq {
			wanted = holder.wanted
		}
	}
	return wanted
}

// followForeignKeys passes the keys of a parent's wanted rows on, and queues the children that must be traced for them.
func (s *search) followForeignKeys(ctx context.Context, parent int64, histories *rowhistory.Result) error {
	for _, key := range s.foreignKeys {
		if !slices.Contains(key.parent.tables, parent) {
			continue
		}
		if err := pair(ctx, key.child, key.parent, s.Keys); err != nil {
			return err
		}
		known := len(key.values)
		key.learn(histories)
		if key.followed && len(key.values) > known {
			s.enqueue(key.child.heads...)
		}
	}
	return nil
}

// learn adds every key that the parent's wanted rows have had.
func (k *foreignKey) learn(histories *rowhistory.Result) {
	holders := map[keyValue][]holder{}
	histories.Each(func(row *rowhistory.Row, entry rowhistory.Entry) {
		for _, image := range [...]change.Row{entry.Old, entry.New} {
			value, found := k.parent.valueOf(entry.Table, image)
			if !found {
				continue
			}
			if row.Wanted {
				k.values[value] = true
			}
			earlier := holders[value]
			if len(earlier) == 0 || earlier[len(earlier)-1].wanted != row.Wanted {
				holders[value] = append(earlier, holder{seq: entry.Seq, wanted: row.Wanted})
			}
		}
	})

	for value, all := range holders {
		if len(all) > 1 {
			k.holders[value] = all
		} else if all[0].wanted {
			delete(k.holders, value)
		}
	}
}

// keepRowsOfOtherParents unmarks the rows that only a foreign key has found, and whose last parent stays: they were
// handed over to it, or it has used a key again. The source's cascade would not have taken them either.
func (s *search) keepRowsOfOtherParents(histories *rowhistory.Result, keys []*foreignKey, selected selection) {
	if len(keys) == 0 {
		return
	}
	type reference struct {
		row *rowhistory.Row
		key *foreignKey
	}
	// parentGoes says that of the last parent that each row has had by each key.
	parentGoes := map[reference]bool{}
	goes := map[*rowhistory.Row]bool{}
	histories.Each(func(row *rowhistory.Row, entry rowhistory.Entry) {
		if !row.Wanted || entry.Op == change.Truncate {
			return
		}
		goes[row] = goes[row] || selected(entry.Change, entry.Old) || selected(entry.Change, entry.New)
		for _, key := range keys {
			_, isKnown := parentGoes[reference{row, key}]
			if value, found := key.child.valueOf(entry.Table, entry.Old); found && !isKnown {
				parentGoes[reference{row, key}] = key.belongsToWanted(value, entry.Seq)
			}
			if value, found := key.child.valueOf(entry.Table, entry.New); found {
				parentGoes[reference{row, key}] = key.belongsToWanted(value, entry.Seq)
			}
		}
	})

	for reference, isGone := range parentGoes {
		goes[reference.row] = goes[reference.row] || isGone
	}
	for row, isGone := range goes {
		row.Wanted = isGone
		if !isGone {
			s.plan.note("some rows of %s stay, since their last parent is another row; `links` would take them too",
				keys[0].child.name)
		}
	}
}

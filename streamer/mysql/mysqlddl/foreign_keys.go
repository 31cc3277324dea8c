package mysqlddl

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
)

// ForeignKeys returns those of a table's definition, as the server shows it.
func ForeignKeys(createTable, schema string) []capture.ForeignKey {
	t := tokenize(createTable, 0)
	t.seek("(")
	e := Effect{Table: change.Name{Schema: schema}}
	for _, definition := range t.list() {
		e.noteForeignKeys(definition)
	}
	return e.Keys.Added
}

// noteForeignKeys records what one definition of CREATE TABLE, or one clause of ALTER TABLE, does to foreign keys.
func (e *Effect) noteForeignKeys(clause tokens) {
	switch {
	case clause.take("DROP FOREIGN KEY IF EXISTS", "DROP CONSTRAINT IF EXISTS", "DROP CONSTRAINT"):
		e.Keys.MaybeDropped = append(e.Keys.MaybeDropped, clause.word())
	case clause.take("DROP FOREIGN KEY"):
		e.Keys.Dropped = append(e.Keys.Dropped, clause.word())
	case clause.take("ADD (", "ADD COLUMN (", "ADD COLUMN IF NOT EXISTS (", "ADD IF NOT EXISTS ("):
		for _, definition := range clause.list() {
			e.noteNewKey(definition)
		}
	default:
		e.noteNewKey(clause)
	}
}

// noteNewKey records the foreign key of a definition, if it has one.
func (e *Effect) noteNewKey(definition tokens) {
	reference := definition
	if !reference.seek("REFERENCES") {
		return
	}
	key := capture.ForeignKey{Parent: reference.name(e.Table.Schema)}
	key.ParentColumns = reference.columns()
	key.OnDelete = reference.action("ON DELETE")
	key.OnUpdate = reference.action("ON UPDATE")

	conditional := definition.contains("IF NOT EXISTS")
	definition.take("ADD")
	if definition.take("CONSTRAINT") {
		if _, unnamed := definition.cutPhrase("FOREIGN KEY"); !unnamed {
			key.Name = definition.word()
		}
	}
	// Some servers ignore a reference in a column's own definition.
	if definition.take("FOREIGN KEY") {
		if _, unnamed := definition.cutPhrase("("); !unnamed {
			definition.word()
		}
		key.Columns = definition.columns()
	}

	switch {
	case key.ParentColumns == nil && key.Acts():
		e.Stale = "it has a new cascading foreign key"
	case !conditional && key.Columns != nil && len(key.Columns) == len(key.ParentColumns):
		e.Keys.Added = append(e.Keys.Added, key)
	case key.Acts():
		e.Keys.Unsure = append(e.Keys.Unsure, key.Opaque())
	}
}

// columns consumes a list of names in brackets, if one comes next.
func (t *tokens) columns() (names []string) {
	if t.take("(") {
		for _, item := range t.list() {
			names = append(names, item.word())
		}
	}
	return names
}

// action returns what a reference does at an event, such as ON DELETE.
func (t tokens) action(event string) change.Action {
	actions := []change.Action{change.Cascade, change.SetNull, change.SetDefault}
	i := slices.IndexFunc(actions, func(action change.Action) bool { return t.contains(event + " " + string(action)) })
	if i < 0 {
		return ""
	}
	return actions[i]
}

// Package mysqlddl says what a statement in a binlog does to tables. What it does not know counts as having changed rows.
package mysqlddl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
)

// Kind is what an effect does.
type Kind int

// The kinds.
const (
	Begin Kind = iota + 1
	Commit
	// Rollback and RollbackTo undo rows that the log has shown.
	Rollback
	RollbackTo
	// EndXA and SettleXA have the transaction's id as Table.Name.
	EndXA
	SettleXA
	// Create makes a table, which is empty unless it is Stale, and Touch may have made or changed one in a way that the catalog shows.
	Create
	Touch
	Drop
	DropSchema
	Truncate
	Rename
	Alter
	// Write may have changed rows of any table in Table.Schema.
	Write
)

// Effect is one thing that a statement does.
type Effect struct {
	Kind      Kind
	Table, To change.Name
	// IfExists means that a Rename is logged even if there was no Table.
	IfExists bool
	capture.Alteration
}

// Parse reads a statement that has succeeded with a default schema. A Write is reported for one watched schema only.
func Parse(text string, mode Mode, schema, watched string) []Effect {
	t := tokenize(text, mode)
	if t.take("SET STATEMENT") {
		t.seek("FOR")
	}
	switch {
	case t.take("BEGIN", "XA START", "XA BEGIN"):
		return []Effect{{Kind: Begin}}
	case t.take("COMMIT"):
		return []Effect{{Kind: Commit}}
	case t.take("ROLLBACK TO"):
		return []Effect{{Kind: RollbackTo}}
	case t.take("ROLLBACK"):
		return []Effect{{Kind: Rollback}}
	case t.take("XA END"):
		return []Effect{{Kind: EndXA, Table: change.Name{Name: fmt.Sprint(t)}}}
	case t.take("XA COMMIT", "XA ROLLBACK"):
		return []Effect{{Kind: SettleXA, Table: change.Name{Name: fmt.Sprint(t)}}}
	case t.take("CREATE TABLE IF NOT EXISTS"):
		return []Effect{{Kind: Touch, Table: t.name(schema)}}
	case t.take("CREATE TABLE", "CREATE OR REPLACE TABLE"):
		e := Effect{Kind: Create, Table: t.name(schema)}
		if has(t, "SELECT", "TABLE", "VALUES ROW", "VALUES (") || has(t, "CASCADE", "SET NULL") {
			e.Stale = "its rows may not all be in the log"
		}
		if t.take("(") {
			for _, definition := range t.list() {
				e.noteComputed(definition)
			}
		}
		return []Effect{e}
	case t.take("DROP TABLE", "DROP TABLES"):
		t.take("IF EXISTS")
		return eachOf(t, func(item tokens) Effect { return Effect{Kind: Drop, Table: item.name(schema)} })
	case t.take("RENAME TABLE", "RENAME TABLES"):
		ifExists := t.take("IF EXISTS")
		return eachOf(t, func(item tokens) Effect {
			from := item.name(schema)
			item.seek("TO")
			return Effect{Kind: Rename, Table: from, To: item.name(schema), IfExists: ifExists}
		})
	case t.take("DROP DATABASE", "DROP SCHEMA", "CREATE OR REPLACE DATABASE", "CREATE OR REPLACE SCHEMA"):
		t.take("IF EXISTS")
		return []Effect{{Kind: DropSchema, Table: change.Name{Schema: t.word()}}}
	case t.take("TRUNCATE TABLE", "TRUNCATE"):
		return []Effect{{Kind: Truncate, Table: t.name(schema)}}
	case t.take("ALTER TABLE", "ALTER ONLINE TABLE"):
		return alter(t, schema, "")
	case t.take("ALTER IGNORE TABLE", "ALTER ONLINE IGNORE TABLE"):
		return alter(t, schema, "ALTER IGNORE may have deleted rows")
	case t.take("CREATE UNIQUE INDEX", "CREATE OR REPLACE UNIQUE INDEX", "DROP INDEX"):
		// Such an index can stand in for a primary key.
		t.seek("ON")
		return []Effect{{Kind: Touch, Table: t.name(schema)}}
	case t.take("IMPORT TABLE", "CREATE", "ALTER", "DROP", "RENAME USER", "GRANT", "REVOKE", "SET", "FLUSH", "ANALYZE", "OPTIMIZE", "REPAIR", "SAVEPOINT", "RELEASE", "INSTALL", "UNINSTALL"):
	case len(t) > 0 && (strings.EqualFold(schema, watched) || slices.ContainsFunc(t, func(t token) bool { return strings.EqualFold(t.text, watched) })):
		return []Effect{{Kind: Write, Table: change.Name{Schema: watched}}}
	}
	return nil
}

func eachOf(t tokens, read func(tokens) Effect) (effects []Effect) {
	for _, item := range t.list() {
		effects = append(effects, read(item))
	}
	return effects
}

// Cascades returns the foreign keys in a CREATE TABLE that change rows.
func Cascades(definition, schema string) (cascades []capture.Cascade) {
	t := tokenize(definition, 0)
	t.seek("(")
	for _, item := range t.list() {
		if !item.seek("REFERENCES") {
			continue
		}
		key := capture.Cascade{Parent: item.name(schema), OnDelete: has(item, "ON DELETE CASCADE", "ON DELETE SET")}
		if has(item, "ON UPDATE CASCADE", "ON UPDATE SET") && item.take("(") {
			for _, column := range item.list() {
				key.OnUpdate = append(key.OnUpdate, column.word())
			}
		}
		if key.OnDelete || key.OnUpdate != nil {
			cascades = append(cascades, key)
		}
	}
	return cascades
}

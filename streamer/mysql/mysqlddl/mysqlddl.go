// Package mysqlddl works out what a statement in a binlog does to tables and transactions. The MySQL source calls
// Parse for each such statement, and gets a list of its main type, Effect.
//
// This is not a full SQL parser. The server has already run the statement, so it is valid, and the only task is to tell
// the harmless statements from the rest. Whatever is not recognised counts as having changed rows, which costs a copy
// but never loses a change.
package mysqlddl

import (
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
)

// Kind is what an effect does.
type Kind int

// The kinds before Create concern no table: all but Redefine control a transaction.
const (
	// Begin starts a transaction.
	Begin Kind = iota + 1
	// Commit ends a transaction.
	Commit
	// Rollback ends a transaction, and undoes rows that the binlog has already shown.
	Rollback
	// RollbackTo undoes the rows since a savepoint. The transaction goes on.
	RollbackTo
	// BeginXA starts an XA transaction.
	BeginXA
	// EndXA ends the statements of an XA transaction, whose id is in Table.Name.
	EndXA
	// CommitXA and RollbackXA end an XA transaction, whose id is in Table.Name.
	CommitXA
	RollbackXA
	// Redefine drops or replaces a trigger, a view or a stored routine.
	Redefine

	// Create makes a table, which is empty unless Stale is set.
	Create
	// Touch may have made or changed a table, in a way that only the source's catalog shows.
	Touch
	// Drop removes a table.
	Drop
	// DropSchema removes the database Table.Schema.
	DropSchema
	// Truncate empties a table.
	Truncate
	// Rename moves Table to the name To.
	Rename
	// Alter changes a table as the Alteration says.
	Alter
	// Write may have changed rows of tables in Table.Schema, as Writes says.
	Write
)

// ConcernsTables reports whether the kind acts on tables, and not on the transaction.
func (k Kind) ConcernsTables() bool { return k >= Create }

// Begins reports whether the kind starts a transaction.
func (k Kind) Begins() bool { return k == Begin || k == BeginXA }

// Effect is one thing that a statement does.
type Effect struct {
	Kind  Kind
	Table change.Name
	// To is the new name of a Rename.
	To change.Name
	// IfExists marks a Rename that the server logs even if there was no such table.
	IfExists bool
	// Alteration has the details of a Create or an Alter.
	capture.Alteration
	// NewColumns has the columns that an Alter adds, as far as it is certain what they are in the old rows.
	NewColumns []Definition
	// Redefinitions has those that it defines anew. Whether they keep their values depends on what they were.
	Redefinitions []Definition
	Writes        Writes
}

// harmlessStatements are the first words of statements that change no table's rows or columns. They are tried after the
// longer phrases that do, such as CREATE TABLE.
var harmlessStatements = []string{
	"IMPORT TABLE", "CREATE", "ALTER", "DROP", "RENAME USER", "GRANT", "REVOKE", "SET", "FLUSH",
	"ANALYZE", "OPTIMIZE", "REPAIR", "SAVEPOINT", "RELEASE", "INSTALL", "UNINSTALL",
}

// Parse returns the effects of a statement that has succeeded. Unqualified names belong to schema, the session's
// default database. An unrecognised statement is a Write, which may reach the database watched.
func Parse(text string, mode Mode, schema, watched string) []Effect {
	t := tokenize(text, mode)
	// MariaDB's prefix sets variables for one statement.
	if t.take("SET STATEMENT") {
		t.seek("FOR")
	}

	switch {
	case t.take("BEGIN"):
		return []Effect{{Kind: Begin}}
	case t.take("XA START", "XA BEGIN"):
		return []Effect{{Kind: BeginXA}}
	case t.take("COMMIT"):
		return []Effect{{Kind: Commit}}
	case t.take("ROLLBACK TO"):
		return []Effect{{Kind: RollbackTo}}
	case t.take("ROLLBACK"):
		return []Effect{{Kind: Rollback}}
	case t.take("XA END"):
		return []Effect{{Kind: EndXA, Table: xaID(t)}}
	case t.take("XA COMMIT"):
		return []Effect{{Kind: CommitXA, Table: xaID(t)}}
	case t.take("XA ROLLBACK"):
		return []Effect{{Kind: RollbackXA, Table: xaID(t)}}

	case t.take("CREATE TABLE IF NOT EXISTS"):
		return append(queryWrites(t, schema, watched), Effect{Kind: Touch, Table: t.name(schema)})
	case t.take("CREATE TABLE", "CREATE OR REPLACE TABLE"):
		return append(queryWrites(t, schema, watched), parseCreate(t, schema)...)
	case t.take("DROP TABLE", "DROP TABLES"):
		return parseDrop(t, schema)
	case t.take("RENAME TABLE", "RENAME TABLES"):
		return parseRename(t, schema)
	case t.take("DROP DATABASE", "DROP SCHEMA", "CREATE OR REPLACE DATABASE", "CREATE OR REPLACE SCHEMA"):
		t.take("IF EXISTS")
		return []Effect{{Kind: DropSchema, Table: change.Name{Schema: t.word()}}}
	case t.take("TRUNCATE TABLE", "TRUNCATE"):
		return []Effect{{Kind: Truncate, Table: t.name(schema)}}
	case t.take("ALTER TABLE", "ALTER ONLINE TABLE"):
		return parseAlter(t, mode, schema, "")
	case t.take("ALTER IGNORE TABLE", "ALTER ONLINE IGNORE TABLE"):
		return parseAlter(t, mode, schema, "ALTER IGNORE may have deleted rows")
	case t.take("CREATE UNIQUE INDEX", "CREATE OR REPLACE UNIQUE INDEX", "DROP INDEX"):
		// A unique index can stand in for a primary key.
		t.seek("ON")
		return []Effect{{Kind: Touch, Table: t.name(schema)}}

	case redefines(t):
		return []Effect{{Kind: Redefine}}
	case len(t) == 0, t.take(harmlessStatements...):
		return nil
	}
	return []Effect{{Kind: Write, Table: change.Name{Schema: watched}, Writes: statementWrites(t, schema, watched)}}
}

// redefines reports whether a statement drops or replaces a trigger, a view or a stored routine.
func redefines(t tokens) bool {
	if t.take("ALTER") {
		return t.upTo("AS").contains("VIEW")
	}
	return t.take("DROP", "CREATE OR REPLACE") && t.upTo("(").contains("TRIGGER", "VIEW", "FUNCTION", "PROCEDURE")
}

// queryWrites returns the Write of a CREATE TABLE whose query may call a stored function.
func queryWrites(t tokens, schema, watched string) []Effect {
	s := newWriteScanner(t, schema, watched)
	t.seek("SELECT")
	s.scan(t)
	if len(s.Routines) == 0 && len(s.Sources) == 0 {
		return nil
	}
	return []Effect{{Kind: Write, Table: change.Name{Schema: watched}, Writes: s.Writes}}
}

// xaID makes a name of the tokens that identify an XA transaction. Checkpoints store it, so it must not change.
func xaID(t tokens) change.Name {
	var id strings.Builder
	for _, part := range t {
		id.WriteString(part.text)
	}
	return change.Name{Name: id.String()}
}

func parseCreate(t tokens, schema string) []Effect {
	e := Effect{Kind: Create, Table: t.name(schema)}

	startsWithRows := t.contains("SELECT", "TABLE", "VALUES ROW", "VALUES (")
	if startsWithRows {
		e.Stale = "its rows may not all be in the log"
	}

	if t.take("(") {
		for _, definition := range t.list() {
			e.noteComputed(definition)
			e.noteForeignKeys(definition)
		}
	}
	return []Effect{e}
}

func parseDrop(t tokens, schema string) []Effect {
	t.take("IF EXISTS")
	var effects []Effect
	for _, item := range t.list() {
		effects = append(effects, Effect{Kind: Drop, Table: item.name(schema)})
	}
	return effects
}

func parseRename(t tokens, schema string) []Effect {
	ifExists := t.take("IF EXISTS")
	var effects []Effect
	for _, item := range t.list() {
		from := item.name(schema)
		item.seek("TO")
		effects = append(effects, Effect{Kind: Rename, Table: from, To: item.name(schema), IfExists: ifExists})
	}
	return effects
}

package mysqlddl

import (
	"strings"

	"github.com/waltrail/waltrail/streamer/capture"
)

// harmlessClauses are the first words of those clauses of ALTER TABLE that change neither rows nor columns.
var harmlessClauses = []string{
	// A column's default, or whether a column, an index or a constraint is visible or enforced.
	"ALTER",
	// Indexes and constraints.
	"RENAME INDEX", "RENAME KEY", "ENABLE KEYS", "DISABLE KEYS",
	"DROP INDEX", "DROP KEY", "DROP FOREIGN", "DROP CHECK", "DROP CONSTRAINT", "DROP PRIMARY",
	"ADD INDEX", "ADD KEY", "ADD UNIQUE", "ADD FULLTEXT", "ADD SPATIAL", "ADD CHECK",
	// How the statement runs.
	"ALGORITHM", "LOCK", "FORCE", "WITH VALIDATION", "WITHOUT VALIDATION",
	// Table options.
	"COMMENT", "AUTO_INCREMENT", "ROW_FORMAT", "KEY_BLOCK_SIZE", "DEFAULT", "CHARACTER SET", "CHARSET", "COLLATE",
	"ENGINE = InnoDB", "ENGINE InnoDB", "ENCRYPTION", "COMPRESSION",
	"STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES",
	"MAX_ROWS", "MIN_ROWS", "AVG_ROW_LENGTH", "PACK_KEYS", "CHECKSUM", "TABLESPACE", "AUTOEXTEND_SIZE",
	// Partitioning that keeps every row.
	"ADD PARTITION", "PARTITION BY", "REMOVE PARTITIONING", "REORGANIZE", "COALESCE", "REBUILD", "ANALYZE", "OPTIMIZE",
}

// partitionMoves are the clauses that remove or bring in a whole partition's rows.
var partitionMoves = []string{
	"DROP PARTITION", "TRUNCATE PARTITION", "EXCHANGE PARTITION", "CONVERT PARTITION", "CONVERT TABLE",
}

// parseAlter reads what follows ALTER TABLE. It returns the Alter of the table, and then any rename of it and any
// effect on another table. If stale is set, the table is stale whatever the clauses say.
func parseAlter(t tokens, mode Mode, schema, stale string) []Effect {
	ifExists := t.take("IF EXISTS")
	e := Effect{
		Kind:       Alter,
		Table:      t.name(schema),
		Alteration: capture.Alteration{Renamed: map[string]string{}, Stale: stale},
	}
	t.take("NOWAIT")
	if t.take("WAIT") {
		t.word()
	}
	if t.contains("REORGANIZE") && t.contains("VALUES IN") {
		e.Stale = "rows that fit no partition's new list may have gone"
	}

	var further []Effect
	for _, clause := range t.list() {
		e.noteForeignKeys(clause)
		if setsOtherEngine(clause) {
			e.Stale = "it has another engine"
		}
		switch {
		case len(clause) == 0, clause.startsWith(harmlessClauses...):
			e.Recollates = e.Recollates || clause.contains("CHARACTER SET", "CHARSET", "COLLATE")
		case clause.take("ADD CONSTRAINT", "ADD FOREIGN", "ADD PRIMARY"):
			isPrimaryKey := clause.contains("KEY") && !clause.contains("UNIQUE", "REFERENCES")
			if isPrimaryKey {
				e.Stale = "it has a new key"
			}
		case clause.take(partitionMoves...):
			e.Stale = "a partition's rows have come or gone, which the log does not show"
			if clause.seek("TABLE") {
				other := Effect{Kind: Alter, Table: clause.name(schema)}
				other.Stale = e.Stale
				further = append(further, other)
			}
		case clause.take("ADD SYSTEM VERSIONING", "DROP SYSTEM VERSIONING", "ADD PERIOD FOR", "DROP PERIOD FOR"):
			e.Stale = "its versioning has changed"
		case clause.take("ADD COLUMN", "ADD"):
			e.addColumns(clause, mode)
		case clause.take("DROP COLUMN", "DROP"):
			clause.take("IF EXISTS")
			e.Dropped = append(e.Dropped, clause.word())
		case clause.take("RENAME COLUMN"):
			e.renameColumn(clause)
		case clause.take("RENAME TO", "RENAME AS", "RENAME"):
			further = append(further, Effect{Kind: Rename, Table: e.Table, To: clause.name(schema), IfExists: ifExists})
		case clause.take("CHANGE COLUMN", "CHANGE"):
			e.renameColumn(clause)
			e.redefineColumn(clause, mode, true)
		case clause.take("MODIFY COLUMN", "MODIFY"):
			e.redefineColumn(clause, mode, false)
		default:
			e.Stale = "ALTER TABLE may have changed its rows"
		}
	}
	return append([]Effect{e}, further...)
}

// setsOtherEngine searches a whole clause, because table options need no commas between them.
func setsOtherEngine(clause tokens) bool {
	// The equals sign may be left out. But in a clause that defines a column or an index, "engine" is a name.
	namesThings := clause.take("ADD", "DROP", "MODIFY", "CHANGE", "ALTER", "RENAME", "ORDER", "PARTITION")
	if namesThings {
		return clause.seek("ENGINE =") && !clause.take("InnoDB")
	}
	return clause.seek("ENGINE =", "ENGINE") && !clause.take("InnoDB")
}

func (e *Effect) renameColumn(clause tokens) {
	clause.take("IF EXISTS")
	from := clause.word()
	clause.take("TO")
	e.Renamed[strings.ToLower(from)] = clause.word()
}

// redefineColumn reads a column's name, then its new name if it is renamed, and then its definition.
func (e *Effect) redefineColumn(clause tokens, mode Mode, renamed bool) {
	e.noteComputed(clause)
	clause.take("IF EXISTS")
	oldName := clause.word()
	name := oldName
	if renamed {
		name = clause.word()
	}
	definition := parseDefinition(name, clause, mode)
	definition.OldName = oldName
	e.Redefinitions = append(e.Redefinitions, definition)
}

// addColumns reads one column's definition, or several in brackets.
func (e *Effect) addColumns(clause tokens, mode Mode) {
	clause.take("IF NOT EXISTS")
	definitions := []tokens{clause}
	if clause.take("(") {
		definitions = clause.list()
	}

	for _, definition := range definitions {
		e.noteComputed(definition)
		name := definition.word()
		e.Added = append(e.Added, name)
		column := parseDefinition(name, definition, mode)
		fill, certain := column.fill()
		switch {
		case !mayFillOldRows(definition):
		case certain:
			column.Fill = &fill
		default:
			e.Stale = "column " + name + " is new, and old rows have a value for it"
			continue
		}
		if !column.unknown {
			e.NewColumns = append(e.NewColumns, column)
		}
	}
}

// mayFillOldRows reports whether a new column may be anything but NULL in the rows that exist.
func mayFillOldRows(definition tokens) bool {
	if definition.contains("NOT NULL", "AS", "AUTO_INCREMENT", "SERIAL", "KEY", "REFERENCES", "DEFAULT (") {
		return true
	}
	if definition.contains("DEFAULT") && !definition.contains("DEFAULT NULL") {
		return true
	}
	// With explicit_defaults_for_timestamp off, a timestamp gets a default unless it is declared NULL.
	return definition.contains("TIMESTAMP") && !definition.contains("NULL")
}

// noteComputed records the column of a definition if it is a generated one. It records the first two words, because in
// a CHANGE the new name is the second, and a word that names no column does no harm.
func (e *Effect) noteComputed(definition tokens) {
	definition.take("COLUMN")
	if !definition.contains("AS (") {
		return
	}
	definition.take("IF EXISTS")
	first := definition.word()
	second := definition.word()
	e.Computed = append(e.Computed, first, second)
}

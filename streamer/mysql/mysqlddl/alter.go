package mysqlddl

import (
	"strings"

	"github.com/waltrail/waltrail/streamer/capture"
)

// harmless clauses change neither rows nor columns.
var harmless = []string{
	"ALTER",
	"RENAME INDEX",
	"RENAME KEY",
	"DROP INDEX",
	"DROP KEY",
	"DROP FOREIGN",
	"DROP CHECK",
	"DROP CONSTRAINT",
	"DROP PRIMARY",
	"ADD INDEX",
	"ADD KEY",
	"ADD UNIQUE",
	"ADD FULLTEXT",
	"ADD SPATIAL",
	"ADD CHECK",
	"ADD PARTITION",
	"ALGORITHM",
	"LOCK",
	"FORCE",
	"ENABLE KEYS",
	"DISABLE KEYS",
	"WITH VALIDATION",
	"WITHOUT VALIDATION",
	"COMMENT",
	"AUTO_INCREMENT",
	"ROW_FORMAT",
	"KEY_BLOCK_SIZE",
	"DEFAULT",
	"CHARACTER SET",
	"CHARSET",
	"COLLATE",
	"ENGINE = InnoDB",
	"ENGINE InnoDB",
	"ENCRYPTION",
	"COMPRESSION",
	"STATS_PERSISTENT",
	"STATS_AUTO_RECALC",
	"STATS_SAMPLE_PAGES",
	"PARTITION BY",
	"REMOVE PARTITIONING",
	"REORGANIZE",
	"COALESCE",
	"REBUILD",
	"ANALYZE",
	"OPTIMIZE",
}

func alter(t tokens, schema, stale string) []Effect {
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
	if has(t, "REORGANIZE") && has(t, "VALUES IN") {
		e.Stale = "rows that fit no partition's new list may have gone"
	}
	var after []Effect
	for _, clause := range t.list() {
		// Table options need no commas between them.
		if options := clause; options.seek("ENGINE =") && !options.take("InnoDB") {
			e.Stale = "it has another engine"
		}
		switch {
		case len(clause) == 0, clause.take(harmless...):
		case clause.take("ADD CONSTRAINT", "ADD FOREIGN", "ADD PRIMARY"):
			if has(clause, "KEY") && !has(clause, "UNIQUE", "REFERENCES") || has(clause, "CASCADE", "SET NULL") {
				e.Stale = "it has a new key"
			}
		case clause.take("DROP PARTITION", "TRUNCATE PARTITION", "EXCHANGE PARTITION", "CONVERT PARTITION", "CONVERT TABLE"):
			e.Stale = "a partition's rows have come or gone, which the log does not show"
			if clause.seek("TABLE") {
				after = append(
					after,
					Effect{Kind: Alter, Table: clause.name(schema), Alteration: capture.Alteration{Stale: e.Stale}},
				)
			}
		case clause.take("ADD SYSTEM VERSIONING", "DROP SYSTEM VERSIONING", "ADD PERIOD FOR", "DROP PERIOD FOR"):
			e.Stale = "its versioning has changed"
		case clause.take("ADD COLUMN", "ADD"):
			e.add(clause)
		case clause.take("DROP COLUMN", "DROP"):
			clause.take("IF EXISTS")
			e.Dropped = append(e.Dropped, clause.word())
		case clause.take("RENAME COLUMN"):
			e.rename(clause)
		case clause.take("RENAME TO", "RENAME AS", "RENAME"):
			after = append(after, Effect{Kind: Rename, Table: e.Table, To: clause.name(schema), IfExists: ifExists})
		case clause.take("CHANGE COLUMN", "CHANGE"):
			e.rename(clause)
			fallthrough
		case clause.take("MODIFY"):
			e.noteComputed(clause)
			e.Stale = "a column was redefined, which may have converted its values"
		default:
			e.Stale = "ALTER TABLE may have changed its rows"
		}
	}
	return append([]Effect{e}, after...)
}

func (e *Effect) rename(clause tokens) {
	clause.take("IF EXISTS")
	from := clause.word()
	clause.take("TO")
	e.Renamed[strings.ToLower(from)] = clause.word()
}

func (e *Effect) add(clause tokens) {
	clause.take("IF NOT EXISTS")
	definitions := []tokens{clause}
	if clause.take("(") {
		definitions = clause.list()
	}
	for _, definition := range definitions {
		e.noteComputed(definition)
		name := definition.word()
		// An old setting gives a timestamp a default unless it says NULL.
		filled := has(definition, "NOT NULL", "AS", "AUTO_INCREMENT", "SERIAL", "KEY", "REFERENCES") ||
			has(definition, "DEFAULT") &&
				!has(
					definition,
					"DEFAULT NULL",
				) || has(definition, "DEFAULT (") || has(definition, "TIMESTAMP") && !has(definition, "NULL")
		e.Added = append(e.Added, name)
		if filled {
			e.Stale = "column " + name + " is new, and old rows have a value for it"
		}
	}
}

// noteComputed takes a definition. In a CHANGE its name is the second word, and a needless name does no harm.
func (e *Effect) noteComputed(definition tokens) {
	definition.take("COLUMN")
	if has(definition, "AS (") {
		definition.take("IF EXISTS")
		e.Computed = append(e.Computed, definition.word(), definition.word())
	}
}

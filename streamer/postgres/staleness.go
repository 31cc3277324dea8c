package postgres

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"
)

// Reasons why a table is stale. They are stored in markers.
const (
	staleJoined        = "the table had rows before it was captured"
	staleUnlisted      = "the table was outside the publication for a time"
	staleIdentity      = "updates and deletes were not captured until now"
	staleRewritten     = "a statement rewrote its rows"
	staleKeyless       = "its primary key was dropped unnoticed"
	staleAttached      = "the partition was attached or detached"
	staleEntered       = "a row came into the filter without its large values"
	staleConfiguration = "its extension's configuration rows changed"
	staleAmbiguous     = "its columns changed in a way that only the event trigger could have told apart"
)

// silentChange says why a table's rows may have changed between two sets of facts in a way that the stream does not
// show. It returns "" if they cannot have. Watched means that the event trigger has seen every statement between
// the two, and has reported any rewrite itself.
func silentChange(old, facts *tableFacts, watched bool) string {
	leftInserts := old.InsertFeed != facts.InsertFeed
	// It may have been moved to a schema that was not published yet, and back.
	moved := old.SchemaEntry != "" && facts.SchemaEntry != "" && old.SchemaEntry != facts.SchemaEntry
	leftUpdates := old.UpdateFeed != facts.UpdateFeed && !old.sendsOnlyInserts() && !facts.sendsOnlyInserts()
	switch {
	case facts.Partitioned:
		return "" // its rows are its partitions'
	case old.rootOID() != facts.rootOID():
		return staleAttached
	case leftInserts && facts.polled():
		return staleConfiguration
	case leftInserts, leftUpdates, moved && !watched:
		return staleUnlisted
	}

	for _, c := range facts.Columns {
		if reason := silentColumnChange(old.column(c.Num), c); reason != "" {
			return reason
		}
	}
	if !watched {
		if reason := unwatchedChange(old, facts); reason != "" {
			return reason
		}
	}
	if old.sendsOnlyInserts() && !facts.sendsOnlyInserts() {
		return staleIdentity
	}
	return ""
}

// followSchemaMove returns old as if it had the new InsertFeed, if a reported statement has just moved the table to
// another schema. The table then goes from one schema's membership to the other's with no moment in between.
func followSchemaMove(old, facts *tableFacts) *tableFacts {
	_, oldVersion, _ := strings.Cut(old.InsertFeed, ".")
	_, version, _ := strings.Cut(facts.InsertFeed, ".")
	if old.Schema == facts.Schema || oldVersion != version {
		return old
	}
	moved := *old
	moved.InsertFeed = facts.InsertFeed
	return &moved
}

// silentColumnChange is silentChange for one column. Before is nil if the column is new.
func silentColumnChange(before *columnFacts, c columnFacts) string {
	switch {
	case before == nil && strings.ContainsRune(c.Missing, utf8.RuneError):
		return "the default of column " + c.Name + " is not UTF-8"
	case before == nil:
		return ""
	case before.ID != c.ID:
		return "the partition was detached and attached again"
	}
	return changedText(*before, c)
}

// unwatchedChange looks for the traces of statements that the event trigger would have reported.
func unwatchedChange(old, facts *tableFacts) string {
	var added, dropped []columnFacts
	altered := false
	for _, c := range facts.Columns {
		before := old.column(c.Num)
		if before == nil {
			added = append(added, c)
			continue
		}
		// VACUUM FULL writes the missing value into the rows, and so changes the column's Xmin too.
		filledIn := before.Missing != "" && c.Missing == "" && c.Default != 0 && c.Default == before.Default
		if before.Xmin != c.Xmin && !filledIn {
			altered = true
		}
	}
	for _, c := range old.Columns {
		if facts.column(c.Num) == nil {
			dropped = append(dropped, c)
		}
	}
	addedAndDropped := int(facts.LastNum-old.LastNum) > len(added)

	// A column that takes the place of a dropped one of its type looks the same in the stream.
	for _, gone := range dropped {
		if addedAndDropped || slices.ContainsFunc(added, func(c columnFacts) bool { return c.Type == gone.Type }) {
			return staleAmbiguous
		}
	}
	// VACUUM FULL and TRUNCATE replace the file too, but leave the columns alone.
	columnsChanged := altered || addedAndDropped || len(added)+len(dropped) > 0
	if mayBeRewritten(old, facts) && columnsChanged {
		return staleRewritten
	}
	return ""
}

// changedText says why a column's stored values read differently now, even if nothing rewrote them, or returns "".
func changedText(before, c columnFacts) string {
	isText := func(oid uint32) bool { return oid == pgtype.TextOID || oid == pgtype.VarcharOID }
	printsAlike := before.Base == c.Base || isText(before.Base) && isText(c.Base)
	isLost := func(entry string) bool { return !slices.Contains(c.Shape, entry) }
	switch {
	case before.Arrays != c.Arrays, !printsAlike:
		return "column " + c.Name + " changed its type"
	case slices.ContainsFunc(before.Shape, isLost):
		return "the type of column " + c.Name + " had an enum label renamed or its fields changed"
	case before.Unsent && !c.Unsent:
		return "column " + c.Name + " is no longer generated"
	}
	return ""
}

package postgres

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"
)

// Why a table needs a copy.
const (
	staleJoined    = "the table had rows before it was captured"
	staleUnlisted  = "the table was outside the publication for a time"
	staleIdentity  = "updates and deletes were not captured until now"
	staleRewritten = "a statement rewrote its rows"
	staleAttached  = "the partition was attached or detached"
	staleEntered   = "a row came into the filter without its large values"
	staleAmbiguous = "its columns changed in a way that only the event trigger could have told apart"
)

// silentChange says why the rows may have changed, with no row events, between two sets of facts. It returns "" if they cannot have.
// When watched, the event trigger has seen every statement between the two, and reports rewrites itself.
func silentChange(old, facts *tableFacts, watched bool) string {
	switch {
	case facts.Partitioned:
		return ""
	case old.rootOID() != facts.rootOID():
		return staleAttached
	case old.InsertFeed != facts.InsertFeed,
		old.UpdateFeed != facts.UpdateFeed && !old.insertOnly() && !facts.insertOnly():
		return staleUnlisted
	}

	var added, dropped []columnFacts
	touched := false
	for _, c := range facts.Columns {
		before := old.column(c.Num)
		if before == nil {
			added = append(added, c)
			if strings.ContainsRune(c.Missing, utf8.RuneError) {
				return "the default of column " + c.Name + " is not UTF-8"
			}
			continue
		}
		if before.ID != c.ID {
			return "the partition was detached and attached again"
		}
		if reason := changedText(*before, c); reason != "" {
			return reason
		}
		// VACUUM FULL writes the missing value into the rows, and so touches the column too.
		filledIn := before.Missing != "" && c.Missing == "" && c.Default != 0 && c.Default == before.Default
		touched = touched || before.Xmin != c.Xmin && !filledIn
	}
	for _, c := range old.Columns {
		if facts.column(c.Num) == nil {
			dropped = append(dropped, c)
		}
	}
	fleeting := int(facts.LastNum-old.LastNum) > len(added)
	// A column that takes the place of a dropped one of its type looks the same in the stream.
	replaced := slices.ContainsFunc(dropped, func(d columnFacts) bool {
		return fleeting || slices.ContainsFunc(added, func(a columnFacts) bool { return a.Type == d.Type })
	})

	switch {
	case !watched && replaced:
		return staleAmbiguous
	// VACUUM FULL and TRUNCATE replace the file too, but leave the columns alone.
	case !watched && old.Filenode != facts.Filenode && (touched || fleeting || len(added)+len(dropped) > 0):
		return staleRewritten
	case old.insertOnly() && !facts.insertOnly():
		return staleIdentity
	}
	return ""
}

// changedText says why a column's stored values read differently now, even if nothing rewrote them.
func changedText(before, c columnFacts) string {
	isText := func(oid uint32) bool { return oid == pgtype.TextOID || oid == pgtype.VarcharOID }
	switch {
	case before.Arrays != c.Arrays, before.Base != c.Base && (!isText(before.Base) || !isText(c.Base)):
		return "column " + c.Name + " changed its type"
	case slices.ContainsFunc(before.Shape, func(entry string) bool { return !slices.Contains(c.Shape, entry) }):
		return "the type of column " + c.Name + " had an enum label renamed or its fields changed"
	case before.Unsent && !c.Unsent:
		return "column " + c.Name + " is no longer generated"
	}
	return ""
}

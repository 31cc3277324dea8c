package postgres

import (
	"slices"
	"strconv"
	"strings"
)

// The event trigger can be skipped without a trace in its own catalog row, as by SET event_triggers = off. So whatever
// a poll finds counts as unwatched. A report has the effects of any skipped statement besides those of its own, and
// this file tells them apart.

// followsSkipped reports whether a report's facts show that a statement before it went unreported.
func followsSkipped(e *entry, facts *tableFacts, by observation) bool {
	old := e.Facts
	unreportedRewrite := !e.Rewritten && mayBeRewritten(old, facts)
	unreportedLabel := by.tag != "ALTER TYPE" && lostLabel(old, facts)
	unreportedKey := by.keptIndexes && lostTrustedKey(e, facts)
	return unreportedRewrite || unreportedLabel || unreportedKey || changedColumnsBefore(by.xid, old, facts)
}

// changedColumnsBefore reports whether a transaction older than xid has added, altered or dropped a column since old.
func changedColumnsBefore(xid int64, old, facts *tableFacts) bool {
	for _, c := range facts.Columns {
		before := old.column(c.Num)
		// VACUUM FULL clears the missing value, and no trigger reports that.
		changed := before == nil || before.Xmin != c.Xmin && before.Missing == c.Missing
		if changed && precedes(c.Xmin, xid) {
			return true
		}
	}
	for num, xmin := range facts.DroppedXmins {
		isNews := num > old.LastNum || old.column(num) != nil
		if isNews && precedes(xmin, xid) {
			return true
		}
	}
	return false
}

// precedes reports whether a row's xmin is older than a transaction, and so neither its own nor a subtransaction's.
func precedes(xmin string, xid int64) bool {
	writer, err := strconv.ParseUint(xmin, 10, 32)
	// An xmin has only 32 bits, which wrap around.
	return err == nil && int32(uint32(writer)-uint32(xid)) < 0
}

// asXmin spells a transaction's id as the catalog does.
func asXmin(xid int64) string { return strconv.FormatUint(uint64(uint32(xid)), 10) }

// mayBeRewritten reports whether the table's file has been replaced, perhaps by a statement that changed its values.
func mayBeRewritten(old, facts *tableFacts) bool {
	keptToast := old.Toast != 0 && old.Toast == facts.Toast
	onlyTruncated := old.TruncatedBy != "" && old.TruncatedBy == facts.IndexXmin
	return old.Filenode != facts.Filenode && !keptToast && !onlyTruncated
}

// lostLabel reports whether an enum label was renamed in a column that has kept its type.
func lostLabel(old, facts *tableFacts) bool {
	return slices.ContainsFunc(facts.Columns, func(c columnFacts) bool {
		before := old.column(c.Num)
		isLost := func(entry string) bool { return strings.Contains(entry, "=") && !slices.Contains(c.Shape, entry) }
		return before != nil && before.Type == c.Type && slices.ContainsFunc(before.Shape, isLost)
	})
}

// lostTrustedKey reports whether the table has lost a primary key for which only the trigger vouched. Unless that was
// reported, rows with equal keys may have been taken for one.
func lostTrustedKey(e *entry, facts *tableFacts) bool {
	old := e.Facts
	trusted := e.Watch != "" && old.Full && !old.Deferrable && len(old.PrimaryKey) > 0
	return trusted && !slices.Equal(old.PrimaryKey, facts.PrimaryKey)
}

// noteTruncate records that transaction xid has replaced a table's file, and reset the server's count of its writes.
func (t *tracker) noteTruncate(oid uint32, xid int64) {
	e := t.entries[oid]
	e.Unlisted = nil
	if e.Facts != nil {
		truncated := *e.Facts
		truncated.TruncatedBy = asXmin(xid)
		e.Facts = &truncated
	}
	t.save(oid)
}

package postgres

import (
	"cmp"
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

// report is a message from the event trigger.
type report struct {
	Catalog   *catalog `json:"catalog"`
	Dropped   []uint32 `json:"dropped"`
	Rewritten uint32   `json:"rewritten"`
	// Missed means that the trigger failed.
	Missed bool   `json:"missed"`
	Tag    string `json:"tag"`
	// Query comes with the first report of each query only.
	Query string `json:"query"`
	// Locked has more on the tables that nobody else could touch at the time.
	Locked map[uint32]lockedTable `json:"locked"`
}

type lockedTable struct {
	Empty   bool   `json:"empty"`
	Created bool   `json:"created"`
	Writes  *int64 `json:"writes"`
}

// poll is a reading of the whole catalog, begun at lsn and time.
type poll struct {
	catalog *catalog
	lsn     int64
	time    time.Time
}

// sighting is how a table's facts came to be known.
type sighting struct {
	catalog *catalog
	// xid is the reporting transaction, or 0 for a poll.
	xid    int64
	ddl    string
	locked lockedTable
}

func (t *tracker) applyReport(r *report, xid int64) error {
	if r.Missed {
		t.distrust()
	}
	if e := t.entries[r.Rewritten]; e != nil {
		e.Rewritten = true
		t.save(r.Rewritten)
	}
	if r.Catalog == nil {
		return nil
	}
	if r.Query != "" || t.queryXID != xid {
		if t.rules.HidesValues() {
			r.Query = blankValues(r.Query)
		}
		t.query = splitStatements(r.Query)
		t.queryXID = xid
	}
	for _, oid := range r.Dropped {
		if e := t.entries[oid]; e != nil && e.Table != nil {
			t.remove(oid, change.Dropped, change.Marker{DDL: extractDDL(t.query, r.Tag, e.Table.Name.Name)})
		} else {
			t.remove(oid, change.Dropped, change.Marker{})
		}
		t.droppedBy[oid] = xid
	}
	for _, facts := range r.Catalog.Tables {
		if err := t.observe(
			facts,
			sighting{r.Catalog, xid, extractDDL(t.query, r.Tag, facts.Name.Name), r.Locked[facts.OID]},
		); err != nil {
			return err
		}
	}
	return nil
}

func (t *tracker) applyPoll(p *poll) error {
	seen := map[uint32]bool{}
	for _, facts := range p.catalog.Tables {
		seen[facts.OID] = true
	}
	complete := true
	// Drops come first, so that a name is free before another table takes it.
	for _, oid := range t.oids() {
		switch {
		case !p.catalog.Snapshot.sees(t.entries[oid].XID):
			complete = false
		case !seen[oid]:
			t.remove(oid, change.Dropped, t.late())
		}
	}
	for _, facts := range p.catalog.Tables {
		if err := t.observe(facts, sighting{catalog: p.catalog}); err != nil {
			return err
		}
	}
	clear(t.droppedBy)
	t.Watch = p.catalog.Watch
	if !complete {
		t.wantPoll.Raise()
		return nil
	}
	t.CheckedLSN = p.lsn
	t.CheckedTime = p.time
	return nil
}

// observe brings one table up to date with facts from the catalog.
func (t *tracker) observe(facts *tableFacts, by sighting) error {
	e := t.entries[facts.OID]
	last := t.droppedBy[facts.OID]
	if e != nil {
		last = e.XID
	}
	if last != by.xid && !by.catalog.Snapshot.sees(last) {
		// These facts are older than what is known, and a statement that they report goes unaccounted for.
		if e != nil && by.xid != 0 {
			e.Watch = ""
			t.save(facts.OID)
		}
		t.wantPoll.Raise()
		return nil
	}
	if !t.source.filter.Takes(facts.names()...) || facts.InsertFeed == "" && !facts.Partitioned {
		if e != nil {
			e.XID = max(e.XID, by.xid)
		}
		if facts.Root != nil && !facts.Unlogged && t.source.filter.Takes(facts.names()...) {
			t.miss(facts)
			return nil
		}
		marker := change.Marker{DDL: by.ddl}
		if by.xid == 0 {
			marker = t.late()
		}
		if e := t.entries[facts.OID]; e.captured() && e.layout().Root != nil {
			marker.Detached = facts.Root == nil || facts.Root.OID != e.layout().Root.OID
		}
		t.remove(facts.OID, change.Left, marker)
		return nil
	}

	e = t.entryFor(facts.OID)
	marker := t.assess(e, facts, by)
	if facts.insertOnly() && t.CheckedLSN != 0 && (e.Facts == nil || !e.Facts.insertOnly()) {
		t.source.warnInsertOnly(facts)
	}
	e.Facts = facts
	e.Inferred = nil
	e.Watch = by.catalog.Watch
	e.Rewritten = false
	e.XID = cmp.Or(by.xid, e.XID)
	return t.record(e, facts, by.catalog.Watch != "", marker)
}

// assess decides what new facts mean for the table's rows.
func (t *tracker) assess(e *entry, facts *tableFacts, by sighting) change.Marker {
	watched := by.catalog.Watch != "" && e.Watch == by.catalog.Watch
	var count *writeCount
	if by.locked.Writes != nil {
		count = &writeCount{XID: by.xid, Filenode: facts.Filenode, Writes: *by.locked.Writes}
	}
	known := e.captured() && e.Facts != nil
	// CREATE TABLE AS sends its rows before the trigger runs, if the publication is for all tables.
	streamedFromBirth := by.locked.Created && e.captured() && e.StaleSeq == 0

	var stale string
	switch {
	case facts.Partitioned, streamedFromBirth:
	case !known:
		stale = staleJoined
	case e.Rewritten:
		stale = staleRewritten
	default:
		stale = silentChange(e.Facts, facts, watched)
		if stale == staleIdentity && count != nil && e.Unlisted != nil && *count == *e.Unlisted {
			stale = ""
		}
	}
	if !facts.insertOnly() {
		e.Unlisted = nil
	} else if !known || !e.Facts.insertOnly() {
		e.Unlisted = count
	}

	var marker change.Marker
	if stale == staleUnlisted || stale != staleIdentity && (by.xid == 0 || known && !watched) {
		marker = t.late()
	}
	marker.Stale = stale
	marker.DDL = by.ddl
	marker.Empty = by.locked.Empty && !facts.Partitioned && (stale != "" || e.StaleSeq != 0)
	marker.What = "start capturing table"
	if by.locked.Created {
		marker.What = "create table"
	}
	return marker
}

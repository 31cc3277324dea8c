package postgres

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// entry is what the streamer remembers of a table. It is stored with the batches, by OID.
type entry struct {
	ID int64 `json:"id"`
	// Table is the current description. It is nil for a root that is only known through its partitions.
	Table *change.Table `json:"table,omitempty"`
	// Facts were last read from the catalog, under Watch. Inferred is what the stream has shown since.
	Facts    *tableFacts `json:"facts,omitempty"`
	Watch    string      `json:"watch,omitempty"`
	Inferred *tableFacts `json:"inferred,omitempty"`
	// XID is the last transaction that changed the entry. Facts from a snapshot that missed it are outdated.
	XID int64 `json:"xid,omitempty"`
	// StaleSeq is the marker since which a copy is owed.
	StaleSeq  int64 `json:"stale_seq,omitempty"`
	Rewritten bool  `json:"rewritten,omitempty"`
	Left      bool  `json:"left,omitempty"`
	// Missing partitions are wanted but cannot be published. They keep their root stale.
	Missing bool `json:"missing,omitempty"`
	// Unlisted is set when a transaction took the table out of the publication for updates.
	Unlisted *writeCount `json:"unlisted,omitempty"`
	// Copy is how far the copy that is owed has got, and Repair has single keys that are owed one.
	Copy    *copyProgress `json:"copy,omitempty"`
	Repair  []request.Key `json:"repair,omitempty"`
	Columns *columnIDs    `json:"columns,omitempty"`
	// Churned is when a table with a retention first had a row updated or deleted since its last copy for that.
	Churned int64 `json:"churned,omitempty"`
}

// writeCount is how many rows a transaction that locks a table had updated or deleted in it.
type writeCount struct {
	XID      int64  `json:"xid"`
	Filenode uint32 `json:"filenode"`
	Writes   int64  `json:"writes"`
}

func (e *entry) captured() bool { return e != nil && e.Table != nil && !e.Left }

func (e *entry) owed() bool { return e.StaleSeq != 0 || len(e.Repair) > 0 }

func (e *entry) layout() *tableFacts { return cmp.Or(e.Inferred, e.Facts) }

// trackerCheckpoint is the part of the tracker that every batch stores.
type trackerCheckpoint struct {
	LastTableID  int64  `json:"last_table_id"`
	LastSchemaID int64  `json:"last_schema_id"`
	Watch        string `json:"watch,omitempty"`
	// Nothing changed unnoticed up to this point.
	CheckedLSN  int64     `json:"checked_lsn,omitempty"`
	CheckedTime time.Time `json:"checked_time,omitzero"`
}

// tracker keeps each table's description in step with the stream, and notes which tables need a copy.
// Only the session's loop touches it.
type tracker struct {
	trackerCheckpoint
	source  *Source
	log     *streamer.Log
	entries map[uint32]*entry
	rules   *privacy.Book
	// droppedBy keeps a poll that is under way from bringing a table back.
	droppedBy map[uint32]int64
	// query holds the statements of the query that transaction queryXID runs.
	query    []string
	queryXID int64
	// emit appends a marker at the stream's position.
	emit func(op change.Op, table *change.Table, marker change.Marker)
	// wantPoll and wantCopy wake the goroutines that do those things.
	wantPoll, wantCopy pace.Signal
}

func (t *tracker) load() error {
	t.entries = map[uint32]*entry{}
	t.droppedBy = map[uint32]int64{}
	t.rules = privacy.NewBook(t.source.options.Tables, t.source.options.Keys)
	if err := t.rules.Load(t.log.State(), t.log.SetState); err != nil {
		return err
	}
	for key, value := range t.log.State() {
		if privacy.Owns(key) {
			continue
		}
		oid, err := strconv.ParseUint(key, 10, 32)
		e := new(entry)
		if err == nil {
			err = json.Unmarshal(value, e)
		}
		if err != nil {
			return fmt.Errorf("read the stored state of table %s: %w", key, err)
		}
		t.entries[uint32(oid)] = e
	}
	return nil
}

func (t *tracker) save(oid uint32) {
	var value json.RawMessage
	if e := t.entries[oid]; e != nil {
		stored := *e
		stored.Facts = t.scrubbed(oid, e.Facts)
		stored.Inferred = t.scrubbed(oid, e.Inferred)
		value, _ = json.Marshal(stored) // an entry holds nothing that JSON cannot
	}
	t.log.SetState(strconv.FormatUint(uint64(oid), 10), value)
}

func (t *tracker) oids() []uint32 { return slices.Sorted(maps.Keys(t.entries)) }

func (t *tracker) entryFor(oid uint32) *entry {
	if t.entries[oid] == nil {
		t.LastTableID++
		t.entries[oid] = &entry{ID: t.LastTableID}
		t.save(oid)
	}
	return t.entries[oid]
}

// late is the marker of something that happened at an unknown time since the catalog was last checked.
func (t *tracker) late() change.Marker {
	return change.Marker{SinceLSN: t.CheckedLSN, SinceTime: t.CheckedTime}
}

// describeAs returns the entry's description under these facts: its current one, if nothing differs.
func (t *tracker) describeAs(e *entry, facts *tableFacts, watched bool) *change.Table {
	table := description(facts, e.Table, t.idsFor(facts), watched)
	t.rules.Protect(table, facts.forRules(), e.Table)
	table.ID = e.ID
	if facts.Root != nil {
		table.Root = &change.Root{ID: t.entryFor(facts.Root.OID).ID, Name: facts.Root.Name}
	}
	if e.Table != nil {
		table.SchemaID = e.Table.SchemaID
		if reflect.DeepEqual(table, e.Table) {
			return e.Table
		}
	}
	table.SchemaID = t.LastSchemaID + 1
	return table
}

// record makes facts the table's description, and appends a marker if there is anything to tell.
func (t *tracker) record(e *entry, facts *tableFacts, watched bool, marker change.Marker) error {
	defer t.save(facts.OID)
	table := t.describeAs(e, facts, watched)
	if table == e.Table && !e.Left && marker.Stale == "" && !marker.Empty {
		return nil
	}
	if err := table.Validate(); err != nil {
		return problem.New("rename what is not valid UTF-8, or leave the table out with --exclude", err)
	}
	words, needsCopy := privacy.Changes(e.Table, table)
	if e.captured() {
		if needsCopy && !table.Partitioned && marker.Stale == "" {
			marker.Stale = capture.StaleRules
			marker.SinceLSN = 0
			marker.SinceTime = time.Time{}
		}
		marker.What = cmp.Or(
			strings.Join(append(privacy.Differences(e.Table, table), words...), "; "),
			marker.Stale,
			"alter table",
		)
		if e.Table.RetentionMillis == 0 && table.RetentionMillis != 0 && !table.Partitioned {
			e.Churned = 1
		}
	} else {
		marker.What = strings.Join(append([]string{marker.What}, words...), "; ")
	}
	if table.Incomplete != "" {
		t.source.logger.Error(
			"a table stays stale because of its rules",
			"table",
			table.Name.String(),
			"reason",
			table.Incomplete,
		)
	}
	if marker.Empty {
		marker.Stale = ""
	}
	if marker.Stale == "" {
		marker.SinceLSN = 0
		marker.SinceTime = time.Time{}
	}
	t.emit(change.Schema, table, marker)
	t.LastSchemaID = max(t.LastSchemaID, table.SchemaID)
	rekeyed := e.Table != nil && (!slices.Equal(e.Table.Key, table.Key) || e.Table.InsertOnly != table.InsertOnly)
	e.Table = table
	e.Left = false
	e.Missing = false
	switch {
	case marker.Empty:
		e.forgive()
	case marker.Stale != "", rekeyed && len(e.Repair) > 0:
		t.owe(e)
	case rekeyed:
		e.Copy = nil
	}
	return nil
}

// owe notes that the table needs a whole copy from a snapshot after this point.
func (t *tracker) owe(e *entry) {
	e.StaleSeq = t.log.Seq()
	e.Copy = nil
	e.Repair = nil
	t.wantCopy.Raise()
}

func (e *entry) forgive() {
	e.StaleSeq = 0
	e.Copy = nil
	e.Repair = nil
}

// remove ends a table's capture. One that only left keeps its id, in case it comes back.
func (t *tracker) remove(oid uint32, how string, marker change.Marker) {
	e := t.entries[oid]
	if e == nil {
		return
	}
	if e.captured() || e.Missing {
		marker.What = "drop table"
		marker.Gone = how
		if how == change.Left {
			marker.What = "stop capturing table"
		} else if e.Table.Root != nil {
			marker.What = "drop partition " + e.Table.Name.String()
		}
		t.emit(change.Schema, e.Table, marker)
	}
	e.forgive()
	e.Left = true
	e.Missing = false
	if how == change.Dropped {
		delete(t.entries, oid)
		t.rules.Forget(oid)
	}
	t.save(oid)
}

// miss records a partition whose rows the archive lacks.
func (t *tracker) miss(facts *tableFacts) {
	e := t.entryFor(facts.OID)
	if table := t.describeAs(e, facts, false); !e.Missing || table != e.Table {
		marker := t.late()
		marker.What = "cannot capture partition"
		marker.Stale = "its partition " + facts.Name.String() + " cannot be published"
		t.emit(change.Schema, table, marker)
		t.LastSchemaID = max(t.LastSchemaID, table.SchemaID)
		e.Table = table
		e.Left = true
		e.Missing = true
		e.forgive()
		t.save(facts.OID)
	}
}

// distrust makes the next poll compare every table as if there were no event trigger.
func (t *tracker) distrust() {
	t.Watch = ""
	for oid, e := range t.entries {
		e.Watch = ""
		t.save(oid)
	}
	t.wantPoll.Raise()
}

// gap records that changes were lost, which leaves every table stale.
func (t *tracker) gap(reason string) {
	t.source.logger.Error("GAP: changes were lost, so every table is copied again", "reason", reason)
	marker := change.Marker{
		What:      "gap",
		Stale:     reason,
		SinceLSN:  t.log.Position().LSN,
		SinceTime: t.log.Position().Time,
	}
	t.emit(change.Gap, nil, marker)
	for _, e := range t.entries {
		e.XID = 0
		if e.captured() && !e.Table.Partitioned {
			t.owe(e)
		}
	}
	t.distrust()
}

// owed returns the tables that are owed a copy or a repair.
func (t *tracker) owed() []uint32 {
	return slices.DeleteFunc(t.oids(), func(oid uint32) bool { return !t.entries[oid].owed() })
}

// troubled names the tables that are owed a copy, and those that are insert-only.
func (t *tracker) troubled() (stale, insertOnly []change.Name) {
	for _, e := range t.entries {
		if e.Table != nil && (e.StaleSeq != 0 || e.Missing || e.captured() && e.Table.Incomplete != "") {
			stale = append(stale, e.Table.Name)
		}
		if e.captured() && e.Table.InsertOnly && !e.Table.Partitioned {
			insertOnly = append(insertOnly, e.Table.Name)
		}
	}
	return stale, insertOnly
}

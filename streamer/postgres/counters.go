package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
)

// A table that cannot be given a replica identity has only its inserts in the stream. Unless the user chose that, it is
// a counted table: each poll reads the server's count of its updates and deletes, and any change makes it stale.

// staleCounted is why a counted table is stale.
const staleCounted = "it may have had updates or deletes, which are not streamed for want of a replica identity"

const (
	// counterLag is the longest that a session normally keeps its counts to itself.
	counterLag = time.Minute
	// collectorLag is how old the counters may be that PostgreSQL 14 returns.
	collectorLag = 500 * time.Millisecond

	// After a copy, a counted table rests so many times as long as that took, up to maxRest.
	restFactor = 4
	maxRest    = 10 * time.Minute
)

// counterReading is one reading of the counted tables' counters.
type counterReading struct {
	counterMoment
	// epoch changes whenever the counters may have started anew.
	epoch  string
	writes map[uint32]int64
}

// counterMoment is a moment at which a table's counters were read.
type counterMoment struct {
	LSN  int64     `json:"lsn,omitempty"`
	Time time.Time `json:"time,omitzero"`
}

// counted is what a counted table's entry has: the counters that the archive's rows account for.
type counted struct {
	Epoch  string `json:"epoch,omitempty"`
	Writes int64  `json:"writes,omitempty"`
	// Filenode is the table's, since with no event trigger SET UNLOGGED and back would hide inserts too.
	Filenode uint32 `json:"filenode,omitempty"`
	// No write was missed before Sure. Next takes its place once the counters have stood still for counterLag.
	Sure counterMoment `json:"sure"`
	Next counterMoment `json:"next"`
	// StaleSeq is the entry's, if the copy that it waits for makes up for any change of the counters so far.
	StaleSeq int64 `json:"stale_seq,omitempty"`

	// copyBegan is set while the table is copied, and restUntil is when it may be copied again.
	copyBegan, restUntil time.Time
	// settled means that a run with once has copied it, and must end even if its updates never do.
	settled bool
}

// marker returns a marker for writes that were missed.
func (c *counted) marker() change.Marker {
	return change.Marker{SinceLSN: c.Sure.LSN, SinceTime: c.Sure.Time}
}

// rests reports whether the table's next copy must wait. C may be nil.
func (c *counted) rests(now time.Time) bool {
	return c != nil && c.copyBegan.IsZero() && now.Before(c.restUntil)
}

// checkCounters reads the counters for poll p, and makes the tables stale whose counters have moved.
func (s *session) checkCounters(ctx context.Context, p *poll, catchUp bool) error {
	var oids []uint32
	if err := s.loop.Do(ctx, func() { oids = s.tracker.countedTables() }); err != nil {
		return err
	}
	if catchUp && s.hasCollector && len(oids) > 0 {
		if err := pace.Sleep(ctx, collectorLag); err != nil {
			return err
		}
	}

	reading := counterReading{counterMoment: counterMoment{LSN: p.lsn, Time: p.time}}
	row := s.pool.QueryRow(ctx, s.sql.counters, s.began.String(), oids)
	if err := row.Scan(&reading.epoch, &reading.writes); err != nil {
		return fmt.Errorf("read the tables' counters: %w", err)
	}
	var missed map[uint32]change.Marker
	if err := s.loop.Do(ctx, func() { missed = s.tracker.applyCounters(reading) }); err != nil {
		return err
	}
	if len(missed) == 0 {
		return nil
	}
	return s.awaitWatermark(ctx, func() error {
		s.tracker.recordMissedWrites(missed)
		return nil
	})
}

// countedTables returns the OIDs of the counted tables.
func (t *tracker) countedTables() (oids []uint32) {
	for oid, e := range t.entries {
		if e.captured() && e.Counted != nil {
			oids = append(oids, oid)
		}
	}
	slices.Sort(oids)
	return oids
}

// noteCounted starts or ends the watch on a table's counters, after its facts have been recorded. A watch starts from
// zero, which is right for a new table, and costs any other a copy at most.
func (t *tracker) noteCounted(e *entry, facts *tableFacts, marker change.Marker) {
	if !facts.sendsOnlyInserts() || t.source.choseInsertOnly(facts) {
		e.Counted = nil
		return
	}
	if e.Counted != nil {
		return
	}
	checked := counterMoment{LSN: t.CheckedLSN, Time: t.CheckedTime}
	e.Counted = &counted{Epoch: t.CounterEpoch, Filenode: facts.Filenode, Sure: checked, Next: checked}
	if marker.Stale != "" {
		e.Counted.StaleSeq = e.StaleSeq
	}
}

// applyCounters takes in a reading. It returns a marker for each table whose rows do not account for it.
func (t *tracker) applyCounters(reading counterReading) map[uint32]change.Marker {
	t.counters = reading
	t.CounterEpoch = reading.epoch
	missed := map[uint32]change.Marker{}
	for _, oid := range t.countedTables() {
		if writes, wasRead := reading.writes[oid]; wasRead && t.countersMoved(oid, writes) {
			missed[oid] = t.entries[oid].Counted.marker()
		}
	}
	return missed
}

// countersMoved reports whether a table must be made stale. If its counters stand still, it notes that.
func (t *tracker) countersMoved(oid uint32, writes int64) bool {
	e := t.entries[oid]
	c := e.Counted
	// To make it stale again would start its copy anew, and a busy table would never get one.
	if e.StaleSeq != 0 && e.StaleSeq == c.StaleSeq {
		t.paceCopy(c)
		return false
	}
	c.copyBegan = time.Time{}

	replacedUnseen := e.Watch == "" && e.layout().Filenode != c.Filenode
	if writes != c.Writes || t.counters.epoch != c.Epoch || replacedUnseen {
		return !c.settled
	}
	if t.counters.Time.Sub(c.Next.Time) > counterLag {
		c.Sure = c.Next
		c.Next = t.counters.counterMoment
		t.save(oid)
	}
	return false
}

// recordMissedWrites makes the tables stale for which applyCounters has returned markers.
func (t *tracker) recordMissedWrites(missed map[uint32]change.Marker) {
	for _, oid := range slices.Sorted(maps.Keys(missed)) {
		e := t.entries[oid]
		if !e.captured() || e.Counted == nil {
			continue
		}
		marker := missed[oid]
		marker.What = staleCounted
		marker.Stale = staleCounted
		t.source.warnCounted(e.layout())
		t.emit(change.Schema, e.Table, marker)
		t.requireCopy(e)
		e.Counted.StaleSeq = e.StaleSeq
		t.save(oid)
	}
}

// paceCopy lengthens a table's rest while it is copied, and otherwise has its copy tried again.
func (t *tracker) paceCopy(c *counted) {
	if c.copyBegan.IsZero() {
		t.wantCopy.Raise()
		return
	}
	rest := min(restFactor*time.Since(c.copyBegan), maxRest)
	c.restUntil = time.Now().Add(rest)
}

// countFromCopy notes that the counted tables among these are about to be copied, from a snapshot that has every write
// that the last reading counted. A copy that goes on from an earlier snapshot keeps the reading from before that.
func (t *tracker) countFromCopy(oids []uint32, once bool) {
	for _, oid := range oids {
		e := t.entries[oid]
		writes, wasRead := t.counters.writes[oid]
		if e.Counted == nil || !wasRead || e.StaleSeq == 0 || e.Copy != nil {
			continue
		}
		e.Counted = &counted{
			Epoch:     t.counters.epoch,
			Writes:    writes,
			Filenode:  e.layout().Filenode,
			Sure:      t.counters.counterMoment,
			Next:      t.counters.counterMoment,
			StaleSeq:  e.StaleSeq,
			copyBegan: time.Now(),
			settled:   once,
		}
		t.save(oid)
	}
}

// warnCounted logs, once for each table, that it is a counted one.
func (s *Source) warnCounted(table *tableFacts) {
	if _, warned := s.warnedCounted.LoadOrStore(table.OID, true); warned {
		return
	}
	s.logger.Warn("a table has no usable replica identity, so its updates and deletes cost a copy of it",
		"table", table.Name.String(), "fix", identityFix(table))
}

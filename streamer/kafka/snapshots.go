package kafka

// A table of topics heals when the connector takes a snapshot of it: at that snapshot's first row it starts again with
// no rows. So does a table with no key, whose rows a second snapshot would double. It must be certain that the row is
// the first, which not every connector marks, and which in a topic of several partitions need not be read first.

import (
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/kafka/envelope"
)

const (
	staleAfterGap = "records of its topic were lost"
	// snapshotPause separates two snapshots whose rows have no position.
	snapshotPause = time.Hour
)

// snapshotMark is what tells a table's next snapshot from its last. Times are in microseconds since 1970.
type snapshotMark struct {
	// Open means that the last record was, or may have been, a snapshot's row that more may follow.
	Open bool `json:"open,omitempty"`
	// Origin and RowTime are those of the last snapshot's latest row. RowTime is 0 if that is not known.
	Origin  string `json:"origin,omitempty"`
	RowTime int64  `json:"row_time,omitempty"`
	// ChangeTime is that of the latest change from the connector's log.
	ChangeTime int64 `json:"change_time,omitempty"`
	// Restarted is the time of the row at which the table last started again.
	Restarted int64 `json:"restarted,omitempty"`
}

func (p *position) snapshotOf(table change.Name) *snapshotMark {
	if p.Snapshots[table.String()] == nil {
		p.Snapshots[table.String()] = &snapshotMark{}
	}
	return p.Snapshots[table.String()]
}

// loseTrack notes that records are missing here, which may have begun a snapshot.
func (m *snapshotMark) loseTrack() {
	m.Open = true
	m.RowTime = 0
}

// isLater reports whether a row is of a later snapshot than the last.
func (m *snapshotMark) isLater(e *envelope.Event) bool {
	if origin := e.Origin(); origin != "" {
		return origin != m.Origin && e.Time >= m.RowTime
	}
	return e.Time-m.RowTime > snapshotPause.Microseconds()
}

// begins reports whether a snapshot's row is the first of it to be read, with none lost.
func (m *snapshotMark) begins(p *partition, r *record) bool {
	e := &r.event
	switch {
	case e.Forwarded:
		// Its copies come in chunks, between other changes.
		return e.OpensSnapshot() && p.topicPartitions == 1
	case p.topicPartitions == 1:
		return e.OpensSnapshot() || !m.Open || m.beginsUnmarked(p, r)
	case r.Offset < p.WholeFrom:
		return false
	case m.RowTime != 0:
		return m.isLater(e)
	}
	return e.OpensSnapshot() || !m.Open
}

// beginsUnmarked is begins for a row in a topic's only partition, when the last snapshot was not seen to end.
func (m *snapshotMark) beginsUnmarked(p *partition, r *record) bool {
	if m.RowTime == 0 {
		// Either nothing came before the row, or all that did had expired by the time that it was written.
		return r.Offset == 0 || r.Offset == p.WholeFrom
	}
	e := &r.event
	paused := e.Time-m.RowTime > time.Minute.Microseconds()
	saysItContinues := e.Edge != "" && e.Origin() == ""
	return paused && !saysItContinues && m.isLater(e)
}

// note takes a table's next event.
func (m *snapshotMark) note(e *envelope.Event) {
	m.Open = e.IsInWholeSnapshot() && !e.ClosesSnapshot()
	switch {
	case !e.IsInWholeSnapshot():
		m.ChangeTime = max(m.ChangeTime, e.Time)
	case e.Time >= m.RowTime:
		m.Origin = e.Origin()
		m.RowTime = e.Time
	}
}

// followSnapshots starts a table again if that is called for, before a record's row is archived.
func (f *follower) followSnapshots(p *partition, t *capture.Table, r *record) {
	const unordered = "a snapshot has no order among the records of its topic's other partitions"
	e := &r.event
	name := t.Layout.Name
	mark := f.position.snapshotOf(name)
	defer mark.note(e)

	isKeyless := len(t.Layout.Key) == 0
	isSpread := p.topicPartitions > 1
	hasRows := mark.RowTime != 0 || mark.ChangeTime != 0
	needsRestart := t.Stale || isKeyless && hasRows
	switch {
	case !e.IsInWholeSnapshot():
		// The snapshot has this change's effect already.
		if isKeyless && isSpread && e.Time < mark.Restarted {
			f.session.Invalidate(name, unordered)
		}
	case !needsRestart || !mark.begins(p, r):
	case isSpread && mark.ChangeTime > e.Time:
		// Starting again would lose that later change.
		f.session.Invalidate(name, unordered)
	default:
		f.options.Logger.Info("a table starts again with its snapshot", "table", name.String())
		f.session.StartAgain(t)
		mark.Restarted = e.Time
	}
}

// noteShort records that some of a topic's records will never be read.
func (f *follower) noteShort(topic, reason string) {
	for _, p := range f.position.partitionsOf(topic) {
		p.Short = reason
	}
	for _, name := range f.position.tablesOf(topic) {
		f.position.snapshotOf(name).loseTrack()
	}
}

// checkNewTable makes a table stale whose first rows may be missing from the archive.
func (f *follower) checkNewTable(topic string, name change.Name) {
	reason := f.position.partitionsOf(topic)[0].Short
	if reason == "" && slices.Contains(f.position.tablesOf(topic), name) {
		reason = "its first records were read while it was left out"
	}
	if reason != "" {
		f.session.Invalidate(name, reason)
		f.position.snapshotOf(name).loseTrack()
	}
}

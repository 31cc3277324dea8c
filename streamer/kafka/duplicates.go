package kafka

// One change can reach a topic under several offsets, and there are three ways to tell:
//
//   - Each replica of a Cassandra row sends each mutation. The recent mutations' fingerprints are kept in memory.
//   - A connector that restarts sends some events again. If they say where they are in its log, those that are not
//     beyond their table's high-water mark are duplicates.
//   - That position can fall within one SQL Server transaction, and several rows can share one of PostgreSQL or MySQL.
//     So the fingerprints of the last such run of events, its commit, are kept.
//
// Fingerprints are not stored. The checkpoint has a replayWindow instead, from which they are read again on a restart.

import (
	"crypto/sha256"
	"fmt"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/kafka/envelope"
)

const (
	// generationSize is how many mutations are remembered at least. One that comes again later is archived twice, which
	// changes no row.
	generationSize = 200_000
	// maxCommitEvents is how many events of one transaction a partition remembers.
	maxCommitEvents = 1_000_000
	// restartMillis is less than a connector takes to restart. Equal events that it sends within that time are of one
	// delivery, and so are equal rows.
	restartMillis = 5000
)

// fingerprint is a hash of what makes an event the same as another.
type fingerprint [16]byte

type fingerprintSet map[fingerprint]struct{}

func fingerprintOf(identity []byte) fingerprint {
	hash := sha256.Sum256(identity)
	return fingerprint(hash[:16])
}

// mutationFingerprint covers what a mutation writes and when, and not which node has sent it.
func mutationFingerprint(e *envelope.Event) fingerprint {
	identity := fmt.Appendf(nil, "%q %c %d", e.Table, e.Op, e.Time)
	identity = change.AppendRow(identity, e.Before)
	identity = change.AppendRow(identity, e.After)
	for _, column := range e.Columns {
		identity = append(identity, column.Name...)
		identity = append(identity, 0)
	}
	for _, pair := range e.Source {
		if pair.Key == change.BoundsKey {
			identity = append(identity, pair.Value...)
		}
	}
	return fingerprintOf(identity)
}

// recentMutations has the last mutations in two generations. When the newer is full, the older is forgotten.
type recentMutations struct{ older, newer fingerprintSet }

// add remembers a mutation, and reports whether it was known.
func (r *recentMutations) add(e *envelope.Event) (known bool) {
	id := mutationFingerprint(e)
	_, inOlder := r.older[id]
	_, inNewer := r.newer[id]
	if r.newer == nil {
		r.newer = fingerprintSet{}
	}
	r.newer[id] = struct{}{}
	return inOlder || inNewer
}

// isDuplicate remembers an event, and reports whether the archive has it under another offset.
func (f *follower) isDuplicate(p *partition, offset int64, e *envelope.Event) bool {
	switch {
	case e.IsMutation:
		return f.isDuplicateMutation(p, offset, e)
	case e.Position != "":
		return f.isDuplicatePosition(p, offset, e)
	}
	return false
}

func (f *follower) isDuplicateMutation(p *partition, offset int64, e *envelope.Event) bool {
	if len(f.mutations.newer) >= generationSize {
		f.startGeneration()
	}
	if p.Window == nil {
		p.Window = newReplayWindow(offset, offset)
	}
	known := f.mutations.add(e)
	// A snapshot repeats old write times, and may be all that a table has after it was started again.
	return known && !e.Snapshot
}

func (f *follower) startGeneration() {
	f.mutations = recentMutations{older: f.mutations.newer}
	for _, p := range f.position.Partitions {
		if p.Window != nil {
			p.Window = newReplayWindow(p.Window.newer(), p.Next)
		}
	}
}

func (f *follower) isDuplicatePosition(p *partition, offset int64, e *envelope.Event) bool {
	table := e.Database + "." + e.Table.String() + e.Log
	if p.Marks[table].isPassedBy(e) {
		p.raiseMark(table, offset, e)
		return false
	}

	known := p.addCommitEvent(e)
	if !known && len(p.commitEvents) >= maxCommitEvents {
		f.session.Invalidate(f.nameOf(e), "a transaction is too large to tell its changes from their duplicates")
	}
	return known
}

// isPassedBy reports whether an event is beyond the mark.
func (m highWaterMark) isPassedBy(e *envelope.Event) bool {
	switch {
	case e.Time > m.Time:
		// A later time at an old position comes from a database that was restored.
		return true
	case e.TxID != 0 && e.TxID == m.TxID:
		return e.LSN > m.LSN
	}
	return e.Position > m.Position
}

// raiseMark records an event that is beyond its table's high-water mark.
func (p *partition) raiseMark(table string, offset int64, e *envelope.Event) {
	if e.Commit != "" {
		if e.Commit != p.commit {
			p.commit = ""
			p.Window = newReplayWindow(offset, offset)
		}
		p.rememberCommitEvent(e)
	}
	if p.Marks == nil {
		p.Marks = map[string]highWaterMark{}
	}
	latest := max(e.Time, p.Marks[table].Time)
	p.Marks[table] = highWaterMark{Position: e.Position, Time: latest, TxID: e.TxID, LSN: e.LSN}
}

// sighting is what a partition remembers of equal events in its last commit.
type sighting struct {
	// archived counts those that are changes, and delivered those that the connector has sent since it last restarted.
	archived, delivered int32
	// sentMillis and restarts are the event's and the partition's, at the last of them.
	sentMillis int64
	restarts   int32
}

// rememberCommitEvent is addCommitEvent, except that the event begins the last commit if there is none.
func (p *partition) rememberCommitEvent(e *envelope.Event) {
	if p.commit == "" {
		p.commit = e.Commit
		p.commitEvents = map[fingerprint]sighting{}
	}
	p.addCommitEvent(e)
}

// addCommitEvent remembers an event of the partition's last commit, and reports whether the archive has it. It has
// every event of an earlier commit.
func (p *partition) addCommitEvent(e *envelope.Event) (known bool) {
	if e.Commit == "" || e.Commit != p.commit {
		p.restarts++
		return true
	}

	id := commitFingerprint(e)
	seen := p.commitEvents[id]
	sameDelivery := e.SentMillis != 0 && e.SentMillis-seen.sentMillis < restartMillis && seen.restarts == p.restarts
	if !sameDelivery {
		seen.delivered = 0
	}
	seen.delivered++
	known = seen.delivered <= seen.archived

	seen.archived = max(seen.archived, seen.delivered)
	seen.sentMillis = e.SentMillis
	seen.restarts = p.restarts
	if len(p.commitEvents) < maxCommitEvents {
		p.commitEvents[id] = seen
	}
	return known
}

// commitFingerprint tells apart the events of one commit.
func commitFingerprint(e *envelope.Event) fingerprint {
	identity := fmt.Appendf(nil, "%q", e.Table)
	// A commit of PostgreSQL has one LSN, and its Position may differ after a restart.
	if e.LSN == 0 {
		identity = append(identity, e.Position...)
	}
	if e.SharesPosition {
		identity = append(identity, byte(e.Op))
		identity = change.AppendRow(identity, e.Before)
		identity = change.AppendRow(identity, e.After)
	}
	return fingerprintOf(identity)
}

// replay remembers an event that is archived already, and is being read again from the partition's replayWindow.
func (f *follower) replay(p *partition, e *envelope.Event) {
	if e.IsMutation {
		f.mutations.add(e)
	} else if e.Commit != "" {
		p.rememberCommitEvent(e)
	}
}

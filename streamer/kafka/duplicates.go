package kafka

// One change can reach a topic under several offsets, and there are three ways to tell:
//
//   - Each replica of a Cassandra row sends each mutation. The recent mutations' fingerprints are kept in memory.
//   - A connector that restarts sends some events again. If they say where they are in its log, those that are not
//     beyond their table's high-water mark are duplicates.
//   - Within one SQL Server transaction that position can fall, so the fingerprints of the last one's events are kept.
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
	table := e.Database + "." + e.Table.String()
	mark := p.Marks[table]
	// A later time at an old position is a new change too: it comes from a database that was restored.
	if e.Position > mark.Position || e.Time > mark.Time {
		p.raiseMark(table, offset, e)
		return false
	}

	inLastCommit := e.Commit != "" && e.Commit == p.commit
	if !inLastCommit {
		return true
	}
	known := p.addCommitEvent(e)
	if !known && len(p.commitEvents) >= maxCommitEvents {
		f.session.Invalidate(f.nameOf(e), "a transaction is too large to tell its changes from their duplicates")
	}
	return known
}

// raiseMark records an event that is beyond its table's high-water mark.
func (p *partition) raiseMark(table string, offset int64, e *envelope.Event) {
	if e.Commit != "" {
		if e.Commit != p.commit {
			p.commit = ""
			p.Window = newReplayWindow(offset, offset)
		}
		p.addCommitEvent(e)
	}
	if p.Marks == nil {
		p.Marks = map[string]highWaterMark{}
	}
	p.Marks[table] = highWaterMark{Position: e.Position, Time: max(e.Time, p.Marks[table].Time)}
}

// addCommitEvent remembers an event of the partition's last transaction, and reports whether it was known. If there is
// no last transaction, the event begins it.
func (p *partition) addCommitEvent(e *envelope.Event) (known bool) {
	if p.commit == "" {
		p.commit = e.Commit
		p.commitEvents = fingerprintSet{}
	}
	id := fingerprintOf(fmt.Appendf(nil, "%q %s", e.Table, e.Position))
	_, known = p.commitEvents[id]
	if e.Commit == p.commit && len(p.commitEvents) < maxCommitEvents {
		p.commitEvents[id] = struct{}{}
	}
	return known
}

// replay remembers an event that is archived already, and is being read again from the partition's replayWindow.
func (f *follower) replay(p *partition, e *envelope.Event) {
	if e.IsMutation {
		f.mutations.add(e)
	} else if e.Commit != "" {
		p.addCommitEvent(e)
	}
}

package kafka

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/streamer/kafka/envelope"
)

const (
	// generation is how many mutations are remembered at least. One that comes again later is archived twice, and changes no row.
	generation = 200_000
	maxNodes   = 1000
	// maxCommitted is how many events of one transaction a partition remembers.
	maxCommitted = 1_000_000
)

type fingerprint [16]byte

func fingerprintOf(identity []byte) fingerprint {
	hash := sha256.Sum256(identity)
	return fingerprint(hash[:16])
}

// window has the last mutations. After a restart it is filled again from the topics.
type window struct{ older, newer map[fingerprint]struct{} }

// repeats remembers a mutation, and reports whether another replica has sent it.
func (w *window) repeats(e *envelope.Event) bool {
	identity := change.AppendRow(
		change.AppendRow(fmt.Appendf(nil, "%q %c %d", e.Table, e.Op, e.Time), e.Before),
		e.After,
	)
	for _, column := range e.Columns {
		identity = append(append(identity, column.Name...), 0)
	}
	for _, pair := range e.Source {
		if pair.Key == change.BoundsKey {
			identity = append(identity, pair.Value...)
		}
	}
	id := fingerprintOf(identity)
	_, old := w.older[id]
	_, recent := w.newer[id]
	if w.newer == nil {
		w.newer = map[fingerprint]struct{}{}
	}
	w.newer[id] = struct{}{}
	return old || recent
}

// isDuplicate reports whether the archive has an event under an earlier offset.
func (f *follower) isDuplicate(p *partition, offset int64, e *envelope.Event) bool {
	if e.Cells {
		if len(f.mutations.newer) >= generation {
			f.mutations = window{older: f.mutations.newer}
			for _, other := range f.place.Partitions {
				if other.Window != nil {
					other.Window = &[2]int64{other.Window[1], other.Next}
				}
			}
		}
		p.Window = cmp.Or(p.Window, &[2]int64{offset, offset})
		// A snapshot has the old write times, and may be all that a table has.
		return f.mutations.repeats(e) && !e.Snapshot
	}
	if e.Position == "" {
		return false
	}
	table := e.Database + "." + e.Table.String()
	last := p.Marks[table]
	// A newer change at an old position comes from a database that was restored.
	if e.Position <= last.Position && e.Time <= last.Time {
		if e.Commit == "" || e.Commit != p.commit {
			return true
		}
		known := p.remember(e)
		if !known && len(p.committed) >= maxCommitted {
			f.session.Doubt(f.nameOf(e), "a transaction is too large to tell its changes from their duplicates")
		}
		return known
	}
	if e.Commit != "" {
		if e.Commit != p.commit {
			p.commit = ""
			p.Window = &[2]int64{offset, offset}
		}
		p.remember(e)
	}
	if p.Marks == nil {
		p.Marks = map[string]mark{}
	}
	p.Marks[table] = mark{e.Position, max(e.Time, last.Time)}
	return false
}

// remember notes an event of the partition's last transaction, or begins one if there is none. It reports whether the event was known.
func (p *partition) remember(e *envelope.Event) (known bool) {
	if p.commit == "" {
		p.commit = e.Commit
		p.committed = map[fingerprint]struct{}{}
	}
	id := fingerprintOf(fmt.Appendf(nil, "%q %s", e.Table, e.Position))
	_, known = p.committed[id]
	if e.Commit == p.commit && len(p.committed) < maxCommitted {
		p.committed[id] = struct{}{}
	}
	return known
}

func (f *follower) hear(node string, sent time.Time, written int64) {
	if _, known := f.place.Nodes[node]; (known || len(f.place.Nodes) < maxNodes) &&
		!sent.Before(f.place.Nodes[node].Heard) {
		f.place.Nodes[node] = vitals.Node{
			Heard:      sent.UTC(),
			LagSeconds: max(0, sent.Sub(time.UnixMicro(written)).Seconds()),
		}
	}
}

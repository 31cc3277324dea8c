package kafka

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
)

const (
	// noEpoch is Kafka's value for a leader epoch that is unknown.
	noEpoch = -1
	// maxNodes bounds the Cassandra nodes that a position keeps track of.
	maxNodes = 1000
)

// position is how far the topics have been read. It is stored in the checkpoint.
type position struct {
	// Partitions goes by partitionName.String.
	Partitions map[string]*partition `json:"partitions,omitempty"`
	// Snapshots goes by the table's name.
	Snapshots map[string]*snapshotMark `json:"snapshots,omitempty"`
	// Topics has the figures that status and the metrics show.
	vitals.Topics
}

func (p *position) partition(name partitionName) *partition { return p.Partitions[name.String()] }

// partitionsOf returns a topic's partitions, in order.
func (p *position) partitionsOf(topic string) (partitions []*partition) {
	for number := int32(0); ; number++ {
		next := p.partition(partitionName{topic: topic, number: number})
		if next == nil {
			return partitions
		}
		partitions = append(partitions, next)
	}
}

// tablesOf returns those that a topic has had changes of. A table may be there several times.
func (p *position) tablesOf(topic string) (tables []change.Name) {
	for _, partition := range p.partitionsOf(topic) {
		tables = append(tables, partition.tables()...)
	}
	return tables
}

// isDrained reports whether every partition has been read to its end.
func (p *position) isDrained() bool {
	for _, partition := range p.Partitions {
		if partition.behind {
			return false
		}
	}
	return true
}

// noteNode records when a Cassandra node last sent a mutation, and how long after its write time in microseconds.
func (p *position) noteNode(node string, sent time.Time, written int64) {
	last, known := p.Nodes[node]
	if !known && len(p.Nodes) >= maxNodes {
		return
	}
	if sent.Before(last.Heard) {
		return
	}
	lag := sent.Sub(time.UnixMicro(written))
	p.Nodes[node] = vitals.Node{Heard: sent.UTC(), LagSeconds: max(0, lag.Seconds())}
}

// partition is how far one partition has been read, and what must be remembered of its records.
type partition struct {
	// TopicID tells the topic from a later one of its name.
	TopicID string `json:"topic_id,omitempty"`
	// Next is the offset to read next.
	Next int64 `json:"next"`
	// Epoch is the leader epoch of the record before Next, by which the broker can tell that the log has diverged.
	Epoch int32 `json:"epoch"`
	// Table is the table of the last change. A tombstone names none, so it is taken to be of this one.
	Table change.Name `json:"table,omitzero"`
	// Deleted means that the last record was a delete, so that a tombstone after it adds nothing.
	Deleted bool `json:"deleted,omitempty"`
	// Others has the tables of earlier changes.
	Others []change.Name `json:"others,omitempty"`
	// Marks has, by database and table, how far the connector had got in its own log.
	Marks map[string]highWaterMark `json:"marks,omitempty"`
	// Window, if set, says where to read again after a restart, to recognise duplicates.
	Window *replayWindow `json:"window,omitempty"`
	// Short, if set, says why the topic's tables may lack rows. One that first appears later is stale from the start.
	Short string `json:"short,omitempty"`
	// WholeFrom is where the partition ended when records of its topic were last found to be lost. A snapshot that
	// began before may have had rows among those.
	WholeFrom int64 `json:"whole_from,omitempty"`

	// behind means that the broker had more records when this one was last fetched.
	behind bool
	// topicPartitions is how many partitions the topic has.
	topicPartitions int
	// commit is the last envelope.Place.Commit, and commitEvents has its events so far.
	commit       string
	commitEvents map[fingerprint]sighting
	// restarts rises whenever the connector is seen to have gone back before that commit.
	restarts int32
}

// highWaterMark is the furthest position in a connector's log, and the latest time, among a table's events.
type highWaterMark struct {
	Position string `json:"position"`
	Time     int64  `json:"time"`
	// TxID and LSN are as in envelope.Place.
	TxID int64 `json:"tx_id,omitempty"`
	LSN  int64 `json:"lsn,omitempty"`
}

// replayWindow has the offsets at which the older and the newer generation of recentMutations begin. Otherwise
// both are where the last commit begins. It is an array because it is stored as one.
type replayWindow [2]int64

func newReplayWindow(older, newer int64) *replayWindow { return &replayWindow{older, newer} }

func (w *replayWindow) older() int64 { return w[0] }
func (w *replayWindow) newer() int64 { return w[1] }

// noteTable records the table of the partition's latest change.
func (p *partition) noteTable(name change.Name) {
	if p.Table != name && p.Table.Name != "" && !slices.Contains(p.Others, p.Table) {
		p.Others = append(p.Others, p.Table)
	}
	p.Table = name
}

// tables returns those that the partition has had changes of.
func (p *partition) tables() []change.Name {
	if p.Table.Name == "" {
		return nil
	}
	return append([]change.Name{p.Table}, p.Others...)
}

// resumeOffset returns where to start reading, given the first offset that the broker still has.
func (p *partition) resumeOffset(first int64) kgo.Offset {
	offset := p.Next
	if p.Window != nil {
		offset = min(offset, max(p.Window.older(), first))
	}
	return kgo.NoResetOffset().At(offset).WithEpoch(p.Epoch)
}

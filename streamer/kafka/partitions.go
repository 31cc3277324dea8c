package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/streamer/capture"
)

// partitionName is topic/number in a checkpoint.
type partitionName struct {
	topic  string
	number int32
}

func (n partitionName) String() string { return n.topic + "/" + strconv.Itoa(int(n.number)) }

// extent is a partition as its broker has it. The records before stable are in no open transaction.
type extent struct {
	name               partitionName
	topicID            string
	siblings           int
	start, stable, end int64
}

func (s *Source) survey(ctx context.Context, client *kgo.Client) (extents []extent, err error) {
	admin := kadm.NewClient(client)
	topics, err := admin.ListTopics(ctx)
	maps.DeleteFunc(
		topics,
		func(name string, _ kadm.TopicDetail) bool { return !strings.HasPrefix(name+".", s.prefix+".") },
	)
	if err = cmp.Or(err, topics.Error()); err != nil {
		return nil, unanswered("list the topics", err)
	} else if len(topics) == 0 {
		return nil, nil
	}
	var offsets [3]kadm.ListedOffsets
	for i, list := range []func(context.Context, ...string) (kadm.ListedOffsets, error){admin.ListStartOffsets, admin.ListCommittedOffsets, admin.ListEndOffsets} {
		if offsets[i], err = list(ctx, topics.Names()...); err != nil || offsets[i].Error() != nil {
			return nil, unanswered("list the offsets", cmp.Or(err, offsets[i].Error()))
		}
	}
	for _, topic := range topics.Sorted() {
		for _, number := range slices.Sorted(maps.Keys(topic.Partitions)) {
			at := func(i int) int64 { return offsets[i][topic.Topic][number].Offset }
			extents = append(
				extents,
				extent{
					partitionName{topic.Topic, number},
					topic.ID.String(),
					len(topic.Partitions),
					at(0),
					at(1),
					at(2),
				},
			)
		}
	}
	return extents, nil
}

// place is how far the topics have been read.
type place struct {
	Partitions map[string]*partition `json:"partitions,omitempty"`
	vitals.Topics
}

type partition struct {
	TopicID string `json:"topic_id,omitempty"`
	// Next is the offset to read, and Epoch the leader's at the one before.
	Next  int64 `json:"next"`
	Epoch int32 `json:"epoch"`
	// Table is that of its last change. Deleted means that the last record was a delete, so that a tombstone adds nothing.
	Table   change.Name `json:"table,omitzero"`
	Deleted bool        `json:"deleted,omitempty"`
	// Others has the other tables that it has had changes of.
	Others []change.Name `json:"others,omitempty"`
	// Marks has each table's furthest position in the connector's log.
	Marks map[string]mark `json:"marks,omitempty"`
	// Window has the offsets at which the two generations of remembered mutations begin, or twice that at which the last commit does.
	Window *[2]int64 `json:"window,omitempty"`

	siblings int
	// committed has the events of that commit. After a restart it is filled again from the topic.
	commit    string
	committed map[fingerprint]struct{}
}

type mark struct {
	Position string `json:"position"`
	Time     int64  `json:"time"`
}

// admit starts each partition that is new, and records a gap if one has lost records that were not read.
func (f *follower) admit(extents []extent) error {
	var lost []string
	added := map[string]extent{}
	for _, e := range extents {
		p := f.place.Partitions[e.name.String()]
		if p == nil {
			added[e.name.topic] = e
		} else if p.TopicID != e.topicID || p.Next > e.end {
			lost = append(lost, e.name.String()+" has been replaced or cut short")
			p = nil
		} else if p.Next < e.start {
			lost = append(lost, fmt.Sprintf("%s has lost the offsets from %d to %d", e.name, p.Next, e.start-1))
			p = nil
		}
		p = cmp.Or(p, &partition{TopicID: e.topicID, Next: e.start, Epoch: -1})
		p.siblings, f.place.Partitions[e.name.String()] = e.siblings, p
	}
	for _, topic := range slices.Sorted(maps.Keys(added)) {
		f.doubtOrder(topic, added[topic].siblings)
	}
	if len(lost) == 0 {
		return nil
	}
	return f.session.Gap(fmt.Sprintf("partition %s (%d in all)", lost[0], len(lost)), f.session.LSN(), time.Now())
}

// doubtOrder is for a topic with new partitions. Keys then move, and nothing orders a key's records across two of them.
// Cells go by their write times, in any order.
func (f *follower) doubtOrder(topic string, partitions int) {
	s := f.session
	for number := range int32(partitions) {
		p := f.place.Partitions[partitionName{topic, number}.String()]
		for _, name := range append([]change.Name{p.Table}, p.Others...) {
			if t := s.Table(name); t != nil && !t.Layout.Cells && !t.Stale {
				s.Begin(capture.Transaction{LSN: s.LSN(), Time: s.Time()})
				s.Doubt(name, "its topic has gained partitions, so a key's records may be read out of order")
				s.Commit()
			}
		}
	}
}

// carries notes the table of its latest change.
func (p *partition) carries(name change.Name) {
	if p.Table != name && p.Table.Name != "" && !slices.Contains(p.Others, p.Table) {
		p.Others = append(p.Others, p.Table)
	}
	p.Table = name
}

// offsetOf goes back for the events that a later one may repeat.
func (p *partition) offsetOf(e extent) kgo.Offset {
	at := p.Next
	if p.Window != nil {
		at = min(at, max(p.Window[0], e.start))
	}
	return kgo.NoResetOffset().At(at).WithEpoch(p.Epoch)
}

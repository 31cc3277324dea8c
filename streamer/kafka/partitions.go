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

	"github.com/waltrail/waltrail/streamer/capture"
)

type partitionName struct {
	topic  string
	number int32
}

// String returns topic/number, which is the partition's key in a checkpoint.
func (n partitionName) String() string { return n.topic + "/" + strconv.Itoa(int(n.number)) }

// brokerPartition is a partition as its broker has it now.
type brokerPartition struct {
	name    partitionName
	topicID string
	// topicPartitions is how many partitions the topic has.
	topicPartitions int
	// start is the first offset that is kept, and end the next to be written. No record before stable is in an open
	// transaction.
	start, stable, end int64
	// compacted means that the topic keeps each key's last record for ever. Only noteCompacted sets it.
	compacted bool
}

// listPartitions returns the partitions of the topics under the prefix, in order.
func (s *Source) listPartitions(ctx context.Context, client *kgo.Client) ([]brokerPartition, error) {
	admin := kadm.NewClient(client)
	topics, err := admin.ListTopics(ctx)
	if err != nil {
		return nil, brokerError("list the topics", err)
	}
	maps.DeleteFunc(topics, func(name string, _ kadm.TopicDetail) bool { return !s.readsTopic(name) })
	if err := topics.Error(); err != nil {
		return nil, brokerError("list the topics", err)
	}
	if len(topics) == 0 {
		return nil, nil
	}

	starts, err := checkOffsets(admin.ListStartOffsets(ctx, topics.Names()...))
	if err != nil {
		return nil, err
	}
	stables, err := checkOffsets(admin.ListCommittedOffsets(ctx, topics.Names()...))
	if err != nil {
		return nil, err
	}
	ends, err := checkOffsets(admin.ListEndOffsets(ctx, topics.Names()...))
	if err != nil {
		return nil, err
	}

	var partitions []brokerPartition
	for _, topic := range topics.Sorted() {
		for _, number := range slices.Sorted(maps.Keys(topic.Partitions)) {
			partitions = append(partitions, brokerPartition{
				name:            partitionName{topic: topic.Topic, number: number},
				topicID:         topic.ID.String(),
				topicPartitions: len(topic.Partitions),
				start:           starts[topic.Topic][number].Offset,
				stable:          stables[topic.Topic][number].Offset,
				end:             ends[topic.Topic][number].Offset,
			})
		}
	}
	return partitions, nil
}

// noteCompacted finds out which of the partitions that lack their start are compacted. One whose settings cannot be
// read is taken not to be.
func (s *Source) noteCompacted(ctx context.Context, client *kgo.Client, partitions []brokerPartition) {
	var topics []string
	for _, b := range partitions {
		if b.start > 0 {
			topics = append(topics, b.name.topic)
		}
	}
	if len(topics) == 0 {
		return
	}
	settings, err := kadm.NewClient(client).DescribeTopicConfigs(ctx, slices.Compact(topics)...)
	if err != nil {
		s.options.Logger.Warn("the topics' cleanup.policy cannot be read, so none counts as compacted", "error", err)
	}

	isCompact := func(c kadm.Config) bool { return c.Key == "cleanup.policy" && c.MaybeValue() == "compact" }
	compacted := map[string]bool{}
	for _, topic := range settings {
		compacted[topic.Name] = slices.ContainsFunc(topic.Configs, isCompact)
	}
	for i := range partitions {
		partitions[i].compacted = compacted[partitions[i].name.topic]
	}
}

// lacksStart reports whether rows may be missing from a partition because its first records have expired.
func (b brokerPartition) lacksStart() bool { return b.start > 0 && !b.compacted }

// readsTopic reports whether a topic's name is the prefix, or starts with the prefix and a dot.
func (s *Source) readsTopic(name string) bool {
	return name == s.prefix || strings.HasPrefix(name, s.prefix+".")
}

// checkOffsets returns an error if a request for offsets has failed, as a whole or for any partition.
func checkOffsets(offsets kadm.ListedOffsets, err error) (kadm.ListedOffsets, error) {
	if err != nil {
		return nil, brokerError("list the offsets", err)
	}
	if err := offsets.Error(); err != nil {
		return nil, brokerError("list the offsets", err)
	}
	return offsets, nil
}

// lossIn says why the broker's partition does not continue p, or returns "" if it does.
func (p *partition) lossIn(b brokerPartition) string {
	switch {
	case p.TopicID != b.topicID, p.Next > b.end:
		return b.name.String() + " has been replaced or cut short"
	case p.Next < b.start:
		return fmt.Sprintf("%s has lost the offsets from %d to %d", b.name, p.Next, b.start-1)
	}
	return ""
}

// track brings the position in line with the brokers' partitions. A new one is read from its start. So is one that has
// lost unread records, after a gap.
func (f *follower) track(partitions []brokerPartition) error {
	var losses []string
	grownTopics := map[string]bool{}
	shortTopics := map[string]string{}
	for _, b := range partitions {
		p := f.position.partition(b.name)
		if p == nil {
			grownTopics[b.name.topic] = true
			if b.lacksStart() {
				shortTopics[b.name.topic] = "the first records of its topic had expired before they were read"
			}
		} else if loss := p.lossIn(b); loss != "" {
			losses = append(losses, loss)
			shortTopics[b.name.topic] = staleAfterGap
			p = &partition{TopicID: b.topicID, Next: b.start, Epoch: noEpoch, Table: p.Table, Others: p.Others}
		}
		p = cmp.Or(p, &partition{TopicID: b.topicID, Next: b.start, Epoch: noEpoch})
		p.topicPartitions = b.topicPartitions
		p.behind = p.Next < b.stable
		f.position.Partitions[b.name.String()] = p
	}

	for _, b := range partitions {
		if shortTopics[b.name.topic] != "" {
			f.position.partition(b.name).WholeFrom = b.end
		}
	}
	for topic, reason := range shortTopics {
		f.noteShort(topic, reason)
	}
	for _, topic := range slices.Sorted(maps.Keys(grownTopics)) {
		f.markRepartitioned(topic)
	}
	if len(losses) == 0 {
		return nil
	}
	reason := fmt.Sprintf("partition %s (%d in all)", losses[0], len(losses))
	return f.session.Gap(reason, f.session.LSN(), time.Now())
}

// markRepartitioned makes stale the tables of a topic that has gained partitions. Keys then move between partitions,
// and nothing orders a key's records across two of them. Cassandra's tables are spared, since write times order those.
func (f *follower) markRepartitioned(topic string) {
	s := f.session
	for _, p := range f.position.partitionsOf(topic) {
		for _, name := range p.tables() {
			t := s.Table(name)
			if t == nil || t.Layout.Cells || t.Stale {
				continue
			}
			s.Begin(capture.Transaction{LSN: s.LSN(), Time: s.Time()})
			s.Invalidate(name, "its topic has gained partitions, so a key's records may be read out of order")
			s.Commit()
		}
	}
}

// rewind records a gap for a partition whose log was truncated, as after an unclean leader election. Its records from
// offset on are not those that were read, so they count as new.
func (f *follower) rewind(name partitionName, offset int64) error {
	p := f.position.partition(name)
	p.Next = offset
	p.Epoch = noEpoch
	p.Window = nil
	p.commit = ""
	f.noteShort(name.topic, staleAfterGap)
	return f.session.Gap(fmt.Sprintf("partition %s has been cut short", name), f.session.LSN(), time.Now())
}

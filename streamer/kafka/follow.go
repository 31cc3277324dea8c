package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/kafka/envelope"
)

// discoveryInterval is how soon a new topic or partition is noticed.
const discoveryInterval = 5 * time.Second

// follower turns each record into an action, and pushes that to the session. Two goroutines share it: the reader
// fetches and decodes records, and the session's loop runs the actions. Each has its own fields.
type follower struct {
	*Source
	client  *kgo.Client
	session *capture.Session

	// The reader's fields.

	decoder envelope.Decoder
	// topicIDs has an entry for each partition that is being consumed.
	topicIDs map[partitionName]string
	// backlog has the offset that each partition must reach to have caught up with the session's start.
	backlog map[partitionName]int64

	// The session loop's fields.

	position  position
	mutations recentMutations
	// columnMaps has the one for each table's last event.
	columnMaps map[*capture.Table]*columnMap
	// documentColumns has, by collection, the columns that its rules call for.
	documentColumns map[change.Name][]change.Column
	// before and after are reused for each change.
	before, after change.Row
}

// resume returns a follower that consumes each partition from a stored position.
func (s *Source) resume(
	ctx context.Context, client *kgo.Client, session *capture.Session, stored json.RawMessage,
) (*follower, error) {
	f := &follower{
		Source:     s,
		client:     client,
		session:    session,
		topicIDs:   map[partitionName]string{},
		backlog:    map[partitionName]int64{},
		columnMaps: map[*capture.Table]*columnMap{},

		documentColumns: map[change.Name][]change.Column{},
	}
	if s.registry != nil {
		f.decoder.Registry = s.avroSchema
	}
	f.position.Partitions = map[string]*partition{}
	f.position.Nodes = map[string]vitals.Node{}
	f.position.Snapshots = map[string]*snapshotMark{}
	if err := json.Unmarshal(stored, &f.position); err != nil {
		return nil, problem.New("run `waltrail verify`", fmt.Errorf("read the checkpoint: %w", err))
	}

	if session.Recovery != nil {
		// The lost batches may have had a table's first rows.
		for _, p := range f.position.Partitions {
			if p.Next > 0 {
				p.Short = "the archive lost batches"
			}
		}
	}
	// The offsets are then older than the archive's end, so records are archived again.
	if reason := session.Recovery.PositionGap(); reason != "" {
		if err := session.Gap(reason, session.LSN(), time.Now()); err != nil {
			return nil, err
		}
	}

	partitions, err := s.listPartitions(ctx, client)
	if err != nil {
		return nil, err
	}
	if len(partitions) == 0 && len(f.position.Partitions) == 0 {
		if session.Once {
			return nil, s.errNoTopics()
		}
		s.options.Logger.Warn("waiting for topics", "reason", s.errNoTopics())
	}
	if slices.ContainsFunc(partitions, func(b brokerPartition) bool { return f.position.partition(b.name) == nil }) {
		s.noteCompacted(ctx, client, partitions)
	}
	if err := f.track(partitions); err != nil {
		return nil, err
	}

	for _, b := range partitions {
		p := f.position.partition(b.name)
		f.consume(b, p.resumeOffset(b.start))
		if p.Next < b.stable {
			f.backlog[b.name] = b.stable
		}
	}
	session.Vitals.Consumed(f.position.Topics)
	return f, nil
}

func (f *follower) consume(b brokerPartition, from kgo.Offset) {
	f.topicIDs[b.name] = b.topicID
	f.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{b.name.topic: {b.name.number: from}})
}

// Position returns the position to store in a checkpoint, and publishes its figures.
func (f *follower) Position() json.RawMessage {
	f.session.Vitals.Consumed(f.position.Topics)
	if f.position.isDrained() {
		f.session.Vitals.Drained()
	}
	encoded, _ := json.Marshal(f.position) // it holds nothing that JSON cannot
	return encoded
}

// Follow reads records until ctx ends or a request fails. In a session that runs once, it stops when it has caught up.
func (f *follower) Follow(ctx context.Context) error {
	lastDiscovery := time.Now()
	for !f.session.Once || len(f.backlog) > 0 {
		if err := f.poll(ctx, lastDiscovery.Add(discoveryInterval)); err != nil {
			return err
		}
		if time.Since(lastDiscovery) >= discoveryInterval {
			if err := f.discover(ctx); err != nil {
				return err
			}
			lastDiscovery = time.Now()
		}
	}
	return nil
}

// poll pushes the records of one round of fetches, for which it waits until a deadline at most.
func (f *follower) poll(ctx context.Context, deadline time.Time) error {
	waiting, cancel := context.WithDeadline(ctx, deadline)
	fetches := f.client.PollFetches(waiting)
	cancel()
	ends := map[partitionName]int64{}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		ends[partitionName{topic: p.Topic, number: p.Partition}] = p.LastStableOffset
	})
	for record := range fetches.RecordsAll() {
		end := ends[partitionName{topic: record.Topic, number: record.Partition}]
		if err := f.pushRecord(ctx, record, end); err != nil {
			return err
		}
	}

	// Every failure is handled, since each may have a gap to record.
	var firstErr error
	for _, failure := range fetches.Errors() {
		err := f.handleFetchError(ctx, failure)
		if firstErr == nil {
			firstErr = err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return firstErr
}

// handleFetchError ignores the poll's own deadline. Any other failure ends the session, which then starts again.
func (f *follower) handleFetchError(ctx context.Context, failure kgo.FetchError) error {
	if errors.Is(failure.Err, context.DeadlineExceeded) {
		return nil
	}
	name := partitionName{topic: failure.Topic, number: failure.Partition}
	if loss, found := errors.AsType[*kgo.ErrDataLoss](failure.Err); found {
		_ = f.session.Push(ctx, 0, func() error { return f.rewind(name, loss.ResetTo) })
	}
	return brokerError("read "+name.String(), failure.Err)
}

// discover starts to consume any partition that is new.
func (f *follower) discover(ctx context.Context) error {
	partitions, err := f.listPartitions(ctx, f.client)
	if err != nil {
		return err
	}
	var added []brokerPartition
	for _, b := range partitions {
		id, known := f.topicIDs[b.name]
		if !known {
			added = append(added, b)
		} else if id != b.topicID {
			cause := fmt.Errorf("topic %s has been replaced", b.name.topic)
			return problem.Temporary("it is read from its beginning, after a gap", cause)
		}
	}

	f.noteCompacted(ctx, f.client, added)
	for _, b := range added {
		f.consume(b, kgo.NoResetOffset().At(b.start))
	}
	return f.session.Push(ctx, 0, func() error {
		for _, b := range partitions {
			if p := f.position.partition(b.name); p != nil {
				p.topicPartitions = b.topicPartitions
			}
		}
		return f.track(added)
	})
}

// pushRecord pushes a record of a partition that ended at an offset when it was fetched.
func (f *follower) pushRecord(ctx context.Context, raw *kgo.Record, end int64) error {
	r := &record{Record: raw}
	if !raw.Attrs.IsControl() {
		var err error
		r.event, err = f.decode(ctx, raw)
		if reason, found := errors.AsType[envelope.Unreadable](err); found {
			r.unreadable = reason
		} else if err != nil {
			return err
		}
	}

	name := partitionName{topic: raw.Topic, number: raw.Partition}
	if raw.Offset+1 >= f.backlog[name] {
		delete(f.backlog, name)
	}

	// A decoded record takes several times the memory of its bytes.
	size := 512 + 3*(len(raw.Key)+len(raw.Value))
	return f.session.Push(ctx, size, func() error {
		p := f.position.partition(name)
		p.behind = raw.Offset+1 < end
		// The client checks for a diverged log only at the offset where it starts. If that is the replay window's
		// start, then a newer leader's record inside the window shows one too.
		diverged := raw.Offset < p.Next && p.Epoch >= 0 && raw.LeaderEpoch > p.Epoch
		if diverged {
			if err := f.rewind(name, raw.Offset); err != nil {
				return err
			}
		}
		return f.applyRecord(ctx, p, r)
	})
}

// decode reads a record's event. Even with an error, the event may name the record's table.
func (f *follower) decode(ctx context.Context, raw *kgo.Record) (envelope.Event, error) {
	value, err := f.decoder.Decode(ctx, raw.Value)
	if err != nil {
		return envelope.Event{}, err
	}
	key, keyErr := f.decoder.Decode(ctx, raw.Key)
	e, err := envelope.Read(key, value)
	// Only a row needs its key. That of a heartbeat or a message may be anything.
	if e.Op.IsRow() && keyErr != nil {
		err = keyErr
	}

	for _, header := range raw.Headers {
		if strings.EqualFold(header.Key, "node") {
			e.Node = strings.ToValidUTF8(string(header.Value), "?")
		}
	}
	return e, err
}

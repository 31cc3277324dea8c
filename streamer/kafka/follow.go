package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/kafka/envelope"
)

// surveyInterval is how soon a new topic is noticed.
const surveyInterval = 5 * time.Second

// follower turns each record into a transaction.
type follower struct {
	*Source
	client  *kgo.Client
	session *capture.Session

	// These belong to the reader. Unread has, for a run that must end, the offset that each partition has yet to reach.
	decoder envelope.Decoder
	known   map[partitionName]string
	unread  map[partitionName]int64

	// The rest belongs to the session's loop.
	place     place
	mutations window
	// layouts has the last columns and key that each table is known to have.
	layouts       map[*capture.Table]*fit
	before, after change.Row
}

func (s *Source) resume(
	ctx context.Context,
	client *kgo.Client,
	session *capture.Session,
	stored json.RawMessage,
) (*follower, error) {
	f := &follower{
		Source:  s,
		client:  client,
		session: session,
		known:   map[partitionName]string{},
		unread:  map[partitionName]int64{},
		layouts: map[*capture.Table]*fit{},
	}
	f.place.Partitions = map[string]*partition{}
	f.place.Nodes = map[string]vitals.Node{}
	if s.registry != nil {
		f.decoder.Registry = s.schema
	}
	if err := json.Unmarshal(stored, &f.place); err != nil {
		return nil, problem.New("run `waltrail verify`", fmt.Errorf("read the checkpoint: %w", err))
	}
	extents, err := s.survey(ctx, client)
	if err == nil && len(extents)+len(f.place.Partitions) == 0 {
		err = s.errNoTopics()
		if !session.Once {
			s.options.Logger.Warn("waiting for topics", "reason", err)
			err = nil
		}
	}
	if err == nil {
		err = f.admit(extents)
	}
	if err != nil {
		return nil, err
	}
	for _, e := range extents {
		p := f.place.Partitions[e.name.String()]
		f.consume(e, p.offsetOf(e))
		if p.Next < e.stable {
			f.unread[e.name] = e.stable
		}
	}
	session.Vitals.Consumed(f.place.Topics)
	return f, nil
}

func (f *follower) consume(e extent, from kgo.Offset) {
	f.known[e.name] = e.topicID
	f.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{e.name.topic: {e.name.number: from}})
}

func (f *follower) Place() json.RawMessage {
	f.session.Vitals.Consumed(f.place.Topics)
	encoded, _ := json.Marshal(f.place) // it holds nothing that JSON cannot
	return encoded
}

func (f *follower) Follow(ctx context.Context) (err error) {
	for surveyed := time.Now(); err == nil && (!f.session.Once || len(f.unread) > 0); {
		waiting, cancel := context.WithDeadline(ctx, surveyed.Add(surveyInterval))
		fetches := f.client.PollFetches(waiting)
		cancel()
		for record := range fetches.RecordsAll() {
			if err = f.push(ctx, record); err != nil {
				return err
			}
		}
		for _, failure := range fetches.Errors() {
			err = cmp.Or(err, f.judge(ctx, failure))
		}
		if err = cmp.Or(ctx.Err(), err); err == nil && time.Since(surveyed) >= surveyInterval {
			err = f.discover(ctx)
			surveyed = time.Now()
		}
	}
	return err
}

func (f *follower) judge(ctx context.Context, failure kgo.FetchError) error {
	if errors.Is(failure.Err, context.DeadlineExceeded) {
		return nil
	}
	name := partitionName{failure.Topic, failure.Partition}
	if loss, found := errors.AsType[*kgo.ErrDataLoss](failure.Err); found {
		_ = f.session.Push(ctx, 0, func() error { return f.cutShort(name, loss.ResetTo) })
	}
	return unanswered("read "+name.String(), failure.Err)
}

// cutShort records that a partition's records from an offset on are not those that were read.
func (f *follower) cutShort(name partitionName, offset int64) error {
	p := f.place.Partitions[name.String()]
	p.Next = offset
	p.Epoch = -1
	p.Window = nil
	p.commit = ""
	return f.session.Gap(fmt.Sprintf("partition %s has been cut short", name), f.session.LSN(), time.Now())
}

func (f *follower) discover(ctx context.Context) error {
	extents, err := f.survey(ctx, f.client)
	if err != nil {
		return err
	}
	var added []extent
	for _, e := range extents {
		if id, known := f.known[e.name]; !known {
			added = append(added, e)
		} else if id != e.topicID {
			return problem.Temporary(
				"it is read from its beginning, after a gap",
				fmt.Errorf("topic %s has been replaced", e.name.topic),
			)
		}
	}
	for _, e := range added {
		f.consume(e, kgo.NoResetOffset().At(e.start))
	}
	return f.session.Push(ctx, 0, func() error {
		for _, e := range extents {
			if p := f.place.Partitions[e.name.String()]; p != nil {
				p.siblings = e.siblings
			}
		}
		return f.admit(added)
	})
}

func (f *follower) push(ctx context.Context, record *kgo.Record) error {
	var e envelope.Event
	var unreadable envelope.Unreadable
	if !record.Attrs.IsControl() {
		var err error
		if e, err = f.read(ctx, record); err != nil && !errors.As(err, &unreadable) {
			return err
		}
	}
	name := partitionName{record.Topic, record.Partition}
	if record.Offset+1 >= f.unread[name] {
		delete(f.unread, name)
	}
	return f.session.Push(ctx, 512+3*(len(record.Key)+len(record.Value)), func() error {
		p := f.place.Partitions[name.String()]
		// The client checks only the offset that it starts at, which is earlier if there is a window to read again.
		if record.Offset < p.Next && p.Epoch >= 0 && record.LeaderEpoch > p.Epoch {
			if err := f.cutShort(name, record.Offset); err != nil {
				return err
			}
		}
		return f.take(ctx, p, record, &e, unreadable)
	})
}

func (f *follower) read(ctx context.Context, record *kgo.Record) (envelope.Event, error) {
	value, err := f.decoder.Decode(ctx, record.Value)
	if err != nil {
		return envelope.Event{}, err
	}
	key, keyErr := f.decoder.Decode(ctx, record.Key)
	e, err := envelope.Read(key, value)
	if e.Op.IsRow() {
		err = cmp.Or(keyErr, err)
	}
	for _, header := range record.Headers {
		if strings.EqualFold(header.Key, "node") {
			e.Node = strings.ToValidUTF8(string(header.Value), "?")
		}
	}
	return e, err
}

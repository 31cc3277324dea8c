// Package kafka produces to Kafka, with the partitioning of its Java client.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/connect/kafkaclient"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

const (
	// defaultMaxSize fits a broker's default message.max.bytes.
	defaultMaxSize = 1_000_000
	maxTopicLength = 249
	maxBuffered    = 1 << 16
)

// New takes kafka://[user:password@]host:port[,host:port].
func New(at *serviceurl.Address) (sink.Target, error) {
	options, err := kafkaclient.Options(at)
	maxSize := config.Size(defaultMaxSize)
	if err = cmp.Or(at.Allow("tls", "ca", "sasl", "max-size"), err); err == nil && at.Option("max-size") != "" {
		if err = maxSize.Set(at.Option("max-size")); err == nil && (maxSize < 1<<10 || maxSize > 64<<20) {
			err = problem.Newf("give one from 1KiB to 64MiB", "the option max-size is out of range")
		}
	}
	options = append(
		options,
		kgo.AllowAutoTopicCreation(),
		kgo.ProducerBatchMaxBytes(
			int32(maxSize),
		),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(partitionOf)),
		kgo.MetadataMinAge(250*time.Millisecond),
		// A failure then takes every later record of its partition with it, since all were buffered before any was sent.
		kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(maxBuffered),
	)
	return sink.Target{
		Traits: sink.Traits{Headers: true, Binary: true, Tombstones: true, MaxSize: int(maxSize)},
		Open: func(ctx context.Context) (sink.Sink, error) {
			client, err := kafkaclient.Connect(ctx, options...)
			return producer{client}, err
		},
	}, err
}

// partitionOf keeps the records with no key together, and so in order.
func partitionOf(topic string) func(*kgo.Record, int) int {
	byKey := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	return func(r *kgo.Record, partitions int) int {
		if r.Key == nil {
			return 0
		}
		return byKey.Partition(r, partitions)
	}
}

type producer struct{ *kgo.Client }

func (p producer) Send(ctx context.Context, events []*sink.Event) error {
	for part := range slices.Chunk(events, maxBuffered) {
		if err := p.sendAround(ctx, part); err != nil {
			return err
		}
	}
	return nil
}

// sendAround finds the records that a broker refuses by halving, since it refuses their whole batch.
func (p producer) sendAround(ctx context.Context, events []*sink.Event) error {
	err := p.produce(ctx, events)
	var refusal *kerr.Error
	if !errors.As(err, &refusal) ||
		!slices.Contains([]*kerr.Error{kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord}, refusal) {
		return err
	}
	if len(events) == 1 {
		events[0].Rejected = "Kafka answers " + refusal.Message
		return nil
	}
	events = slices.DeleteFunc(slices.Clone(events), (*sink.Event).Done)
	if err := p.sendAround(ctx, events[:len(events)/2]); err != nil {
		return err
	}
	return p.sendAround(ctx, events[len(events)/2:])
}

var errUnanswered = errors.New("the brokers have not answered")

func (p producer) produce(ctx context.Context, events []*sink.Event) (failure error) {
	// After a timeout the client may still call the promises.
	var answering sync.Mutex
	records := make([]kgo.Record, len(events))
	results := slices.Repeat([]error{errUnanswered}, len(events))
	for i, e := range events {
		if len(e.Topic) > maxTopicLength {
			e.Rejected = fmt.Sprintf("its topic's name is longer than %d characters", maxTopicLength)
			continue
		}
		records[i] = kgo.Record{Topic: e.Topic, Key: e.Key, Value: e.Value, Headers: headersOf(e)}
		p.Produce(context.WithoutCancel(ctx), &records[i], func(_ *kgo.Record, err error) {
			answering.Lock()
			defer answering.Unlock()
			results[i] = err
		})
	}
	timeout := p.Flush(ctx)
	answering.Lock()
	defer answering.Unlock()
	// What got past a failed record of its key must follow it once more.
	failed := map[string]bool{}
	for i, e := range events {
		if e.Rejected == "" && results[i] != nil {
			failed[e.Group()] = true
			failure = cmp.Or(failure, fmt.Errorf("topic %s: %w", e.Topic, cmp.Or(timeout, results[i])))
		}
		e.Sent = e.Rejected == "" && (len(failed) == 0 || !failed[e.Group()])
	}
	if failure != nil {
		return problem.Temporary(
			"check that it exists or may be created, that this user may write to it, and that enough replicas are in sync",
			failure,
		)
	}
	return nil
}

func headersOf(e *sink.Event) []kgo.RecordHeader {
	seq := strconv.AppendInt(make([]byte, 0, 24), e.Seq, 10)
	headers := []kgo.RecordHeader{
		{Key: "seq", Value: seq},
		{Key: "step", Value: strconv.AppendInt(seq[len(seq):], e.Step, 10)},
	}
	for _, header := range e.Headers {
		headers = append(headers, kgo.RecordHeader{Key: header.Key, Value: []byte(header.Value)})
	}
	return headers
}

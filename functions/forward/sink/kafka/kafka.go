// Package kafka is the sink that produces to Kafka. It partitions by key as the Java client does.
// Package forwardcmd calls New.
package kafka

import (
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
	defaultMaxSize     = 1_000_000
	maxTopicLength     = 249
	maxBufferedRecords = 1 << 16
)

// New returns the target at kafka://[user:password@]host:port[,host:port].
func New(address *serviceurl.Address) (sink.Target, error) {
	if err := address.Allow("tls", "ca", "sasl", "max-size"); err != nil {
		return sink.Target{}, err
	}
	options, err := kafkaclient.Options(address)
	if err != nil {
		return sink.Target{}, err
	}
	maxSize, err := parseMaxSize(address.Option("max-size"))
	if err != nil {
		return sink.Target{}, err
	}

	options = append(options,
		kgo.AllowAutoTopicCreation(),
		kgo.ProducerBatchMaxBytes(int32(maxSize)),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(partitioner)),
		kgo.MetadataMinAge(250*time.Millisecond),
		// All records are buffered before any is sent, so a failure also fails every later record of its partition.
		kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(maxBufferedRecords),
	)
	open := func(ctx context.Context) (sink.Sink, error) {
		client, err := kafkaclient.Connect(ctx, options...)
		return producer{Client: client}, err
	}
	traits := sink.Traits{Headers: true, Binary: true, Tombstones: true, MaxSize: int(maxSize)}
	return sink.Target{Traits: traits, Open: open}, nil
}

func parseMaxSize(typed string) (config.Size, error) {
	size := config.Size(defaultMaxSize)
	if typed == "" {
		return size, nil
	}
	if err := size.Set(typed); err != nil {
		return 0, err
	}
	if size < 1<<10 || size > 64<<20 {
		return 0, problem.Newf("give one from 1KiB to 64MiB", "the option max-size is out of range")
	}
	return size, nil
}

// partitioner goes by a record's key. It keeps the records with no key in one partition, and so in order.
func partitioner(topic string) func(*kgo.Record, int) int {
	byKey := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	return func(r *kgo.Record, partitions int) int {
		if r.Key == nil {
			return 0
		}
		return byKey.Partition(r, partitions)
	}
}

type producer struct{ *kgo.Client }

// Send implements sink.Sink.
func (p producer) Send(ctx context.Context, events []*sink.Event) error {
	for buffered := range slices.Chunk(events, maxBufferedRecords) {
		if err := p.produceOrSplit(ctx, buffered); err != nil {
			return err
		}
	}
	return nil
}

// recordFaults are the errors that no retry of the same record can mend.
var recordFaults = []*kerr.Error{kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord}

// produceOrSplit rejects the records that a broker refuses. It finds them by halving, since a broker refuses all of the
// record batch that they are in.
func (p producer) produceOrSplit(ctx context.Context, events []*sink.Event) error {
	err := p.produce(ctx, events)
	refusal, isRefusal := errors.AsType[*kerr.Error](err)
	if !isRefusal || !slices.Contains(recordFaults, refusal) {
		return err
	}
	if len(events) == 1 {
		events[0].Rejected = "Kafka answers " + refusal.Message
		return nil
	}

	pending := slices.DeleteFunc(slices.Clone(events), (*sink.Event).Done)
	half := len(pending) / 2
	if err := p.produceOrSplit(ctx, pending[:half]); err != nil {
		return err
	}
	return p.produceOrSplit(ctx, pending[half:])
}

var errUnanswered = errors.New("the brokers have not answered")

// produce sends events, waits for the brokers' answers, and marks the events.
func (p producer) produce(ctx context.Context, events []*sink.Event) error {
	// results needs a lock, since the client may still call back after Flush has timed out.
	var resultsLock sync.Mutex
	results := slices.Repeat([]error{errUnanswered}, len(events))
	records := make([]kgo.Record, len(events))
	for i, e := range events {
		if len(e.Topic) > maxTopicLength {
			e.Rejected = fmt.Sprintf("its topic's name is longer than %d characters", maxTopicLength)
			continue
		}
		records[i] = kgo.Record{Topic: e.Topic, Key: e.Key, Value: e.Value, Headers: headersOf(e)}
		p.Produce(context.WithoutCancel(ctx), &records[i], func(_ *kgo.Record, err error) {
			resultsLock.Lock()
			defer resultsLock.Unlock()
			results[i] = err
		})
	}

	flushErr := p.Flush(ctx)
	resultsLock.Lock()
	defer resultsLock.Unlock()
	return markResults(events, results, flushErr)
}

// markResults marks the events that have arrived, and returns the first failure. An event that has got past a failed
// one of its key stays unmarked, so that it follows the retry once more.
func markResults(events []*sink.Event, results []error, flushErr error) error {
	var failure error
	failedGroups := map[string]bool{}
	for i, e := range events {
		if e.Rejected == "" && results[i] != nil {
			failedGroups[e.Group()] = true
			cause := results[i]
			if flushErr != nil {
				cause = flushErr
			}
			if failure == nil {
				failure = fmt.Errorf("topic %s: %w", e.Topic, cause)
			}
		}
		// Group computes a hash, which the usual case does without.
		groupFailed := len(failedGroups) > 0 && failedGroups[e.Group()]
		e.Sent = e.Rejected == "" && !groupFailed
	}

	if failure == nil {
		return nil
	}
	const fix = "check that it exists or may be created, that this user may write to it, " +
		"and that enough replicas are in sync"
	return problem.Temporary(fix, failure)
}

func headersOf(e *sink.Event) []kgo.RecordHeader {
	// The step goes into the spare capacity after the seq, which saves an allocation.
	seq := strconv.AppendInt(make([]byte, 0, 24), e.Seq, 10)
	step := strconv.AppendInt(seq[len(seq):], e.Step, 10)
	headers := []kgo.RecordHeader{{Key: "seq", Value: seq}, {Key: "step", Value: step}}
	for _, header := range e.Headers {
		headers = append(headers, kgo.RecordHeader{Key: header.Key, Value: []byte(header.Value)})
	}
	return headers
}

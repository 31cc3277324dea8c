// Package amazon sends events to an SQS queue or an SNS topic, whose batch calls work alike.
package amazon

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

var (
	// Either can be set to take less than 1 MiB, and 256 KiB is usual. Calls of that size leave a larger message alone in its own.
	limits = sink.Limits{Count: 10, Bytes: 256 << 10}
	// contentFaults can only come from a message, since waltrail makes every other parameter.
	contentFaults = []string{
		"InvalidMessageContents",
		"InvalidParameterValue",
		"InvalidParameter",
		"ParameterValueInvalid",
	}
)

func target(
	at *serviceurl.Address,
	open func(context.Context, aws.Config, string) (sink.Sink, error),
) (sink.Target, error) {
	return sink.Target{
		Traits: sink.Traits{Headers: true, MaxSize: 1 << 20},
		Open: func(ctx context.Context) (sink.Sink, error) {
			config, err := awsconfig.LoadFor(ctx, at.Host)
			if err != nil {
				return nil, err
			}
			return open(ctx, config, at.Host)
		},
	}, at.Allow()
}

// toMap bridges the two SDK packages, whose types are alike and distinct.
func toMap[T, V any](items []T, split func(T) (string, V)) map[string]V {
	mapped := make(map[string]V, len(items))
	for _, item := range items {
		key, value := split(item)
		mapped[key] = value
	}
	return mapped
}

// entry is a message of a batch. Group and deduplication are nil unless the destination is FIFO.
type entry struct {
	id, body             string
	attributes           []change.Pair
	group, deduplication *string
}

// sender is a sink over a batch call, which returns the error codes of the entries that failed, by id.
type sender struct {
	call func(context.Context, []entry) (map[string]string, error)
	fifo bool
	fix  string
	// nonce keeps the service's deduplication from dropping what is sent again on purpose.
	nonce string
}

func newSender(name, permission string, call func(context.Context, []entry) (map[string]string, error)) sender {
	return sender{
		call,
		strings.HasSuffix(name, ".fifo"),
		"check that it exists, and that these credentials have " + permission + " on it and may use its KMS key",
		rand.Text(),
	}
}

func (s sender) Send(ctx context.Context, events []*sink.Event) error {
	for _, e := range events {
		e.Unordered = e.Unordered || !s.fifo
	}
	return sink.InWaves(events, limits, func(call []*sink.Event) error { return s.send(ctx, call) })
}

func (s sender) send(ctx context.Context, events []*sink.Event) (failure error) {
	entries := make([]entry, len(events))
	for i, e := range events {
		entries[i] = (entry{id: strconv.Itoa(i), body: cmp.Or(string(e.Value), "null"), attributes: e.Attributes()})
		if s.fifo {
			entries[i].group = new(e.Group())
			entries[i].deduplication = new(fmt.Sprintf("%s-%d-%d", s.nonce, e.Seq, e.Step))
		}
	}
	failed, err := s.call(ctx, entries)
	if code := awsconfig.ErrorCode(
		err,
	); strings.HasSuffix(code, "BatchRequestTooLong") || code == "InvalidMessageContents" ||
		events[0].Size() > limits.Bytes && slices.Contains(contentFaults, code) {
		return s.sendSingly(ctx, events, code)
	} else if err != nil {
		return problem.Temporary(s.fix, err)
	}
	for i, e := range events {
		switch code, found := failed[entries[i].id]; {
		case !found:
			e.Sent = true
		case slices.Contains(contentFaults, code):
			e.Rejected = "AWS answers " + code
		default:
			failure = problem.Temporary(s.fix, fmt.Errorf("AWS answers %s for a message", code))
		}
	}
	return failure
}

// sendSingly follows a refusal of a whole call.
func (s sender) sendSingly(ctx context.Context, events []*sink.Event, code string) (err error) {
	if len(events) == 1 {
		events[0].Rejected = fmt.Sprintf("AWS answers %s for its %d bytes", code, len(events[0].Value))
		return nil
	}
	for i := 0; err == nil && i < len(events); i++ {
		err = s.send(ctx, events[i:i+1])
	}
	return err
}

func (sender) Close() {}

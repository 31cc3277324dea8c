// Package amazon has the sinks for an SQS queue and an SNS topic. Their batch calls work alike, so one sender serves
// both. Package forwardcmd calls SQS and SNS.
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

// limits has the size that a queue or a topic is usually set to take, although it may take up to 1 MiB.
// A larger message thus goes in a call of its own, and a refusal of that call is its fault.
var limits = sink.Limits{Count: 10, Bytes: 256 << 10}

// contentFaults are the error codes that only a message can cause, since waltrail makes every other parameter.
var contentFaults = []string{
	"InvalidMessageContents",
	"InvalidParameterValue",
	"InvalidParameter",
	"ParameterValueInvalid",
}

// opener connects to the queue or topic with a name or an ARN.
type opener func(ctx context.Context, config aws.Config, name string) (sink.Sink, error)

func newTarget(address *serviceurl.Address, open opener) (sink.Target, error) {
	target := sink.Target{
		Traits: sink.Traits{Headers: true, MaxSize: 1 << 20},
		Open: func(ctx context.Context) (sink.Sink, error) {
			config, err := awsconfig.LoadFor(ctx, address.Host)
			if err != nil {
				return nil, err
			}
			return open(ctx, config, address.Host)
		},
	}
	return target, address.Allow()
}

// entry is one message of a batch call.
type entry struct {
	id         string
	body       string
	attributes []change.Pair
	// groupID and deduplicationID are nil unless the destination is FIFO.
	groupID         *string
	deduplicationID *string
}

// batchCall sends entries, and returns the error codes of those that failed, by their ids.
type batchCall func(context.Context, []entry) (failed map[string]string, err error)

// sender implements sink.Sink over a batch call.
type sender struct {
	call batchCall
	fifo bool
	// fix is the next step that an error names.
	fix string
	// nonce is new for each connection, so that deduplication does not drop what is sent again on purpose.
	nonce string
}

func newSender(name, permission string, call batchCall) sender {
	return sender{
		call:  call,
		fifo:  strings.HasSuffix(name, ".fifo"),
		fix:   "check that it exists, and that these credentials have " + permission + " on it and may use its KMS key",
		nonce: rand.Text(),
	}
}

// Send implements sink.Sink. Only a FIFO destination keeps an order, so for any other one wave is enough.
func (s sender) Send(ctx context.Context, events []*sink.Event) error {
	for _, e := range events {
		e.Unordered = e.Unordered || !s.fifo
	}
	return sink.InWaves(events, limits, func(call []*sink.Event) error { return s.send(ctx, call) })
}

// send makes one batch call, and marks its events.
func (s sender) send(ctx context.Context, events []*sink.Event) error {
	entries := make([]entry, len(events))
	for i, e := range events {
		entries[i] = entry{id: strconv.Itoa(i), body: cmp.Or(string(e.Value), "null"), attributes: e.Attributes()}
		if s.fifo {
			entries[i].groupID = new(e.Group())
			entries[i].deduplicationID = new(fmt.Sprintf("%s-%d-%d", s.nonce, e.Seq, e.Step))
		}
	}

	failed, err := s.call(ctx, entries)
	if code := awsconfig.ErrorCode(err); blamesMessage(code, events) {
		return s.sendSingly(ctx, events, code)
	}
	if err != nil {
		return problem.Temporary(s.fix, err)
	}

	var failure error
	for i, e := range events {
		code, hasFailed := failed[entries[i].id]
		switch {
		case !hasFailed:
			e.Sent = true
		case slices.Contains(contentFaults, code):
			e.Rejected = "AWS answers " + code
		default:
			failure = problem.Temporary(s.fix, fmt.Errorf("AWS answers %s for a message", code))
		}
	}
	return failure
}

// blamesMessage reports whether the error code of a whole call is the fault of one of its messages.
func blamesMessage(code string, events []*sink.Event) bool {
	if strings.HasSuffix(code, "BatchRequestTooLong") || code == "InvalidMessageContents" {
		return true
	}
	oversized := events[0].Size() > limits.Bytes
	return oversized && slices.Contains(contentFaults, code)
}

// sendSingly finds and rejects the messages for which a whole call was refused.
func (s sender) sendSingly(ctx context.Context, events []*sink.Event, code string) error {
	if len(events) == 1 {
		events[0].Rejected = fmt.Sprintf("AWS answers %s for its %d bytes", code, len(events[0].Value))
		return nil
	}
	for single := range slices.Chunk(events, 1) {
		if err := s.send(ctx, single); err != nil {
			return err
		}
	}
	return nil
}

// Close implements sink.Sink.
func (sender) Close() {}

// Package kinesis is the sink that puts all events into one Kinesis data stream. Package forwardcmd calls New.
package kinesis

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

// limits has the size of record that a stream takes by default, although it can be set to take up to 10 MiB.
// A larger record thus goes in a call of its own, and a refusal of that call is its fault.
var limits = sink.Limits{Count: 500, Bytes: 1 << 20}

// New returns the target at kinesis://NAME, or at a stream's ARN.
func New(address *serviceurl.Address) (sink.Target, error) {
	target := sink.Target{
		Traits: sink.Traits{Binary: true, MaxSize: 10 << 20},
		Open: func(ctx context.Context) (sink.Sink, error) {
			config, err := awsconfig.LoadFor(ctx, address.Host)
			if err != nil {
				return nil, err
			}
			return stream{client: kinesis.NewFromConfig(config), name: address.Host}, nil
		},
	}
	return target, address.Allow()
}

type stream struct {
	client *kinesis.Client
	// name may be an ARN.
	name string
}

// Send implements sink.Sink.
func (s stream) Send(ctx context.Context, events []*sink.Event) error {
	return sink.InWaves(events, limits, func(call []*sink.Event) error { return s.put(ctx, call) })
}

// put makes one call, and marks its events.
func (s stream) put(ctx context.Context, events []*sink.Event) error {
	input := &kinesis.PutRecordsInput{StreamName: &s.name}
	if arn.IsARN(s.name) {
		input = &kinesis.PutRecordsInput{StreamARN: &s.name}
	}
	for _, e := range events {
		input.Records = append(input.Records, types.PutRecordsRequestEntry{Data: e.Value, PartitionKey: new(e.Group())})
	}

	output, err := s.client.PutRecords(ctx, input)
	code := awsconfig.ErrorCode(err)
	invalid := code == "ValidationException" || code == "InvalidArgumentException"
	if invalid && events[0].Size() > limits.Bytes {
		events[0].Rejected = fmt.Sprintf("its %d bytes are more than the stream takes", len(events[0].Value))
		return nil
	}
	if err != nil {
		const fix = "check that the stream exists, " +
			"and that these credentials have kinesis:PutRecords on it and may use its KMS key"
		return problem.Temporary(fix, err)
	}

	var failure error
	for i, result := range output.Records {
		events[i].Sent = result.ErrorCode == nil
		if result.ErrorCode != nil {
			failure = problem.Temporary("if this lasts, give the stream more shards",
				fmt.Errorf("a shard answers %s", aws.ToString(result.ErrorCode)))
		}
	}
	return failure
}

// Close implements sink.Sink.
func (stream) Close() {}

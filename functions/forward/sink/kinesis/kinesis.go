// Package kinesis puts events into one Kinesis data stream.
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

// A stream takes records of 1 MiB, unless it is set to take up to 10. Calls of that size leave a larger record alone in its own.
var limits = sink.Limits{Count: 500, Bytes: 1 << 20}

// New takes kinesis://NAME or a stream's ARN.
func New(at *serviceurl.Address) (sink.Target, error) {
	return sink.Target{
		Traits: sink.Traits{Binary: true, MaxSize: 10 << 20},
		Open: func(ctx context.Context) (sink.Sink, error) {
			config, err := awsconfig.LoadFor(ctx, at.Host)
			return stream{kinesis.NewFromConfig(config), at.Host}, err
		},
	}, at.Allow()
}

type stream struct {
	client *kinesis.Client
	name   string
}

func (s stream) Send(ctx context.Context, events []*sink.Event) error {
	return sink.InWaves(events, limits, func(call []*sink.Event) error { return s.put(ctx, call) })
}

func (s stream) put(ctx context.Context, events []*sink.Event) (failure error) {
	input := &kinesis.PutRecordsInput{StreamName: &s.name}
	if arn.IsARN(s.name) {
		input = &kinesis.PutRecordsInput{StreamARN: &s.name}
	}
	for _, e := range events {
		input.Records = append(input.Records, types.PutRecordsRequestEntry{Data: e.Value, PartitionKey: new(e.Group())})
	}
	output, err := s.client.PutRecords(ctx, input)
	if code := awsconfig.ErrorCode(
		err,
	); events[0].Size() > limits.Bytes &&
		(code == "ValidationException" || code == "InvalidArgumentException") {
		events[0].Rejected = fmt.Sprintf("its %d bytes are more than the stream takes", len(events[0].Value))
		return nil
	} else if err != nil {
		return problem.Temporary(
			"check that the stream exists, and that these credentials have kinesis:PutRecords on it and may use its KMS key",
			err,
		)
	}
	for i, result := range output.Records {
		events[i].Sent = result.ErrorCode == nil
		if result.ErrorCode != nil {
			failure = problem.Temporary(
				"if this lasts, give the stream more shards",
				fmt.Errorf("a shard answers %s", aws.ToString(result.ErrorCode)),
			)
		}
	}
	return failure
}

func (stream) Close() {}

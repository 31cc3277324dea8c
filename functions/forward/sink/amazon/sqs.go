package amazon

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

// SQS takes sqs://NAME or a queue's ARN.
func SQS(at *serviceurl.Address) (sink.Target, error) { return target(at, openQueue) }

func openQueue(ctx context.Context, config aws.Config, name string) (sink.Sink, error) {
	client := sqs.NewFromConfig(config)
	query := &sqs.GetQueueUrlInput{QueueName: &name}
	if parts, err := arn.Parse(name); err == nil {
		query = &sqs.GetQueueUrlInput{QueueName: &parts.Resource, QueueOwnerAWSAccountId: &parts.AccountID}
	}
	queue, err := client.GetQueueUrl(ctx, query)
	if err != nil {
		return nil, problem.Temporary(
			"check that the queue exists, and that these credentials have sqs:GetQueueUrl on it",
			err,
		)
	}
	return newSender(name, "sqs:SendMessage", func(ctx context.Context, entries []entry) (map[string]string, error) {
		input := &sqs.SendMessageBatchInput{QueueUrl: queue.QueueUrl}
		for _, e := range entries {
			input.Entries = append(input.Entries, types.SendMessageBatchRequestEntry{
				Id:                     &e.id,
				MessageBody:            &e.body,
				MessageAttributes:      toMap(e.attributes, sqsAttribute),
				MessageGroupId:         e.group,
				MessageDeduplicationId: e.deduplication,
			})
		}
		output, err := client.SendMessageBatch(ctx, input)
		if err != nil {
			return nil, err
		}
		return toMap(
			output.Failed,
			func(f types.BatchResultErrorEntry) (string, string) { return aws.ToString(f.Id), aws.ToString(f.Code) },
		), nil
	}), nil
}

func sqsAttribute(pair change.Pair) (string, types.MessageAttributeValue) {
	return pair.Key, types.MessageAttributeValue{DataType: new("String"), StringValue: &pair.Value}
}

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

// SQS returns the target at sqs://NAME, or at a queue's ARN.
func SQS(address *serviceurl.Address) (sink.Target, error) { return newTarget(address, openQueue) }

func openQueue(ctx context.Context, config aws.Config, name string) (sink.Sink, error) {
	client := sqs.NewFromConfig(config)
	query := &sqs.GetQueueUrlInput{QueueName: &name}
	if queueARN, err := arn.Parse(name); err == nil {
		query = &sqs.GetQueueUrlInput{QueueName: &queueARN.Resource, QueueOwnerAWSAccountId: &queueARN.AccountID}
	}
	queue, err := client.GetQueueUrl(ctx, query)
	if err != nil {
		const fix = "check that the queue exists, and that these credentials have sqs:GetQueueUrl on it"
		return nil, problem.Temporary(fix, err)
	}

	send := func(ctx context.Context, entries []entry) (map[string]string, error) {
		input := &sqs.SendMessageBatchInput{QueueUrl: queue.QueueUrl}
		for _, e := range entries {
			input.Entries = append(input.Entries, types.SendMessageBatchRequestEntry{
				Id:                     &e.id,
				MessageBody:            &e.body,
				MessageAttributes:      sqsAttributes(e.attributes),
				MessageGroupId:         e.groupID,
				MessageDeduplicationId: e.deduplicationID,
			})
		}
		output, err := client.SendMessageBatch(ctx, input)
		if err != nil {
			return nil, err
		}

		failed := map[string]string{}
		for _, failure := range output.Failed {
			failed[aws.ToString(failure.Id)] = aws.ToString(failure.Code)
		}
		return failed, nil
	}
	return newSender(name, "sqs:SendMessage", send), nil
}

func sqsAttributes(pairs []change.Pair) map[string]types.MessageAttributeValue {
	attributes := make(map[string]types.MessageAttributeValue, len(pairs))
	for _, pair := range pairs {
		attributes[pair.Key] = types.MessageAttributeValue{DataType: new("String"), StringValue: &pair.Value}
	}
	return attributes
}

package amazon

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sns/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

// SNS returns the target at sns://NAME, or at a topic's ARN.
func SNS(address *serviceurl.Address) (sink.Target, error) { return newTarget(address, openTopic) }

func openTopic(ctx context.Context, config aws.Config, name string) (sink.Sink, error) {
	topic, err := topicARN(ctx, config, name)
	if err != nil {
		return nil, problem.Temporary("check the AWS credentials, or give the topic's ARN", err)
	}

	client := sns.NewFromConfig(config)
	publish := func(ctx context.Context, entries []entry) (map[string]string, error) {
		input := &sns.PublishBatchInput{TopicArn: &topic}
		for _, e := range entries {
			input.PublishBatchRequestEntries = append(input.PublishBatchRequestEntries, types.PublishBatchRequestEntry{
				Id:                     &e.id,
				Message:                &e.body,
				MessageAttributes:      snsAttributes(e.attributes),
				MessageGroupId:         e.groupID,
				MessageDeduplicationId: e.deduplicationID,
			})
		}
		output, err := client.PublishBatch(ctx, input)
		if err != nil {
			return nil, err
		}

		failed := map[string]string{}
		for _, failure := range output.Failed {
			failed[aws.ToString(failure.Id)] = aws.ToString(failure.Code)
		}
		return failed, nil
	}
	return newSender(topic, "sns:Publish", publish), nil
}

// topicARN returns an ARN as it is, and takes any other name for a topic in the caller's own account and region.
func topicARN(ctx context.Context, config aws.Config, name string) (string, error) {
	if arn.IsARN(name) {
		return name, nil
	}
	identity, err := sts.NewFromConfig(config).GetCallerIdentity(ctx, nil)
	if err != nil {
		return "", err
	}
	caller, err := arn.Parse(aws.ToString(identity.Arn))
	if err != nil {
		return "", err
	}

	topic := arn.ARN{
		Partition: caller.Partition,
		Service:   "sns",
		Region:    config.Region,
		AccountID: caller.AccountID,
		Resource:  name,
	}
	return topic.String(), nil
}

// snsAttributes makes an attribute binary if it needs escaping in JSON. As a string, it would make a subscription with
// a filter policy drop the message.
func snsAttributes(pairs []change.Pair) map[string]types.MessageAttributeValue {
	needsEscape := func(r rune) bool { return r < ' ' || r == '"' || r == '\\' }
	attributes := make(map[string]types.MessageAttributeValue, len(pairs))
	for _, pair := range pairs {
		if strings.ContainsFunc(pair.Value, needsEscape) {
			attributes[pair.Key] = types.MessageAttributeValue{DataType: new("Binary"), BinaryValue: []byte(pair.Value)}
		} else {
			attributes[pair.Key] = types.MessageAttributeValue{DataType: new("String"), StringValue: &pair.Value}
		}
	}
	return attributes
}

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

// SNS takes sns://NAME or a topic's ARN.
func SNS(at *serviceurl.Address) (sink.Target, error) { return target(at, openTopic) }

func openTopic(ctx context.Context, config aws.Config, name string) (sink.Sink, error) {
	if !arn.IsARN(name) {
		caller, err := sts.NewFromConfig(config).GetCallerIdentity(ctx, nil)
		var own arn.ARN
		if err == nil {
			own, err = arn.Parse(aws.ToString(caller.Arn))
		}
		if err != nil {
			return nil, problem.Temporary("check the AWS credentials, or give the topic's ARN", err)
		}
		name = arn.ARN{
			Partition: own.Partition,
			Service:   "sns",
			Region:    config.Region,
			AccountID: own.AccountID,
			Resource:  name,
		}.String()
	}
	client := sns.NewFromConfig(config)
	return newSender(name, "sns:Publish", func(ctx context.Context, entries []entry) (map[string]string, error) {
		input := &sns.PublishBatchInput{TopicArn: &name}
		for _, e := range entries {
			input.PublishBatchRequestEntries = append(input.PublishBatchRequestEntries, types.PublishBatchRequestEntry{
				Id:                     &e.id,
				Message:                &e.body,
				MessageAttributes:      toMap(e.attributes, snsAttribute),
				MessageGroupId:         e.group,
				MessageDeduplicationId: e.deduplication,
			})
		}
		output, err := client.PublishBatch(ctx, input)
		if err != nil {
			return nil, err
		}
		return toMap(
			output.Failed,
			func(f types.BatchResultErrorEntry) (string, string) { return aws.ToString(f.Id), aws.ToString(f.Code) },
		), nil
	}), nil
}

func snsAttribute(pair change.Pair) (string, types.MessageAttributeValue) {
	// A subscription with a filter policy drops a message whose string needs escaping in JSON.
	if strings.ContainsFunc(pair.Value, func(r rune) bool { return r < ' ' || r == '"' || r == '\\' }) {
		return pair.Key, types.MessageAttributeValue{DataType: new("Binary"), BinaryValue: []byte(pair.Value)}
	}
	return pair.Key, types.MessageAttributeValue{DataType: new("String"), StringValue: &pair.Value}
}

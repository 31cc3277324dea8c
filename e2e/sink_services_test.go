//go:build services

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"cloud.google.com/go/pubsub/v2/pstest"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	kinesistypes "github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waltrail/waltrail/internal/testenv"
)

func kafkaService(t *testing.T) service {
	cluster, proxy := testenv.StartKafka(t, nil)
	requests := 0
	cluster.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		requests++
		if requests%5 != 0 {
			return nil, nil, false
		}
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		for _, topic := range request.(*kmsg.ProduceRequest).Topics {
			answer := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
			for _, partition := range topic.Partitions {
				answer.Partitions = append(answer.Partitions, kmsg.ProduceResponseTopicPartition{
					Partition: partition.Partition,
					ErrorCode: kerr.TopicAuthorizationFailed.Code,
				})
			}
			response.Topics = append(response.Topics, answer)
		}
		return response, nil, true
	})
	return service{flags: args("--to", "kafka://"+proxy.URL), proxy: proxy, received: func() (events []envelope) {
		for _, record := range records(t, proxy.URL, "^cdc") {
			if record.Value != nil {
				events = append(events, decode[envelope](t, record.Value))
			}
		}
		return events
	}}
}

func redisClient(t *testing.T, address, password string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: address, Password: password})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func redisService(t *testing.T) service {
	address := testenv.StartValkey(t)
	client := redisClient(t, address, "")
	proxy := testenv.StartProxy(t, "redis://"+address)
	return service{flags: args("--to", proxy.URL), proxy: proxy, received: func() (events []envelope) {
		for _, stream := range client.Keys(t.Context(), "cdc*").Val() {
			for _, entry := range client.XRange(t.Context(), stream, "-", "+").Val() {
				events = append(events, decode[envelope](t, []byte(entry.Values["value"].(string))))
			}
		}
		return events
	}}
}

func pubsubService(t *testing.T) service {
	server := pstest.NewServerWithAddress("127.0.0.1:0")
	t.Cleanup(func() { _ = server.Close() })
	_, err := server.GServer.CreateTopic(t.Context(), &pubsubpb.Topic{Name: "projects/shop/topics/changes"})
	require.NoError(t, err)
	proxy := testenv.StartProxy(t, server.Addr)
	return service{
		flags: args("--to", "pubsub://shop/changes"),
		env:   args("PUBSUB_EMULATOR_HOST=" + proxy.URL),
		proxy: proxy,
		received: func() (events []envelope) {
			for _, message := range server.Messages() {
				events = append(events, decode[envelope](t, message.Data))
				equal(t, "it has an ordering key, and its seq",
					message.OrderingKey != "" && message.Attributes["seq"] == fmt.Sprint(events[len(events)-1].Seq),
					true)
			}
			return events
		},
	}
}

func awsOn(endpoint string) aws.Config {
	return aws.Config{
		Region:       "us-east-1",
		BaseEndpoint: &endpoint,
		Credentials:  credentials.NewStaticCredentialsProvider("test", "test", ""),
	}
}

// failingSome keeps some entries of each batch call from a server, and has fail put them into its answer. It also holds the call to a service's limits.
func failingSome(
	t *testing.T,
	server, target, list string,
	maxCount int,
	fail func(answer map[string]any, place int, entry map[string]any),
) *testenv.Proxy {
	var lock sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	return testenv.StartProxy(
		t,
		testenv.Intercept(t, server, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			// moto's batch calls are not atomic.
			lock.Lock()
			defer lock.Unlock()
			var request, answer map[string]any
			if !strings.HasSuffix(r.Header.Get("X-Amz-Target"), target) {
				server.ServeHTTP(w, r)
				return
			} else if json.NewDecoder(r.Body).Decode(&request) != nil {
				return
			}
			entries := request[list].([]any)
			kept := []any{}
			failed := []int{}
			if len(entries) > maxCount {
				t.Errorf("a call has %d entries", len(entries))
			}
			for i, entry := range entries {
				if i+1 < len(entries) && random.IntN(6) == 0 {
					failed = append(failed, i)
				} else {
					kept = append(kept, entry)
				}
			}
			request[list] = kept
			body, _ := json.Marshal(request)
			r.Body = io.NopCloser(bytes.NewReader(body))
			r.ContentLength = int64(len(body))
			r.Header.Del("Accept-Encoding")
			recorded := httptest.NewRecorder()
			server.ServeHTTP(recorded, r)
			if json.Unmarshal(recorded.Body.Bytes(), &answer) == nil && recorded.Code == http.StatusOK {
				for _, i := range failed {
					fail(answer, i, entries[i].(map[string]any))
				}
			}
			w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
			w.WriteHeader(recorded.Code)
			_ = json.NewEncoder(w).Encode(answer)
		}),
	)
}

func kinesisService(t *testing.T, moto string) service {
	client := kinesis.NewFromConfig(awsOn(moto))
	name := new("changes")
	_, err := client.CreateStream(t.Context(), &kinesis.CreateStreamInput{StreamName: name, ShardCount: new(int32(2))})
	require.NoError(t, err)
	proxy := failingSome(t, moto, "PutRecords", "Records", 500,
		func(answer map[string]any, place int, _ map[string]any) {
			answer["Records"] = slices.Insert(answer["Records"].([]any), place,
				any(map[string]any{"ErrorCode": "ProvisionedThroughputExceededException"}))
		})
	return service{
		flags: args("--to", "kinesis://changes"),
		env:   args("AWS_ENDPOINT_URL=" + proxy.URL),
		proxy: proxy,
		received: func() (events []envelope) {
			shards, err := client.ListShards(t.Context(), &kinesis.ListShardsInput{StreamName: name})
			require.NoError(t, err)
			for _, shard := range shards.Shards {
				start, err := client.GetShardIterator(t.Context(), &kinesis.GetShardIteratorInput{
					StreamName:        name,
					ShardId:           shard.ShardId,
					ShardIteratorType: kinesistypes.ShardIteratorTypeTrimHorizon,
				})
				require.NoError(t, err)
				page, err := client.GetRecords(t.Context(),
					&kinesis.GetRecordsInput{ShardIterator: start.ShardIterator, Limit: new(int32(10000))})
				require.NoError(t, err)
				for _, record := range page.Records {
					events = append(events, decode[envelope](t, record.Data))
				}
			}
			return events
		},
	}
}

// drainQueue takes every message out of a queue.
func drainQueue(t *testing.T, client *sqs.Client, queue *string) (bodies []string) {
	for {
		received, err := client.ReceiveMessage(t.Context(),
			&sqs.ReceiveMessageInput{QueueUrl: queue, MaxNumberOfMessages: 10})
		require.NoError(t, err)
		if len(received.Messages) == 0 {
			return bodies
		}
		done := &sqs.DeleteMessageBatchInput{QueueUrl: queue}
		for _, message := range received.Messages {
			bodies = append(bodies, *message.Body)
			done.Entries = append(done.Entries,
				sqstypes.DeleteMessageBatchRequestEntry{Id: message.MessageId, ReceiptHandle: message.ReceiptHandle})
		}
		_, err = client.DeleteMessageBatch(t.Context(), done)
		require.NoError(t, err)
	}
}

// queueService is a FIFO queue, or a FIFO topic that feeds one.
func queueService(t *testing.T, moto string, viaTopic bool) service {
	client := sqs.NewFromConfig(awsOn(moto))
	name := fmt.Sprintf("changes-%t.fifo", viaTopic)
	queue, err := client.CreateQueue(t.Context(),
		&sqs.CreateQueueInput{QueueName: &name, Attributes: map[string]string{"FifoQueue": "true"}})
	require.NoError(t, err)
	address := "arn:aws:sqs:us-east-1:123456789012:" + name
	if viaTopic {
		topics := sns.NewFromConfig(awsOn(moto))
		topic, err := topics.CreateTopic(t.Context(),
			&sns.CreateTopicInput{Name: &name, Attributes: map[string]string{"FifoTopic": "true"}})
		require.NoError(t, err)
		_, err = topics.Subscribe(t.Context(), &sns.SubscribeInput{
			TopicArn:   topic.TopicArn,
			Protocol:   new("sqs"),
			Endpoint:   &address,
			Attributes: map[string]string{"RawMessageDelivery": "true"},
		})
		require.NoError(t, err)
		address = "sns://" + name
	}
	proxy := failingSome(t, moto, "SendMessageBatch", "Entries", 10,
		func(answer map[string]any, _ int, entry map[string]any) {
			failed, _ := answer["Failed"].([]any)
			answer["Failed"] = append(failed,
				map[string]any{"Id": entry["Id"], "Code": "InternalError", "SenderFault": false})
		})
	return service{
		flags: args("--to", address),
		env:   args("AWS_ENDPOINT_URL=" + proxy.URL),
		proxy: proxy,
		received: func() []envelope {
			return envelopes(t, lines(drainQueue(t, client, queue.QueueUrl)...))
		},
	}
}

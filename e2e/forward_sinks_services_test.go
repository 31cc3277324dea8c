//go:build services

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestForwardInRunFeedsAnOutboxAndACache(t *testing.T) {
	s := newSite(t)
	_, kafka := testenv.StartKafka(t, nil)
	address := testenv.StartValkey(t, "--requirepass", "word")
	cache := redisClient(t, address, "word")
	s.sql(`CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, type text, payload jsonb);
		CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'ann'), (2, 'bob'), (3, 'cy')`)
	s.configure(fmt.Sprintf(`sinks:
	Events: {to: "kafka://%s", outbox: outbox, outbox_prefix: outbox}
	down: redis://127.0.0.1:1
	cache:
		to: redis://:word@%s/0
		invalidate: ["users=user:{{{key}}}", "email:{Email}"]`, kafka.URL, address))
	cache.Set(t.Context(), "user:{3}", "", 0)
	running := s.startStreaming("run", "--flush-interval", "50ms", "--lease", "1s")
	cached := func() string { return fmt.Sprint(sorted(cache.Keys(t.Context(), "*").Val())) }
	testenv.Eventually(t, "the copy has been sent", func() bool { return cached() == "[]" })
	for _, key := range args("user:{1}", "user:{2}", "email:ann", "email:anne", "email:bob", "email:cy") {
		cache.Set(t.Context(), key, "", 0)
	}
	s.sql(`BEGIN; INSERT INTO outbox VALUES (1, 'Order', '7', 'Placed', '{"n": 1}'); DELETE FROM outbox; COMMIT;
		SELECT pg_logical_emit_message(true, 'outbox', '{"id": 2, "aggregateType": "Order", "aggregateId": 7, "type": "Paid", "payload": {"n": 2}}'), pg_logical_emit_message(true, 'outbox', 'oops');
		UPDATE users SET email = 'anne' WHERE id = 1; DELETE FROM users WHERE id = 3`)
	testenv.Eventually(t, "the keys are gone", func() bool { return cached() == "[email:bob user:{2}]" })
	s.awaitLog(running, "no outbox event")
	s.awaitLog(running, "the sink takes nothing")
	s.stop(running)
	var seen []string
	for _, r := range records(t, kafka.URL, ".") {
		seen = append(seen, fmt.Sprintf("%s %s %s %s", r.Topic, r.Key, r.Value, r.Headers[2:]))
	}
	equal(t, "outbox events", lines(seen...), lines(`outbox.event.Order 7 {"n": 1} [{id 1} {type Placed}]`,
		`outbox.event.Order 7 {"n": 2} [{id 2} {type Paid}]`))
	contains(t, s.run("replay", "--to", "-", "--outbox", "outbox").stdout,
		`{"id":"1","aggregatetype":"Order","aggregateid":"7","type":"Placed","payload":{"n":1},"seq":`)
}

func TestRejectedEventsAreListedSentAgainAndErased(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE doc (id int PRIMARY KEY, n int, body text); ALTER TABLE doc ALTER body SET STORAGE EXTERNAL")
	s.run("run", "--once")
	s.sql(`CREATE FUNCTION noise(n int) RETURNS text RETURN (SELECT string_agg(md5(g::text), '') FROM generate_series(1, n / 32) g);
		INSERT INTO doc VALUES (1, 0, 'KEPT-canary'), (2, 0, noise(400000)), (3, 0, 'GONE-canary' || noise(1200000)), (4, 0, ''); UPDATE doc SET n = 1 WHERE id < 3`)
	s.run("run", "--once")
	_, kafka := testenv.StartKafka(t, nil, kfake.DefaultNumPartitions(1),
		kfake.BrokerConfigs(map[string]string{"message.max.bytes": "100000"}))
	sink := args("--sink", "k", "--to", "kafka://"+kafka.URL, "--table", "doc")
	logs := s.expect(1, append(args("forward"), sink...), "rejected 2 events", "dead-letters").stderr
	logs += s.expect(0, args("dead-letters"), "Kafka answers MESSAGE_TOO_LARGE", "the sink takes 1000000").stdout
	s.expect(0, args("status"), "WARN  rejected events", "2 dead letters")
	resend := append(args("dead-letters", "--resend"), sink...)
	s.expect(1, resend, "rejected 2 events")

	// The other services have limits of their own.
	moto := testenv.StartMoto(t)
	s.env = append(s.env, "AWS_ENDPOINT_URL="+moto)
	_, queueErr := sqs.NewFromConfig(awsOn(moto)).
		CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: new("q"), Attributes: map[string]string{"MaximumMessageSize": "262144"}})
	_, topicErr := sns.NewFromConfig(awsOn(moto)).CreateTopic(t.Context(), &sns.CreateTopicInput{Name: new("t")})
	_, streamErr := kinesis.NewFromConfig(awsOn(moto)).
		CreateStream(t.Context(), &kinesis.CreateStreamInput{StreamName: new("s"), ShardCount: new(int32(1))})
	require.NoError(t, errors.Join(queueErr, topicErr, streamErr))
	for address, outcome := range map[string]string{"sqs://q": "rejected 2", "sns://t": "rejected 2", "kinesis://s": "rejected 1"} {
		logs += s.expect(1, args("replay", "--to", address), outcome).stderr
	}

	s.run("erase", "--table", "doc", "--where", "id=3")
	checkCanaries(t, s.archive, logs)
	s.run(append(resend, "--exclude-column", "body")...)
	s.expect(0, args("dead-letters", "--sink", "k"), "there are no dead letters")
	var seen []string
	for _, record := range records(t, kafka.URL, "doc$") {
		e := decode[envelope](t, record.Value)
		seen = append(seen, e.Op+string(e.After["id"]))
	}
	equal(t, "each is followed by its key's later events", strings.Join(seen, " "), "c1 c4 u1 u2 u2 c2 u2")
}

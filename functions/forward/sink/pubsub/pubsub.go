// Package pubsub is the sink that publishes to Google Cloud Pub/Sub, with ordering keys. Package forwardcmd calls New.
package pubsub

import (
	"cmp"
	"context"
	"fmt"

	"cloud.google.com/go/pubsub/v2"
	admin "cloud.google.com/go/pubsub/v2/apiv1"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/option"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/secrets"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

// maxAttributeSize is the longest value that an attribute may have.
const maxAttributeSize = 1024

// noRetries leaves retrying to the forwarder. The client's own retries go on after Close, for a minute for each key.
var noRetries = []gax.CallOption{gax.WithRetry(func() gax.Retryer { return gax.OnCodes(nil, gax.Backoff{}) })}

// New returns the target at pubsub://PROJECT/TOPIC, or at pubsub://PROJECT for each event's own topic.
func New(address *serviceurl.Address) (sink.Target, error) {
	target := sink.Target{
		Traits: sink.Traits{Headers: true, Binary: true, MaxSize: pubsub.MaxPublishRequestBytes - 1000},
		Open:   func(ctx context.Context) (sink.Sink, error) { return open(ctx, address) },
	}
	return target, address.Allow("/")
}

func open(ctx context.Context, address *serviceurl.Address) (sink.Sink, error) {
	options := []option.ClientOption{option.WithTelemetryDisabled()}
	if address.Secret != "" {
		key, err := secrets.Read(ctx, address.Secret, "the sink's secret")
		if err != nil {
			return nil, err
		}
		options = append(options, option.WithAuthCredentialsJSON(option.ServiceAccount, []byte(key)))
	}

	config := &pubsub.ClientConfig{TopicAdminCallOptions: &admin.TopicAdminCallOptions{Publish: noRetries}}
	// The client keeps its context for renewing its token, so that must outlive this call.
	client, err := pubsub.NewClientWithConfig(context.WithoutCancel(ctx), address.Host, config, options...)
	if err != nil {
		const fix = "set GOOGLE_APPLICATION_CREDENTIALS, or give the sink a secret with a service account's key"
		return nil, problem.Temporary(fix, err)
	}
	return &project{client: client, topic: address.Path, publishers: map[string]*pubsub.Publisher{}}, nil
}

type project struct {
	client *pubsub.Client
	// topic, if set, gets all events.
	topic      string
	publishers map[string]*pubsub.Publisher
}

// Send implements sink.Sink. The client keeps the order: it refuses a key's further messages once one has failed.
func (p *project) Send(ctx context.Context, events []*sink.Event) error {
	results := make([]*pubsub.PublishResult, len(events))
	for i, e := range events {
		results[i] = p.publisher(p.topicOf(e)).Publish(ctx, messageOf(e))
	}

	var failure error
	for i, e := range events {
		_, err := results[i].Get(ctx)
		e.Sent = err == nil
		if err != nil && failure == nil {
			failure = problem.Temporary("check that it exists, and that this account may publish to it",
				fmt.Errorf("topic %s: %w", p.topicOf(e), err))
		}
	}
	return failure
}

// messageOf leaves out an attribute that is too long. That is usually the key, whose columns the value has too.
func messageOf(e *sink.Event) *pubsub.Message {
	message := &pubsub.Message{Data: e.Value, OrderingKey: e.Group(), Attributes: map[string]string{}}
	for _, pair := range e.Attributes() {
		if text := change.Escape([]byte(pair.Value)); len(text) <= maxAttributeSize {
			message.Attributes[pair.Key] = string(text)
		}
	}
	return message
}

func (p *project) topicOf(e *sink.Event) string { return cmp.Or(p.topic, e.Topic) }

func (p *project) publisher(topic string) *pubsub.Publisher {
	publisher := p.publishers[topic]
	if publisher == nil {
		publisher = p.client.Publisher(topic)
		publisher.EnableMessageOrdering = true
		p.publishers[topic] = publisher
	}
	return publisher
}

// Close implements sink.Sink. It drops the connection first, so that what is still queued fails and cannot arrive late.
func (p *project) Close() {
	_ = p.client.Close()
	for _, publisher := range p.publishers {
		publisher.Stop()
	}
}

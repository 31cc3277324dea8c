// Package pubsub publishes to Google Cloud Pub/Sub, with ordering keys.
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

// maxAttribute is the longest value that an attribute may have.
const maxAttribute = 1024

// once leaves retries to the forwarder. The client's own go on after Close, for a minute for each key.
var once = []gax.CallOption{gax.WithRetry(func() gax.Retryer { return gax.OnCodes(nil, gax.Backoff{}) })}

// New takes pubsub://PROJECT/TOPIC, or pubsub://PROJECT for each event's own topic.
func New(at *serviceurl.Address) (sink.Target, error) {
	return sink.Target{
			Traits: sink.Traits{Headers: true, Binary: true, MaxSize: pubsub.MaxPublishRequestBytes - 1000},
			Open: func(ctx context.Context) (sink.Sink, error) {
				options := []option.ClientOption{option.WithTelemetryDisabled()}
				if at.Secret != "" {
					key, err := secrets.Read(ctx, at.Secret, "the sink's secret")
					if err != nil {
						return nil, err
					}
					options = append(options, option.WithAuthCredentialsJSON(option.ServiceAccount, []byte(key)))
				}
				// The client keeps this context for renewing its token.
				client, err := pubsub.NewClientWithConfig(
					context.WithoutCancel(ctx),
					at.Host,
					&pubsub.ClientConfig{TopicAdminCallOptions: &admin.TopicAdminCallOptions{Publish: once}},
					options...)
				if err != nil {
					return nil, problem.Temporary(
						"set GOOGLE_APPLICATION_CREDENTIALS, or give the sink a secret with a service account's key",
						err,
					)
				}
				return &project{client, at.Path, map[string]*pubsub.Publisher{}}, nil
			},
		}, at.Allow(
			"/",
		)
}

type project struct {
	client     *pubsub.Client
	topic      string
	publishers map[string]*pubsub.Publisher
}

// Send relies on the client, which refuses a key's further messages once one has failed.
func (p *project) Send(ctx context.Context, events []*sink.Event) (failure error) {
	results := make([]*pubsub.PublishResult, len(events))
	for i, e := range events {
		message := &pubsub.Message{Data: e.Value, OrderingKey: e.Group(), Attributes: map[string]string{}}
		for _, pair := range e.Attributes() {
			// The value has the key too.
			if text := change.Escape([]byte(pair.Value)); len(text) <= maxAttribute {
				message.Attributes[pair.Key] = string(text)
			}
		}
		results[i] = p.publisher(cmp.Or(p.topic, e.Topic)).Publish(ctx, message)
	}
	for i, e := range events {
		_, err := results[i].Get(ctx)
		e.Sent = err == nil
		if err != nil && failure == nil {
			failure = problem.Temporary(
				"check that it exists, and that this account may publish to it",
				fmt.Errorf("topic %s: %w", cmp.Or(p.topic, e.Topic), err),
			)
		}
	}
	return failure
}

func (p *project) publisher(topic string) *pubsub.Publisher {
	if p.publishers[topic] == nil {
		p.publishers[topic] = p.client.Publisher(topic)
		p.publishers[topic].EnableMessageOrdering = true
	}
	return p.publishers[topic]
}

// Close drops the connection first, so that what is still queued fails instead of arriving late.
func (p *project) Close() {
	_ = p.client.Close()
	for _, publisher := range p.publishers {
		publisher.Stop()
	}
}

// Package redis appends events to streams of Redis or Valkey, or deletes cache keys.
package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

// A transaction of this size holds the server up for about a millisecond.
var limits = sink.Limits{Count: 500, Bytes: 1 << 20}

// New takes redis://[user:password@]host[:port][/database], or rediss:// for TLS.
func New(at *serviceurl.Address) (sink.Target, error) {
	logging.Disable()
	options, err := redis.ParseURL("redis://" + at.Host + "/" + at.Path)
	if err != nil {
		return sink.Target{}, problem.Newf(
			"write it as redis://host:6379/0",
			"the address does not name a host and a database number",
		)
	}
	maxLength, err := strconv.ParseUint(cmp.Or(at.Option("maxlen"), "0"), 10, 63)
	if err != nil {
		return sink.Target{}, problem.Newf(
			"give about how many entries a stream keeps",
			"the option maxlen is not a number",
		)
	}
	options.TLSConfig, err = at.TLS(at.Scheme == "rediss")
	options.ContextTimeoutEnabled = true
	options.MaxRetries = -1
	options.DisableIdentity = true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return sink.Target{
			Traits: sink.Traits{Ordered: true, Headers: true, Binary: true, MaxSize: 512 << 20},
			Open: func(ctx context.Context) (_ sink.Sink, err error) {
				own := *options
				if own.Username, own.Password, err = at.Login(ctx); err != nil {
					return nil, err
				}
				return server{redis.NewClient(&own), int64(maxLength)}, nil
			},
		}, cmp.Or(
			at.Allow("/", "tls", "ca", "maxlen"),
			err,
		)
}

type server struct {
	client    *redis.Client
	maxLength int64
}

// Send uses transactions, so that a full server takes all of a call or none. An event with no topic is a key to delete.
func (s server) Send(ctx context.Context, events []*sink.Event) error {
	for _, call := range limits.Calls(events) {
		answers, err := s.client.TxPipelined(ctx, func(commands redis.Pipeliner) error {
			for _, e := range call {
				if e.Topic == "" {
					commands.Unlink(ctx, string(e.Key))
					continue
				}
				fields := []string{"value", string(e.Value)}
				for _, pair := range e.Attributes() {
					fields = append(fields, pair.Key, pair.Value)
				}
				commands.XAdd(ctx, &redis.XAddArgs{Stream: e.Topic, MaxLen: s.maxLength, Approx: true, Values: fields})
			}
			return nil
		})
		if err != nil {
			return settle(call, answers, err)
		}
		sink.MarkSent(call)
	}
	return nil
}

// settle marks what a failed transaction has appended, and returns its cause.
func settle(call []*sink.Event, answers []redis.Cmder, err error) error {
	for i, answer := range answers {
		// Nothing is rolled back when a stream's name is another type's key, so each retry would append to the other streams again.
		if added, isAdd := answer.(*redis.StringCmd); isAdd && added.Val() != "" {
			call[i].Sent = true
		}
		// EXECABORT says only that a command was refused.
		if redis.IsExecAbortError(err) {
			err = cmp.Or(answer.Err(), err)
		}
	}
	refusal, found := errors.AsType[redis.Error](err)
	if !found {
		return problem.Temporary("check that the server is up, and whether it needs rediss://", err)
	}
	// The rest of a server's message may quote a command's arguments.
	code, _, _ := strings.Cut(refusal.Error(), " ")
	return problem.Temporary(
		"check the login and the free memory, and that it is a primary outside any cluster with no other key of a stream's name",
		fmt.Errorf("the server answers %s", code),
	)
}

func (s server) Close() { _ = s.client.Close() }

// Package redis is the sink that appends events to streams of Redis or Valkey, or deletes cache keys.
// Package forwardcmd calls New.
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

// limits keeps a transaction so small that it holds the server up for about a millisecond.
var limits = sink.Limits{Count: 500, Bytes: 1 << 20}

// New returns the target at redis://[user:password@]host[:port][/database], or at rediss:// for TLS.
func New(address *serviceurl.Address) (sink.Target, error) {
	logging.Disable()
	options, err := redis.ParseURL("redis://" + address.Host + "/" + address.Path)
	if err != nil {
		return sink.Target{}, problem.Newf("write it as redis://host:6379/0",
			"the address does not name a host and a database number")
	}
	maxLength, err := strconv.ParseUint(cmp.Or(address.Option("maxlen"), "0"), 10, 63)
	if err != nil {
		return sink.Target{}, problem.Newf("give about how many entries a stream keeps",
			"the option maxlen is not a number")
	}
	if err := address.Allow("/", "tls", "ca", "maxlen"); err != nil {
		return sink.Target{}, err
	}
	options.TLSConfig, err = address.TLS(address.Scheme == "rediss")
	if err != nil {
		return sink.Target{}, err
	}

	options.ContextTimeoutEnabled = true
	options.MaxRetries = -1 // the forwarder does the retrying
	options.DisableIdentity = true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}

	open := func(ctx context.Context) (sink.Sink, error) {
		user, password, err := address.Login(ctx)
		if err != nil {
			return nil, err
		}
		withLogin := *options
		withLogin.Username = user
		withLogin.Password = password
		return server{client: redis.NewClient(&withLogin), maxLength: int64(maxLength)}, nil
	}
	traits := sink.Traits{Ordered: true, Headers: true, Binary: true, MaxSize: 512 << 20}
	return sink.Target{Traits: traits, Open: open}, nil
}

type server struct {
	client *redis.Client
	// maxLength is about how many entries a stream keeps, or 0 for all.
	maxLength int64
}

// Send implements sink.Sink. It uses transactions, so that a server that is out of memory takes all of a call or none.
func (s server) Send(ctx context.Context, events []*sink.Event) error {
	for _, call := range limits.Calls(events) {
		answers, err := s.client.TxPipelined(ctx, func(commands redis.Pipeliner) error {
			for _, e := range call {
				s.queueCommand(ctx, commands, e)
			}
			return nil
		})
		if err != nil {
			markAppended(call, answers)
			return explainFailure(answers, err)
		}
		sink.MarkSent(call)
	}
	return nil
}

// queueCommand adds the one command of an event. An event with no topic is a cache key to delete.
func (s server) queueCommand(ctx context.Context, commands redis.Pipeliner, e *sink.Event) {
	if e.Topic == "" {
		commands.Unlink(ctx, string(e.Key))
		return
	}
	fields := []string{"value", string(e.Value)}
	for _, pair := range e.Attributes() {
		fields = append(fields, pair.Key, pair.Value)
	}
	commands.XAdd(ctx, &redis.XAddArgs{Stream: e.Topic, MaxLen: s.maxLength, Approx: true, Values: fields})
}

// markAppended marks the events that a failed transaction has appended all the same. Redis rolls nothing back when one
// stream's name is taken by a key of another type, so each retry would append to the other streams again.
func markAppended(call []*sink.Event, answers []redis.Cmder) {
	for i, answer := range answers {
		entryID, isAppend := answer.(*redis.StringCmd)
		if isAppend && entryID.Val() != "" {
			call[i].Sent = true
		}
	}
}

// explainFailure returns the cause of a failed transaction, with no row value in it.
func explainFailure(answers []redis.Cmder, err error) error {
	// EXECABORT says only that some command was refused. That command's own answer says why.
	for _, answer := range answers {
		if redis.IsExecAbortError(err) && answer.Err() != nil {
			err = answer.Err()
		}
	}
	refusal, isRefusal := errors.AsType[redis.Error](err)
	if !isRefusal {
		return problem.Temporary("check that the server is up, and whether it needs rediss://", err)
	}

	// The rest of a server's message may quote a command's arguments.
	code, _, _ := strings.Cut(refusal.Error(), " ")
	const fix = "check the login and the free memory, " +
		"and that it is a primary outside any cluster with no other key of a stream's name"
	return problem.Temporary(fix, fmt.Errorf("the server answers %s", code))
}

// Close implements sink.Sink.
func (s server) Close() { _ = s.client.Close() }

// Package kafka streams the topics that a Debezium connector writes. The commands create its main type, Source, for a
// kafka:// address.
//
// Each record is archived as one transaction, so an LSN counts records. The offsets are stored in the batches with the
// changes, which makes each offset count exactly once, and no consumer group is joined. Package envelope decodes the
// records, and capture does what is the same for every such source.
package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/connect/kafkaclient"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// Options are every source's, and those that only topics have.
type Options struct {
	streamer.SourceOptions
	// Registry is the schema registry's URL, for Avro.
	Registry string
}

// Source implements streamer.Source.
type Source struct {
	options streamer.SourceOptions
	filter  *privacy.Selection
	// prefix is the connector's topic.prefix.
	prefix        string
	clientOptions []kgo.Opt
	// registry is nil if none was given.
	registry *sr.Client
}

// New checks the options, and does not connect. The URL is kafka://[user:password@]host:port[,host:port]/prefix.
func New(o Options) (*Source, error) {
	address, err := serviceurl.Parse(o.URL, "")
	if err != nil {
		return nil, err
	}
	address.Credentials = o.Login
	address.RootCA = o.RootCA
	s := &Source{options: o.WithDefaults(), prefix: strings.TrimRight(address.Path, ".*")}
	if s.prefix == "" {
		const fix = "write the connector's topic.prefix behind the brokers, as in kafka://host:9092/shop"
		return nil, problem.Newf(fix, "the address names no topics")
	}

	if err := address.Allow("/", "tls", "ca", "sasl"); err != nil {
		return nil, err
	}
	if s.clientOptions, err = kafkaclient.Options(address); err != nil {
		return nil, err
	}
	if s.filter, err = s.options.NewSelection(); err != nil {
		return nil, err
	}
	if err := checkRules(s.options.Tables); err != nil {
		return nil, err
	}

	if o.Registry != "" {
		registry, err := serviceurl.Parse(o.Registry, "")
		if err != nil {
			return nil, err
		}
		if s.registry, err = kafkaclient.Registry(registry); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// checkRules demands a rule for unreadable records if any table has rules. Such a record is archived whole, so it would
// otherwise carry the very values that its table's rules hide.
func checkRules(settings *tableconfig.Settings) error {
	hasRules := func(e tableconfig.Entry) bool {
		return len(e.Columns) > 0 || len(e.Rows) > 0 || e.NewColumns == change.Withhold
	}
	if !slices.ContainsFunc(settings.Entries, hasRules) {
		return nil
	}
	coversRecord := func(e *tableconfig.Entry) bool { return e.Columns["key"] != "" && e.Columns["value"] != "" }
	if slices.ContainsFunc(settings.Matching(unreadableTable), coversRecord) {
		return nil
	}
	const fix = "add `waltrail.unreadable: {columns: {key: encrypt, value: encrypt}}`, or drop or keep them"
	return problem.Newf(fix, "a record that cannot be read is archived as it is, past the rules of its table")
}

func (s *Source) connect(ctx context.Context, more ...kgo.Opt) (*kgo.Client, error) {
	return kafkaclient.Connect(ctx, slices.Concat(s.clientOptions, more)...)
}

// brokerError adds the next step to the error of a request to the brokers.
func brokerError(request string, err error) error {
	const fix = "if this lasts, check the brokers' health, and the user's rights to describe and read the topics"
	return problem.Temporary(fix, fmt.Errorf("%s: %w", request, err))
}

// Identify names the source by its cluster's id and its prefix.
func (s *Source) Identify(ctx context.Context) (change.Identity, error) {
	client, err := s.connect(ctx)
	if err != nil {
		return change.Identity{}, err
	}
	defer client.Close()
	cluster, err := kadm.NewClient(client).BrokerMetadata(ctx)
	if err != nil {
		return change.Identity{}, brokerError("read the cluster's id", err)
	}
	return change.Identity{Kind: change.Topics, ID: cluster.Cluster + "/" + s.prefix, Name: s.prefix}, nil
}

// Start returns where a new archive begins, which is before the first record of every topic.
func (s *Source) Start(ctx context.Context) (streamer.Position, error) {
	return s.capture(nil).Begin(ctx, 1, time.Unix(0, 0), json.RawMessage("{}"))
}

// Stream appends the topics' committed records to the archive until ctx ends or a request fails.
func (s *Source) Stream(ctx context.Context, archive streamer.Archive) error {
	client, err := s.connect(ctx,
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// A transaction's marker takes an offset, which must be seen to know that a partition has been read to its end.
		kgo.KeepControlRecords(),
		// An offset that is out of range is a gap to record, so the client must not skip ahead by itself.
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxBytes(4<<20),
		kgo.MaxConcurrentFetches(2),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.MetadataMinAge(250*time.Millisecond),
	)
	if err != nil {
		return err
	}
	defer client.Close()
	return s.capture(client).Stream(ctx, archive)
}

// Close does nothing, since each of the other methods closes its own client.
func (s *Source) Close() {}

func (s *Source) capture(client *kgo.Client) *capture.Source {
	return &capture.Source{
		SourceOptions: s.options,
		Filter:        s.filter,
		Dialect:       change.Debezium,
		Resume: func(ctx context.Context, session *capture.Session, stored json.RawMessage) (capture.Follower, error) {
			return s.resume(ctx, client, session, stored)
		},
	}
}

// avroSchema returns a schema's text from the registry, or "" if the registry has no such id.
func (s *Source) avroSchema(ctx context.Context, id int) (string, error) {
	schema, err := s.registry.SchemaByID(ctx, id)
	if answer, found := errors.AsType[*sr.ResponseError](err); found && answer.ErrorCode == sr.ErrSchemaNotFound.Code {
		return "", nil
	}
	if err != nil {
		cause := fmt.Errorf("read schema %d: %w", id, kafkaclient.RegistryError(err))
		return "", problem.Temporary("check --source-registry", cause)
	}
	return schema.Schema, nil
}

func (s *Source) errNoTopics() error {
	const fix = "check the prefix in --source, and the user's rights"
	return problem.Newf(fix, "no topic is called %s, or starts with that and a dot", s.prefix)
}

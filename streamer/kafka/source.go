// Package kafka streams the topics that a Debezium connector writes. The offsets are in the batches, and no group is joined.
package kafka

import (
	"cmp"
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
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/health/cost"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
)

// Options add what is particular to topics.
type Options struct {
	streamer.SourceOptions
	// Registry is the schema registry's URL, for Avro.
	Registry string
}

// Source implements streamer.Source.
type Source struct {
	options  streamer.SourceOptions
	filter   tablefilter.Filter
	prefix   string
	client   []kgo.Opt
	registry *sr.Client
}

// New takes kafka://[user:password@]host:port[,host:port]/prefix, and does not connect.
func New(o Options) (*Source, error) {
	at, err := serviceurl.Parse(o.URL, "")
	if err != nil {
		return nil, err
	}
	s := &Source{options: o.WithDefaults(), prefix: strings.TrimRight(at.Path, ".*")}
	at.Vault = o.Login
	at.RootCA = o.RootCA
	if s.prefix == "" {
		return nil, problem.Newf(
			"write the connector's topic.prefix behind the brokers, as in kafka://host:9092/shop",
			"the address names no topics",
		)
	}
	if s.client, err = kafkaclient.Options(at); err == nil {
		s.filter, err = tablefilter.New(o.Include, o.Exclude)
	}
	if err = cmp.Or(
		at.Allow("/", "tls", "ca", "sasl"),
		err,
		checkRules(s.options.Tables),
	); err == nil &&
		o.Registry != "" {
		if at, err = serviceurl.Parse(o.Registry, ""); err == nil {
			s.registry, err = kafkaclient.Registry(at)
		}
	}
	return s, err
}

// checkRules keeps a record that cannot be read from getting past the rules by accident.
func checkRules(settings *tableconfig.Settings) error {
	ruled := slices.ContainsFunc(settings.Entries, func(e tableconfig.Entry) bool {
		return len(e.Columns)+len(e.Rows) > 0 || e.NewColumns == change.Withhold
	})
	if ruled &&
		!slices.ContainsFunc(
			settings.Matching(unreadableTable),
			func(e *tableconfig.Entry) bool { return e.Columns["key"] != "" && e.Columns["value"] != "" },
		) {
		return problem.Newf(
			"add `waltrail.unreadable: {columns: {key: encrypt, value: encrypt}}`, or drop or keep them",
			"a record that cannot be read is archived as it is, past the rules of its table",
		)
	}
	return nil
}

func (s *Source) connect(ctx context.Context, more ...kgo.Opt) (*kgo.Client, error) {
	return kafkaclient.Connect(ctx, slices.Concat(s.client, more)...)
}

// unanswered gives a failed request its next step.
func unanswered(what string, err error) error {
	return problem.Temporary(
		"if this lasts, check the brokers' health, and the user's rights to describe and read the topics",
		fmt.Errorf("%s: %w", what, err),
	)
}

// Identify implements streamer.Source, as do the methods below.
func (s *Source) Identify(ctx context.Context) (change.Identity, error) {
	client, err := s.connect(ctx)
	if err != nil {
		return change.Identity{}, err
	}
	defer client.Close()
	cluster, err := kadm.NewClient(client).BrokerMetadata(ctx)
	if err != nil {
		return change.Identity{}, unanswered("read the cluster's id", err)
	}
	return change.Identity{Kind: "kafka", ID: cluster.Cluster + "/" + s.prefix, Name: s.prefix}, nil
}

func (s *Source) Start(ctx context.Context) (streamer.Position, error) {
	return s.capture(nil).Begin(ctx, 1, time.Unix(0, 0), json.RawMessage("{}"))
}

func (s *Source) Stream(ctx context.Context, archive streamer.Archive) error {
	client, err := s.connect(
		ctx,
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxBytes(
			4<<20,
		),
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

func (s *Source) schema(ctx context.Context, id int) (string, error) {
	schema, err := s.registry.SchemaByID(ctx, id)
	if answer, found := errors.AsType[*sr.ResponseError](err); found && answer.ErrorCode == sr.ErrSchemaNotFound.Code {
		return "", nil
	} else if err != nil {
		return "", problem.Temporary(
			"check --source-registry",
			fmt.Errorf("read schema %d: %w", id, kafkaclient.RegistryError(err)),
		)
	}
	return schema.Schema, nil
}

// Examine is for doctor.
func (s *Source) Examine(ctx context.Context) ([]problem.Finding, *cost.Workload) {
	client, err := s.connect(ctx)
	if err != nil {
		return []problem.Finding{problem.Found("connection", err, "check --source")}, nil
	}
	defer client.Close()
	logs, err := s.survey(ctx, client)
	if err == nil && len(logs) == 0 {
		err = s.errNoTopics()
	}
	if err != nil {
		return []problem.Finding{problem.Found("topics", err, "check the user's rights to describe and read them")}, nil
	}
	findings := []problem.Finding{
		{Check: "topics", Severity: problem.Fine, Detail: fmt.Sprintf("%d partitions can be read", len(logs))},
	}
	for _, l := range logs {
		if l.start > 0 {
			findings = append(
				findings,
				problem.Finding{
					Check:    "retention",
					Severity: problem.Warning,
					Fix:      "for a new archive, have the connector take a snapshot",
					Detail:   fmt.Sprintf("%s has lost its first %d records", l.name, l.start),
				},
			)
		}
	}
	if s.registry != nil {
		if _, err := s.registry.Subjects(ctx); err != nil {
			findings = append(
				findings,
				problem.Found("registry", kafkaclient.RegistryError(err), "check --source-registry"),
			)
		}
	}
	return findings, nil
}

func (s *Source) errNoTopics() error {
	return problem.Newf(
		"check the prefix in --source, and the user's rights",
		"no topic is called %s, or starts with that and a dot",
		s.prefix,
	)
}

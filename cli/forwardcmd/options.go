package forwardcmd

// This file checks a sink's typed settings, and fills in the defaults, many of which depend on the service.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/functions/forward/routing"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/functions/forward/sink/amazon"
	"github.com/waltrail/waltrail/functions/forward/sink/kafka"
	"github.com/waltrail/waltrail/functions/forward/sink/kinesis"
	"github.com/waltrail/waltrail/functions/forward/sink/pubsub"
	"github.com/waltrail/waltrail/functions/forward/sink/redis"
	"github.com/waltrail/waltrail/functions/forward/sink/registry"
	"github.com/waltrail/waltrail/functions/forward/sink/search"
	"github.com/waltrail/waltrail/functions/forward/sink/stdout"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// services has each service's constructor, by the scheme of its address.
var services = map[string]func(*serviceurl.Address) (sink.Target, error){
	"stdout":        stdout.New,
	"kafka":         kafka.New,
	"kinesis":       kinesis.New,
	"sqs":           amazon.SQS,
	"sns":           amazon.SNS,
	"pubsub":        pubsub.New,
	"opensearch":    search.New,
	"elasticsearch": search.New,
	"redis":         redis.New,
	"rediss":        redis.New,
	"valkey":        redis.New,
}

var redisSchemes = []string{"redis", "rediss", "valkey"}

// options checks the settings without contacting anything. With no name, the sink is named after its address.
func (s *spec) options(name string) (forward.Options, error) {
	address, err := serviceurl.Parse(s.to, s.secret)
	if err != nil {
		return forward.Options{}, err
	}
	target, err := s.target(address)
	if err != nil {
		return forward.Options{}, err
	}
	start, err := parsePoint("start", s.start, rangeStart)
	if err != nil {
		return forward.Options{}, err
	}

	settings := routing.Settings{Traits: target.Traits, OutboxPrefix: s.outboxPrefix, CompleteRows: s.completeRows}
	// Each of these depends on the ones before.
	for _, set := range []func(*routing.Settings) error{s.setNames, s.setEncoding, s.setOperations, s.setTruncates} {
		if err := set(&settings); err != nil {
			return forward.Options{}, err
		}
	}

	if name == "" {
		name = defaultName(address)
	}
	return forward.Options{Name: name, Open: target.Open, Settings: settings, Start: start}, nil
}

// defaultName is the scheme, and a short hash of the host and the path.
func defaultName(address *serviceurl.Address) string {
	if address.Host == "" {
		return address.Scheme
	}
	hash := store.Hash([]byte(strings.ToLower(address.Host) + "/" + address.Path))
	return address.Scheme + "-" + hash[:8]
}

// target returns the service at an address, with its traits as the settings change them.
func (s *spec) target(address *serviceurl.Address) (sink.Target, error) {
	newTarget := services[address.Scheme]
	if newTarget == nil {
		const fix = "use -, kafka://, kinesis://, sqs://, sns://, pubsub://, " +
			"opensearch://, elasticsearch:// or redis://"
		return sink.Target{}, problem.Newf(fix, "no sink has a %.20s address", address.Scheme)
	}
	target, err := newTarget(address)
	if err != nil {
		return sink.Target{}, err
	}

	if s.noTombstones {
		target.Tombstones = false
	}
	if len(s.invalidate) > 0 {
		if !slices.Contains(redisSchemes, address.Scheme) {
			return sink.Target{}, problem.Newf("leave it out, or send to redis://", "invalidate is for Redis")
		}
		target.Form = sink.Keys
	}
	return target, nil
}

// setNames parses the settings that name topics, tables and columns.
func (s *spec) setNames(settings *routing.Settings) (err error) {
	if settings.Topic, err = routing.ParseTopic(cmp.Or(s.topic, routing.DefaultTopic)); err != nil {
		return err
	}
	if settings.Tables.Include, err = tablefilter.Parse(s.tables); err != nil {
		return err
	}
	if settings.Tables.Exclude, err = tablefilter.Parse(s.excludedTables); err != nil {
		return err
	}
	if settings.Whole, err = tablefilter.Parse(s.whole); err != nil {
		return err
	}
	if settings.Outbox, err = tablefilter.Parse(s.outbox); err != nil {
		return err
	}
	if settings.Where, err = rowfilter.Parse(s.where); err != nil {
		return err
	}
	if settings.Columns, err = parseEach(s.columns, routing.ParseColumn); err != nil {
		return err
	}
	if settings.ExcludedColumns, err = parseEach(s.excludedColumns, routing.ParseColumn); err != nil {
		return err
	}
	if settings.Invalidate, err = parseEach(s.invalidate, routing.ParseCacheKey); err != nil {
		return err
	}
	for _, column := range s.key {
		settings.Key = append(settings.Key, rowfilter.Unquote(column, `"`))
	}
	return nil
}

func parseEach[T any](texts []string, parse func(string) (T, error)) ([]T, error) {
	var values []T
	for _, text := range texts {
		value, err := parse(text)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func (s *spec) hasOutbox() bool { return len(s.outbox) > 0 || s.outboxPrefix != "" }

func (s *spec) setEncoding(settings *routing.Settings) error {
	hasMessageSettings := s.format != "" || s.schemas || s.registry != "" || len(s.key) > 0 || s.hasOutbox()
	if hasMessageSettings && settings.Traits.Form != sink.Messages {
		return problem.Newf("leave them out",
			"format, schemas, registry, key and outbox are for messages, not for an index or a cache")
	}

	format := cmp.Or(s.format, debezium.Envelope)
	defaultDecimals := debezium.DecimalPrecise
	defaultTimes := "epoch"
	if settings.Traits.Form == sink.Documents {
		format = debezium.Document
		defaultDecimals = debezium.DecimalDouble
		defaultTimes = "iso"
	}
	settings.Encoding = debezium.Options{
		Format:   format,
		Decimals: cmp.Or(s.decimals, defaultDecimals),
		ISOTimes: cmp.Or(s.times, defaultTimes) == "iso",
		Schemas:  s.schemas,
		Version:  cli.Version(),
	}

	if s.registry == "" {
		return nil
	}
	return s.setRegistry(settings)
}

func (s *spec) setRegistry(settings *routing.Settings) error {
	if !settings.Traits.Binary || s.schemas {
		return problem.Newf("leave registry out, or schemas",
			"Avro needs Kafka, Kinesis, Pub/Sub or a Redis stream, and has its schemas in the registry")
	}
	address, err := serviceurl.Parse(s.registry, s.registrySecret)
	if err != nil {
		return fmt.Errorf("registry: %w", err)
	}
	settings.Encoding.Register, err = registry.New(address)
	if err != nil {
		return fmt.Errorf("registry: %w", err)
	}
	return nil
}

var operations = map[string]change.Op{
	"insert":       change.Insert,
	"create":       change.Insert,
	"update":       change.Update,
	"delete":       change.Delete,
	"read":         change.Copied,
	"truncate":     change.Truncate,
	"delete-range": change.RangeDelete,
	"schema":       change.Schema,
	"message":      change.Message,
}

// parseOperation takes an operation's name, the plural of that, or its letter.
func parseOperation(typed string) (change.Op, error) {
	word := strings.ToLower(strings.TrimSpace(typed))
	for name, op := range operations {
		if word == name || word == name+"s" || word == string(op) {
			return op, nil
		}
	}
	return 0, problem.Newf("write insert, update, delete, delete-range, read, truncate, schema or message",
		"operation %.40q is unknown", typed)
}

func (s *spec) setOperations(settings *routing.Settings) error {
	ops, err := parseEach(s.operations, parseOperation)
	if err != nil {
		return err
	}

	if len(ops) == 0 {
		ops = []change.Op{
			change.Insert, change.Update, change.Delete, change.RangeDelete,
			change.Copied, change.Truncate, change.Schema,
		}
		// Any role can write a logical message, and no filter applies to it. So a sink with filters must ask for them.
		filtered := len(s.tables) > 0 || len(s.where) > 0 || s.hasOutbox()
		if !filtered {
			ops = append(ops, change.Message)
		}
	}
	if settings.Traits.Form != sink.Messages {
		ops = slices.DeleteFunc(ops, func(op change.Op) bool { return !op.IsRow() })
	}
	settings.Ops = ops
	return nil
}

// setTruncates prefers one event, unless that could overtake the events of other keys and deletes can stand in for it.
func (s *spec) setTruncates(settings *routing.Settings) error {
	hasTruncateEvent := settings.Traits.Form == sink.Messages && settings.Encoding.Format == debezium.Envelope
	sendsDeletes := settings.Sends(change.Delete)
	switch {
	case s.truncates == routing.TruncateAsEvent && !hasTruncateEvent:
		return problem.Newf("write deletes or skip", "only the format debezium has an event for a truncate")
	case s.truncates != "":
		settings.Truncates = s.truncates
	case hasTruncateEvent && settings.Sends(change.Truncate) && (settings.Traits.Ordered || !sendsDeletes):
		settings.Truncates = routing.TruncateAsEvent
	case sendsDeletes:
		settings.Truncates = routing.TruncateAsDeletes
	default:
		settings.Truncates = routing.SkipTruncates
	}
	return nil
}

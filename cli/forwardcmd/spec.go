package forwardcmd

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/events"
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
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// services has each sink by its address's scheme.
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

// spec is one sink's settings as they were typed. They are flags, and the keys of its entry in --sinks.
type spec struct {
	to, secret, registry, registrySecret, start                       string
	times, topic, outboxPrefix                                        string
	format                                                            debezium.Format
	decimals                                                          debezium.Decimals
	truncates                                                         changefeed.Truncates
	schemas, noTombstones, completeRows                               bool
	key, tables, excludedTables, operations, columns, excludedColumns []string
	where, whole, outbox, invalidate                                  []string
}

// flags has the spec's present values as defaults.
func (s *spec) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	text := func(value *string, name, usage string) { flags.StringVar(value, name, *value, usage) }
	texts := func(value *[]string, name, usage string) { flags.StringArrayVar(value, name, *value, usage) }
	text(&s.to, "to", "the sink's `URL` or ARN, or - for standard output")
	text(&s.secret, "secret", "the name or `ARN` of the secret in Secrets Manager that has its login")
	text(&s.start, "start", "where a new sink begins: beginning (the default), snapshot, now, a time or a seq")
	flags.Var(config.OneOf(&s.format, debezium.Envelope, debezium.Flat), "format", "debezium (the default) or flat")
	flags.BoolVar(&s.schemas, "schemas", s.schemas, "put the schema into each JSON event")
	text(&s.registry, "registry", "write Avro, with the schema registry at this `URL`")
	text(&s.registrySecret, "registry-secret", "the secret that has the registry's login")
	flags.Var(
		config.OneOf(&s.decimals, debezium.DecimalPrecise, debezium.DecimalString, debezium.DecimalDouble),
		"decimals",
		"precise (the default), string, or double (the default for search)",
	)
	flags.Var(config.OneOf(&s.times, "epoch", "iso"), "times", "epoch (the default), or iso (the default for search)")
	text(&s.topic, "topic", "the `template` of topics, indexes and streams (default "+events.DefaultTopic+")")
	flags.StringSliceVar(&s.key, "key", s.key, "key messages by these `columns`, in the tables that have them")
	texts(&s.tables, "table", "send only tables that match a `pattern`")
	texts(&s.excludedTables, "exclude-table", "leave out tables that match a `pattern`")
	flags.StringSliceVar(
		&s.operations,
		"operation",
		s.operations,
		"send only these `kinds`: insert, update, delete, delete-range, read, truncate, schema, message",
	)
	flags.StringSliceVar(&s.columns, "column", s.columns, "send only these columns of their tables, as `table.column`")
	flags.StringSliceVar(
		&s.excludedColumns,
		"exclude-column",
		s.excludedColumns,
		"leave out these columns, as `table.column`",
	)
	texts(&s.where, "where", "send only rows with `COLUMN=VALUE`")
	texts(&s.whole, "whole", "spare tables that match a `pattern` from --where")
	flags.BoolVar(
		&s.completeRows,
		"complete-rows",
		s.completeRows,
		"look up in history whatever the source has not sent of a row",
	)
	flags.Var(
		config.OneOf(&s.truncates, changefeed.AsEvent, changefeed.AsDeletes, changefeed.Skipped),
		"truncates",
		"event (the default where a table has one order), deletes, or skip",
	)
	flags.BoolVar(&s.noTombstones, "no-tombstones", s.noTombstones, "send Kafka no empty record after a delete")
	texts(&s.outbox, "outbox", "route the inserts of tables that match a `pattern` as outbox events")
	text(&s.outboxPrefix, "outbox-prefix", "route logical messages with this `prefix` as outbox events")
	texts(&s.invalidate, "invalidate", "delete this key from Redis when a row changes, as `[table=]template`")
	return flags
}

func parseEach[T any](texts []string, parse func(string) (T, error)) (all []T, err error) {
	for _, text := range texts {
		one, err := parse(text)
		if err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, nil
}

// options checks the settings, and contacts nothing. With no name, the sink is named after its address.
func (s *spec) options(name string) (o forward.Options, err error) {
	at, err := serviceurl.Parse(s.to, s.secret)
	if err != nil {
		return o, err
	}
	service := services[at.Scheme]
	if service == nil {
		return o, problem.Newf(
			"use -, kafka://, kinesis://, sqs://, sns://, pubsub://, opensearch://, elasticsearch:// or redis://",
			"no sink has a %.20s address",
			at.Scheme,
		)
	}
	target, err := service(at)
	if err != nil {
		return o, err
	}
	o = forward.Options{
		Name:     name,
		Open:     target.Open,
		Settings: events.Settings{Traits: target.Traits, OutboxPrefix: s.outboxPrefix, CompleteRows: s.completeRows},
	}
	o.Name = cmp.Or(name, at.Scheme)
	if name == "" && at.Host != "" {
		o.Name += "-" + store.Hash([]byte(strings.ToLower(at.Host) + "/" + at.Path))[:8]
	}
	o.Traits.Tombstones = o.Traits.Tombstones && !s.noTombstones
	if len(s.invalidate) > 0 {
		if !slices.Contains([]string{"redis", "rediss", "valkey"}, at.Scheme) {
			return o, problem.Newf("leave it out, or send to redis://", "invalidate is for Redis")
		}
		o.Traits.Form = sink.Keys
	}
	var errs [9]error
	o.Topic, errs[0] = events.ParseTopic(cmp.Or(s.topic, events.DefaultTopic))
	o.Tables.Include, errs[1] = tablefilter.Parse(s.tables)
	o.Tables.Exclude, errs[2] = tablefilter.Parse(s.excludedTables)
	o.Whole, errs[3] = tablefilter.Parse(s.whole)
	o.Outbox, errs[4] = tablefilter.Parse(s.outbox)
	o.Where, errs[5] = rowfilter.Parse(s.where)
	o.Columns, errs[6] = parseEach(s.columns, events.ParseColumn)
	o.ExcludedColumns, errs[7] = parseEach(s.excludedColumns, events.ParseColumn)
	o.Invalidate, errs[8] = parseEach(s.invalidate, events.ParseCacheKey)
	for _, column := range s.key {
		o.Key = append(o.Key, rowfilter.Unquote(column, `"`))
	}
	if o.Start, err = parsePoint("start", s.start, false); err != nil {
		return o, err
	}
	return o, cmp.Or(cmp.Or(errs[:]...), s.encoding(&o.Settings), s.events(&o.Settings))
}

func (s *spec) encoding(o *events.Settings) error {
	if o.Traits.Form != sink.Messages &&
		len(s.format)+len(s.registry)+len(s.key)+len(s.outbox)+len(s.outboxPrefix) > 0 ||
		o.Traits.Form != sink.Messages && s.schemas {
		return problem.Newf(
			"leave them out",
			"format, schemas, registry, key and outbox are for messages, not for an index or a cache",
		)
	}
	decimals := debezium.DecimalPrecise
	times := "epoch"
	o.Encoding.Format = cmp.Or(s.format, debezium.Envelope)
	if o.Traits.Form == sink.Documents {
		o.Encoding.Format = debezium.Document
		decimals = debezium.DecimalDouble
		times = "iso"
	}
	o.Encoding.Decimals = cmp.Or(s.decimals, decimals)
	o.Encoding.ISOTimes = cmp.Or(s.times, times) == "iso"
	o.Encoding.Schemas = s.schemas
	o.Encoding.Version = cli.Version()
	switch {
	case s.registry == "":
		return nil
	case !o.Traits.Binary || s.schemas:
		return problem.Newf(
			"leave registry out, or schemas",
			"Avro needs Kafka, Kinesis, Pub/Sub or a Redis stream, and has its schemas in the registry",
		)
	}
	at, err := serviceurl.Parse(s.registry, s.registrySecret)
	if err == nil {
		o.Encoding.Register, err = registry.New(at)
	}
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

func parseOperation(typed string) (change.Op, error) {
	word := strings.ToLower(strings.TrimSpace(typed))
	for name, op := range operations {
		if word == name || word == name+"s" || word == string(op) {
			return op, nil
		}
	}
	return 0, problem.Newf(
		"write insert, update, delete, delete-range, read, truncate, schema or message",
		"operation %.40q is unknown",
		typed,
	)
}

// events settles which kinds are sent. Anyone may write a message, so a sink with filters gets those only if it asks.
func (s *spec) events(o *events.Settings) (err error) {
	if o.Ops, err = parseEach(s.operations, parseOperation); err != nil {
		return err
	}
	if len(o.Ops) == 0 {
		o.Ops = []change.Op{
			change.Insert,
			change.Update,
			change.Delete,
			change.RangeDelete,
			change.Copied,
			change.Truncate,
			change.Schema,
		}
		if len(s.tables)+len(s.where)+len(s.outbox)+len(s.outboxPrefix) == 0 {
			o.Ops = append(o.Ops, change.Message)
		}
	}
	if o.Traits.Form != sink.Messages {
		o.Ops = slices.DeleteFunc(o.Ops, func(op change.Op) bool { return !op.IsRow() })
	}
	enveloped := o.Traits.Form == sink.Messages && o.Encoding.Format == debezium.Envelope
	byDefault := changefeed.Skipped
	switch deletes := slices.Contains(o.Ops, change.Delete); {
	case enveloped && slices.Contains(o.Ops, change.Truncate) && (o.Traits.Ordered || !deletes):
		byDefault = changefeed.AsEvent
	case deletes:
		byDefault = changefeed.AsDeletes
	}
	if o.Truncates = cmp.Or(s.truncates, byDefault); o.Truncates == changefeed.AsEvent && !enveloped {
		return problem.Newf("write deletes or skip", "only the format debezium has an event for a truncate")
	}
	return nil
}

var seqText = regexp.MustCompile(`^(?:seq[:= ]?\s*)?(\d{1,18})$`)

// parsePoint reads the point before a range's first change, or behind its last.
func parsePoint(flag, typed string, last bool) (forward.Point, error) {
	word := strings.ToLower(strings.TrimSpace(typed))
	switch number := seqText.FindStringSubmatch(word); {
	case word == "now", word == "" && last:
		return forward.Point{End: true}, nil
	case word == "", word == "beginning":
		return forward.Point{}, nil
	case word == "snapshot" && flag == "start":
		return forward.Point{End: true, Snapshot: true}, nil
	case number != nil:
		seq, _ := strconv.ParseInt(number[1], 10, 64)
		if !last {
			seq = max(0, seq-1)
		}
		return forward.Point{Seq: seq}, nil
	}
	start, end, err := moment.ParseTime(typed, time.Now())
	if err != nil {
		return forward.Point{}, fmt.Errorf("%s takes a time or a seq: %w", flag, err)
	}
	if !last {
		end = start.Add(-time.Microsecond)
	}
	return forward.Point{Moment: moment.Moment{Time: end}}, nil
}

package forwardcmd

import (
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/functions/forward/routing"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/config"
)

// spec is one sink's settings as they were typed. Each is a flag, and a key of the sink's entry in --sinks.
type spec struct {
	// Where the events go, and from when.
	to     string
	secret string
	start  string
	topic  string
	key    []string

	// How they are encoded.
	format         debezium.Format
	schemas        bool
	registry       string
	registrySecret string
	decimals       debezium.Decimals
	times          string
	completeRows   bool
	truncates      routing.Truncates
	noTombstones   bool

	// Which are sent.
	tables          []string
	excludedTables  []string
	operations      []string
	columns         []string
	excludedColumns []string
	where           []string
	whole           []string

	// Outboxes and caches.
	outbox       []string
	outboxPrefix string
	invalidate   []string
}

// flags returns flags that write into the spec. Its present values are their defaults.
func (s *spec) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	text := func(value *string, name, usage string) { flags.StringVar(value, name, *value, usage) }
	boolean := func(value *bool, name, usage string) { flags.BoolVar(value, name, *value, usage) }
	// Both kinds of list can be repeated, but only the second splits its values at commas.
	repeated := func(value *[]string, name, usage string) { flags.StringArrayVar(value, name, *value, usage) }
	commaList := func(value *[]string, name, usage string) { flags.StringSliceVar(value, name, *value, usage) }

	formats := config.OneOf(&s.format, debezium.Envelope, debezium.Flat)
	decimals := config.OneOf(&s.decimals, debezium.DecimalPrecise, debezium.DecimalString, debezium.DecimalDouble)
	times := config.OneOf(&s.times, "epoch", "iso")
	truncates := config.OneOf(&s.truncates, routing.TruncateAsEvent, routing.TruncateAsDeletes, routing.SkipTruncates)

	text(&s.to, "to", "the sink's `URL` or ARN, or - for standard output")
	text(&s.secret, "secret", "the name or `ARN` of the secret in Secrets Manager that has its login")
	text(&s.start, "start", "where a new sink begins: beginning (the default), snapshot, now, a time or a seq")

	flags.Var(formats, "format", "debezium (the default) or flat")
	boolean(&s.schemas, "schemas", "put the schema into each JSON event")
	text(&s.registry, "registry", "write Avro, with the schema registry at this `URL`")
	text(&s.registrySecret, "registry-secret", "the secret that has the registry's login")
	flags.Var(decimals, "decimals", "precise (the default), string, or double (the default for search)")
	flags.Var(times, "times", "epoch (the default), or iso (the default for search)")
	text(&s.topic, "topic", "the `template` of topics, indexes and streams (default "+routing.DefaultTopic+")")
	commaList(&s.key, "key", "key messages by these `columns`, in the tables that have them")

	repeated(&s.tables, "table", "send only tables that match a `pattern`")
	repeated(&s.excludedTables, "exclude-table", "leave out tables that match a `pattern`")
	commaList(&s.operations, "operation",
		"send only these `kinds`: insert, update, delete, delete-range, read, truncate, schema, message")
	commaList(&s.columns, "column", "send only these columns of their tables, as `table.column`")
	commaList(&s.excludedColumns, "exclude-column", "leave out these columns, as `table.column`")
	repeated(&s.where, "where", "send only rows with `COLUMN=VALUE`")
	repeated(&s.whole, "whole", "spare tables that match a `pattern` from --where")

	boolean(&s.completeRows, "complete-rows", "look up in history whatever the source has not sent of a row")
	flags.Var(truncates, "truncates", "event (the default where a table has one order), deletes, or skip")
	boolean(&s.noTombstones, "no-tombstones", "send Kafka no empty record after a delete")

	repeated(&s.outbox, "outbox", "route the inserts of tables that match a `pattern` as outbox events")
	text(&s.outboxPrefix, "outbox-prefix", "route logical messages with this `prefix` as outbox events")
	repeated(&s.invalidate, "invalidate", "delete this key from Redis when a row changes, as `[table=]template`")
	return flags
}

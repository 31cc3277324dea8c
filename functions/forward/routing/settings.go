package routing

import (
	"regexp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
)

// Settings say which events a sink gets, and what they look like.
type Settings struct {
	Encoding debezium.Options
	Traits   sink.Traits
	Topic    Template
	// Key names the columns that key the messages of each table that has them all.
	Key []string

	Tables tablefilter.Filter
	// Ops lists the operations that are sent.
	Ops []change.Op
	// Columns limits each table that it mentions to those columns.
	Columns []ColumnName
	// ExcludedColumns are left out of events, but not out of their keys.
	ExcludedColumns []ColumnName
	// Where filters the rows of every table but those in Whole.
	Where rowfilter.Filter
	Whole tablefilter.Patterns

	// CompleteRows looks up in history whatever the source has not sent of a row.
	CompleteRows bool
	Truncates    Truncates

	// Outbox matches the tables whose inserts are an application's own events.
	Outbox tablefilter.Patterns
	// OutboxPrefix, if set, is the prefix of the logical messages that are such events.
	OutboxPrefix string
	// Invalidate lists the cache keys to delete when a row changes.
	Invalidate []CacheKey
}

// Sends reports whether the sink gets the events of an operation.
func (s *Settings) Sends(op change.Op) bool { return slices.Contains(s.Ops, op) }

// Truncates says how a sink learns that all of a table's rows are gone.
type Truncates string

const (
	// TruncateAsEvent sends one event. A partition's rows are still deleted one by one.
	TruncateAsEvent Truncates = "event"
	// TruncateAsDeletes sends a delete for each row.
	TruncateAsDeletes Truncates = "deletes"
	// SkipTruncates sends nothing, so the sink keeps the rows.
	SkipTruncates Truncates = "skip"
)

// ColumnName names a column in a setting.
type ColumnName struct {
	// tables is empty for a column of any table.
	tables tablefilter.Patterns
	name   string
}

// columnSyntax captures the optional table, and the column, which may be in double quotes.
var columnSyntax = regexp.MustCompile(`^(?:(.+)\.)?\s*("(?:[^"]|"")+"|[^".]+)$`)

// ParseColumn reads [[schema.]table.]column.
func ParseColumn(text string) (ColumnName, error) {
	match := columnSyntax.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return ColumnName{}, problem.Newf("write it as table.column", "%.80q does not name a column", text)
	}
	table := match[1]
	column := match[2]
	tables, err := tablefilter.Parse([]string{table})
	return ColumnName{tables: tables, name: rowfilter.Unquote(column, `"`)}, err
}

// CacheKey is the template of a key to delete when a row changes.
type CacheKey struct {
	// tables is empty for a key of every table that has the template's columns.
	tables   tablefilter.Patterns
	template Template
}

// ParseCacheKey reads [table=]template.
func ParseCacheKey(text string) (CacheKey, error) {
	var key CacheKey
	var err error
	// An equals sign that follows a colon or a brace is part of the template.
	tables, template, found := strings.Cut(text, "=")
	if found && !strings.ContainsAny(tables, ":{") {
		key.tables, err = tablefilter.Parse([]string{tables})
		if err != nil {
			return key, err
		}
		text = template
	}
	key.template, err = ParseTemplate(text)
	return key, err
}

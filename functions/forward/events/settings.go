// Package events turns a feed's items into one sink's events: it filters, routes, keys and encodes them.
package events

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
)

// DefaultTopic is where a table's events go.
const DefaultTopic = "cdc.{database}.{schema}.{table}"

// Settings say which events a sink gets, and what they look like.
type Settings struct {
	Encoding debezium.Options
	Traits   sink.Traits
	Topic    Template
	// Key names the columns that key the messages of the tables that have them all.
	Key []string

	Tables tablefilter.Filter
	// Ops has the letters of the operations that are sent.
	Ops []change.Op
	// A table that Columns names shows only those. None shows ExcludedColumns.
	Columns, ExcludedColumns []ColumnName
	// Where applies to every table but those in Whole.
	Where rowfilter.Filter
	Whole tablefilter.Patterns

	// CompleteRows looks up whatever the source has not sent of a row.
	CompleteRows bool
	Truncates    changefeed.Truncates

	Outbox       tablefilter.Patterns
	OutboxPrefix string
	Invalidate   []CacheKey
}

// ColumnName is a column of the tables that match, or of all.
type ColumnName struct {
	tables tablefilter.Patterns
	name   string
}

var columnName = regexp.MustCompile(`^(?:(.+)\.)?\s*("(?:[^"]|"")+"|[^".]+)$`)

// ParseColumn reads [[schema.]table.]column.
func ParseColumn(text string) (ColumnName, error) {
	parts := columnName.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return ColumnName{}, problem.Newf("write it as table.column", "%.80q does not name a column", text)
	}
	tables, err := tablefilter.Parse([]string{parts[1]})
	return ColumnName{tables, rowfilter.Unquote(parts[2], `"`)}, err
}

// CacheKey is a key to delete when a row changes, of the tables that match, or of all that have its columns.
type CacheKey struct {
	tables   tablefilter.Patterns
	template Template
}

// ParseCacheKey reads [table=]template.
func ParseCacheKey(text string) (key CacheKey, err error) {
	if tables, template, found := strings.Cut(text, "="); found && !strings.ContainsAny(tables, ":{") {
		if key.tables, err = tablefilter.Parse([]string{tables}); err != nil {
			return key, err
		}
		text = template
	}
	key.template, err = ParseTemplate(text)
	return key, err
}

// Template is text with {names} in it: literal parts at the even places, and names at the odd ones.
type Template []string

// ParseTemplate reads {{ and }} as single braces.
func ParseTemplate(text string) (Template, error) {
	template := Template{""}
	for rest := strings.TrimSpace(text); rest != ""; {
		switch end := strings.IndexAny(rest[1:], "{}") + 1; {
		case strings.HasPrefix(rest, "{{"), strings.HasPrefix(rest, "}}"):
			template[len(template)-1] = template[len(template)-1] + rest[:1]
			rest = rest[2:]
		case rest[0] == '{' && rest[end] == '}' && strings.TrimSpace(rest[1:end]) != "":
			template = append(template, strings.TrimSpace(rest[1:end]), "")
			rest = rest[end+1:]
		case rest[0] == '{', rest[0] == '}':
			return nil, problem.Newf(
				"write a name as {name}, and a brace twice",
				"%.80q has a brace that does not belong to a name",
				text,
			)
		default:
			template[len(template)-1] = template[len(template)-1] + rest[:1]
			rest = rest[1:]
		}
	}
	if len(template) == 1 && template[0] == "" {
		return nil, problem.Newf("write one such as user:{id}", "a template is empty")
	}
	return template, nil
}

// ParseTopic is ParseTemplate for a topic's.
func ParseTopic(text string) (Template, error) {
	template, err := ParseTemplate(text)
	for i, part := range template {
		if _, known := placeOf(part, "", &change.Table{}); i%2 == 1 && !known {
			return nil, problem.Newf(
				"use {database}, {schema}, {table} or {partition}",
				"a topic cannot have {%.40s}",
				part,
			)
		} else if i%2 == 0 && debezium.Escape(part, topicMarks) != part {
			return nil, problem.Newf(
				"use letters, digits, dots, hyphens and underscores",
				"a topic cannot have %.40q",
				part,
			)
		}
	}
	return template, err
}

// topicMarks are allowed in a topic's name by every service.
const topicMarks = "._-"

// placeOf returns what a template's name stands for, if it is one of a table's names.
func placeOf(name, database string, table *change.Table) (string, bool) {
	text, known := map[string]string{"database": database, "schema": table.Shown().Schema, "table": table.Shown().Name.Name, "partition": table.Name.Name}[strings.ToLower(name)]
	return text, known
}

// topicOf returns a table's topic. With nil it returns what all of them start with, and whether that is all there is.
func (t Template) topicOf(database string, table *change.Table) (topic string, whole bool) {
	for i, part := range t {
		if i%2 == 1 && table == nil && !strings.EqualFold(part, "database") {
			return cmp.Or(strings.TrimRight(topic, topicMarks), "cdc"), false
		} else if i%2 == 1 {
			part, _ = placeOf(part, database, cmp.Or(table, &change.Table{}))
			part = debezium.Escape(part, "_-")
		}
		topic += part
	}
	return topic, true
}

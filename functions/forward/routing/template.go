package routing

import (
	"cmp"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/problem"
)

// DefaultTopic is where a table's events go unless the settings say otherwise.
const DefaultTopic = "cdc.{database}.{schema}.{table}"

// TopicPunctuation is what every service allows in a topic's name, besides letters and digits.
const TopicPunctuation = "._-"

// Template is text with {placeholders} in it.
type Template []segment

// segment is literal text, or the name of a placeholder.
type segment struct {
	text          string
	isPlaceholder bool
}

// ParseTemplate reads a template. It takes {{ and }} for literal braces.
func ParseTemplate(text string) (Template, error) {
	rest := strings.TrimSpace(text)
	if rest == "" {
		return nil, problem.Newf("write one such as user:{id}", "a template is empty")
	}

	var template Template
	for rest != "" {
		switch {
		case strings.HasPrefix(rest, "{{"), strings.HasPrefix(rest, "}}"):
			template = template.appendLiteral(rest[:1])
			rest = rest[2:]
		case rest[0] != '{' && rest[0] != '}':
			template = template.appendLiteral(rest[:1])
			rest = rest[1:]
		default:
			name, after, closed := strings.Cut(rest[1:], "}")
			name = strings.TrimSpace(name)
			if rest[0] == '}' || !closed || name == "" || strings.Contains(name, "{") {
				return nil, problem.Newf("write a name as {name}, and a brace twice",
					"%.80q has a brace that does not belong to a name", text)
			}
			template = append(template, segment{text: name, isPlaceholder: true})
			rest = after
		}
	}
	return template, nil
}

func (t Template) appendLiteral(text string) Template {
	last := len(t) - 1
	if last < 0 || t[last].isPlaceholder {
		return append(t, segment{text: text})
	}
	t[last].text += text
	return t
}

// ParseTopic reads a template, and checks that it gives valid names of topics.
func ParseTopic(text string) (Template, error) {
	template, err := ParseTemplate(text)
	if err != nil {
		return nil, err
	}
	for _, s := range template {
		if s.isPlaceholder && !isTablePlaceholder(s.text) {
			return nil, problem.Newf("use {database}, {schema}, {table} or {partition}",
				"a topic cannot have {%.40s}", s.text)
		}
		if !s.isPlaceholder && debezium.Escape(s.text, TopicPunctuation) != s.text {
			return nil, problem.Newf("use letters, digits, dots, hyphens and underscores",
				"a topic cannot have %.40q", s.text)
		}
	}
	return template, nil
}

// tablePlaceholder returns the value of a placeholder that depends on the table alone, and false for any other.
func tablePlaceholder(name, database string, table *change.Table) (string, bool) {
	switch strings.ToLower(name) {
	case "database":
		return database, true
	case "schema":
		return table.RootTable().Schema, true
	case "table":
		return table.RootTable().Name.Name, true
	case "partition":
		return table.Name.Name, true
	}
	return "", false
}

func isTablePlaceholder(name string) bool {
	_, known := tablePlaceholder(name, "", &change.Table{})
	return known
}

// topic returns the topic of a table.
func (t Template) topic(database string, table *change.Table) string {
	var topic strings.Builder
	for _, s := range t {
		if s.isPlaceholder {
			value, _ := tablePlaceholder(s.text, database, table)
			topic.WriteString(debezium.Escape(value, "_-"))
		} else {
			topic.WriteString(s.text)
		}
	}
	return topic.String()
}

// commonTopic returns what all tables' topics start with, and whether that is the whole of each.
func (t Template) commonTopic(database string) (topic string, isWhole bool) {
	for i, s := range t {
		if s.isPlaceholder && !strings.EqualFold(s.text, "database") {
			prefix := t[:i].topic(database, &change.Table{})
			return cmp.Or(strings.TrimRight(prefix, TopicPunctuation), "cdc"), false
		}
	}
	return t.topic(database, &change.Table{}), true
}

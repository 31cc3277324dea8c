// Package tablefilter chooses tables by patterns such as public.orders, audit.* or "Odd.Name".
package tablefilter

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// Separator stands between schema and table in the text that an Expression matches, since names may hold dots.
const Separator = "\x1f"

const (
	separator = `\037`
	anyLetter = `[^\037]`
	maxLength = 1000
)

// Pattern matches table names. * is any text and ? any one letter. Outside double quotes letter case is ignored.
// Without a schema it matches in every schema.
type Pattern struct {
	text       string
	expression *regexp.Regexp
}

func (p Pattern) String() string { return p.text }

// Matches reports whether the pattern matches a table.
func (p Pattern) Matches(name change.Name) bool {
	return p.expression.MatchString(name.Schema + Separator + name.Name)
}

// Patterns match what any of them matches.
type Patterns []Pattern

// Parse reads patterns. Each text may hold several, separated by commas.
func Parse(texts []string) (Patterns, error) {
	var patterns Patterns
	for _, list := range texts {
		for _, text := range splitOutsideQuotes(list, ',') {
			if text == "" {
				continue
			}
			pattern, err := parse(text)
			if err != nil {
				return nil, problem.Newf(
					`write it as schema.table, with double quotes around a name that holds a dot or comma`,
					"table pattern %.80q %w",
					text,
					err,
				)
			}
			patterns = append(patterns, pattern)
		}
	}
	return patterns, nil
}

func splitOutsideQuotes(text string, at rune) []string {
	var parts []string
	start := 0
	quoted := false
	for i, letter := range text {
		if letter == '"' {
			quoted = !quoted
		} else if letter == at && !quoted {
			parts = append(parts, strings.TrimSpace(text[start:i]))
			start = i + 1
		}
	}
	return append(parts, strings.TrimSpace(text[start:]))
}

func parse(text string) (Pattern, error) {
	parts := splitOutsideQuotes(text, '.')
	switch {
	case len(text) > maxLength:
		return Pattern{}, fmt.Errorf("is longer than %d bytes", maxLength)
	case strings.Count(text, `"`)%2 != 0:
		return Pattern{}, fmt.Errorf("has an unclosed quote")
	case len(parts) > 2:
		return Pattern{}, fmt.Errorf("has more than one dot")
	case slices.Contains(parts, ""):
		return Pattern{}, fmt.Errorf("has an empty name")
	case len(parts) == 1:
		parts = []string{"*", parts[0]}
	}
	expression, err := regexp.Compile("^" + translate(parts[0]) + separator + translate(parts[1]) + "$")
	return Pattern{text, expression}, err
}

func translate(glob string) string {
	var expression strings.Builder
	quoted := false
	for letters := []rune(glob); len(letters) > 0; letters = letters[1:] {
		letter := letters[0]
		lower := unicode.ToLower(letter)
		upper := unicode.ToUpper(letter)
		switch {
		case letter == '"' && quoted && len(letters) > 1 && letters[1] == '"':
			expression.WriteByte('"')
			letters = letters[1:]
		case letter == '"':
			quoted = !quoted
		case letter == '*' && !quoted:
			expression.WriteString(anyLetter + "*")
		case letter == '?' && !quoted:
			expression.WriteString(anyLetter)
		case lower != upper && !quoted:
			fmt.Fprintf(&expression, "(?:%c|%c)", lower, upper)
		default:
			expression.WriteString(regexp.QuoteMeta(string(letter)))
		}
	}
	return expression.String()
}

// Match reports whether any pattern matches any of a table's names: its own, or its root's.
func (ps Patterns) Match(names ...change.Name) bool {
	return slices.ContainsFunc(ps, func(p Pattern) bool { return slices.ContainsFunc(names, p.Matches) })
}

// Expression returns one regular expression for all the patterns, in the syntax that Go and PostgreSQL share.
func (ps Patterns) Expression() string {
	expressions := make([]string, len(ps))
	for i, p := range ps {
		expressions[i] = p.expression.String()
	}
	return strings.Join(expressions, "|")
}

// Filter takes the tables that Include matches (all, if it is empty) and Exclude does not.
type Filter struct {
	Include, Exclude Patterns
}

// New parses both lists.
func New(include, exclude []string) (f Filter, err error) {
	if f.Include, err = Parse(include); err == nil {
		f.Exclude, err = Parse(exclude)
	}
	return f, err
}

// Takes reports whether a table with these names is wanted.
func (f Filter) Takes(names ...change.Name) bool {
	return (len(f.Include) == 0 || f.Include.Match(names...)) && !f.Exclude.Match(names...)
}

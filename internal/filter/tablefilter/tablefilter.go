// Package tablefilter chooses tables by patterns such as public.orders, audit.* or "Odd.Name". It serves --include,
// --exclude, --table and the keys of --tables. Its main type is Filter.
//
// Each pattern becomes a regular expression in the syntax that Go and PostgreSQL share, so that SQL in the source can
// apply the same filter.
package tablefilter

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// Separator stands between schema and table in the text that an Expression matches. A dot would not do, since names may
// contain dots.
const Separator = "\x1f"

const (
	// separatorExpression is Separator as a regular expression, and anyLetter matches any other character.
	separatorExpression = `\037`
	anyLetter           = `[^\037]`

	maxLength = 1000
)

// Pattern matches table names. In it, * stands for any text and ? for any one character, and letter case is ignored.
// Text in double quotes is literal. A pattern without a schema matches in every schema.
type Pattern struct {
	text       string
	expression *regexp.Regexp
	// name is the table that a pattern with no wildcard spells, and is zero otherwise. Its schema may be empty.
	name change.Name
}

// String returns the pattern as it was typed.
func (p Pattern) String() string { return p.text }

// Matches reports whether the pattern matches a table.
func (p Pattern) Matches(name change.Name) bool {
	return p.expression.MatchString(name.Schema + Separator + name.Name)
}

// IsLiteral reports whether the pattern has no wildcard.
func (p Pattern) IsLiteral() bool { return p.name.Name != "" }

// Overlaps reports whether the pattern matches a table that a literal one does.
func (p Pattern) Overlaps(literal Pattern) bool {
	if literal.name.Schema != "" {
		return p.Matches(literal.name)
	}
	parts := splitOutsideQuotes(p.text, '.')
	inAnySchema, err := parse(parts[len(parts)-1])
	return err == nil && inAnySchema.Matches(literal.name)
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
				const fix = "write it as schema.table, with double quotes around a name that holds a dot or comma"
				return nil, problem.Newf(fix, "table pattern %.80q %w", text, err)
			}
			patterns = append(patterns, pattern)
		}
	}
	return patterns, nil
}

// splitOutsideQuotes splits text at each separator that is not in double quotes, and trims the parts.
func splitOutsideQuotes(text string, separator rune) []string {
	var parts []string
	start := 0
	quoted := false
	for i, letter := range text {
		if letter == '"' {
			quoted = !quoted
		} else if letter == separator && !quoted {
			parts = append(parts, strings.TrimSpace(text[start:i]))
			start = i + 1
		}
	}
	return append(parts, strings.TrimSpace(text[start:]))
}

// parse reads one pattern. Its errors continue a sentence whose subject is the pattern.
func parse(text string) (Pattern, error) {
	parts := splitOutsideQuotes(text, '.')
	switch {
	case len(text) > maxLength:
		return Pattern{}, fmt.Errorf("is longer than %d bytes", maxLength)
	case strings.Count(text, `"`)%2 != 0:
		return Pattern{}, errors.New("has an unclosed quote")
	case len(parts) > 2:
		return Pattern{}, errors.New("has more than one dot")
	case slices.Contains(parts, ""):
		return Pattern{}, errors.New("has an empty name")
	}

	schema := "*"
	if len(parts) == 2 {
		schema = parts[0]
	}
	table := parts[len(parts)-1]
	expression, err := regexp.Compile("^" + translate(schema) + separatorExpression + translate(table) + "$")
	return Pattern{text: text, expression: expression, name: literalName(parts)}, err
}

var quotedText = regexp.MustCompile(`"(?:[^"]|"")*"`)

// literalName returns the name that the parts of a pattern spell, or a zero one if they have a wildcard.
func literalName(parts []string) change.Name {
	unquote := func(quoted string) string { return strings.ReplaceAll(quoted[1:len(quoted)-1], `""`, `"`) }
	var name change.Name
	for _, part := range parts {
		if strings.ContainsAny(quotedText.ReplaceAllString(part, ""), "*?") {
			return change.Name{}
		}
		name = change.Name{Schema: name.Name, Name: quotedText.ReplaceAllStringFunc(part, unquote)}
	}
	return name
}

// translate turns the pattern for a schema or a table into a regular expression.
func translate(glob string) string {
	var expression strings.Builder
	letters := []rune(glob)
	quoted := false
	for i := 0; i < len(letters); i++ {
		letter := letters[i]
		isEscapedQuote := quoted && letter == '"' && i+1 < len(letters) && letters[i+1] == '"'
		switch {
		case isEscapedQuote:
			expression.WriteByte('"')
			i++
		case letter == '"':
			quoted = !quoted
		case quoted:
			expression.WriteString(regexp.QuoteMeta(string(letter)))
		case letter == '*':
			expression.WriteString(anyLetter + "*")
		case letter == '?':
			expression.WriteString(anyLetter)
		default:
			expression.WriteString(inEitherCase(letter))
		}
	}
	return expression.String()
}

// inEitherCase returns a regular expression for a character in upper or lower case. A flag such as (?i) would not do,
// since PostgreSQL applies it to the whole expression.
func inEitherCase(letter rune) string {
	lower := unicode.ToLower(letter)
	upper := unicode.ToUpper(letter)
	if lower == upper {
		return regexp.QuoteMeta(string(letter))
	}
	return fmt.Sprintf("(?:%c|%c)", lower, upper)
}

// Match reports whether any pattern matches any of a table's names: its own, or its root's.
func (ps Patterns) Match(names ...change.Name) bool {
	return slices.ContainsFunc(ps, func(p Pattern) bool { return slices.ContainsFunc(names, p.Matches) })
}

// Has reports whether one of the patterns is this one, perhaps in another spelling.
func (ps Patterns) Has(pattern Pattern) bool {
	return slices.ContainsFunc(ps, func(p Pattern) bool { return p.expression.String() == pattern.expression.String() })
}

// Literal returns the patterns that have no wildcard.
func (ps Patterns) Literal() Patterns {
	return slices.DeleteFunc(slices.Clone(ps), func(p Pattern) bool { return !p.IsLiteral() })
}

// Texts returns the patterns as they were typed.
func (ps Patterns) Texts() (texts []string) {
	for _, p := range ps {
		texts = append(texts, p.text)
	}
	return texts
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

// New parses the patterns of --include and --exclude.
func New(include, exclude []string) (Filter, error) {
	included, err := Parse(include)
	if err != nil {
		return Filter{}, err
	}
	excluded, err := Parse(exclude)
	if err != nil {
		return Filter{}, err
	}
	return Filter{Include: included, Exclude: excluded}, nil
}

// Takes reports whether a table with these names is wanted.
func (f Filter) Takes(names ...change.Name) bool {
	included := len(f.Include) == 0 || f.Include.Match(names...)
	return included && !f.Exclude.Match(names...)
}

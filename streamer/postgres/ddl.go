package postgres

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/waltrail/waltrail/streamer/privacy"
)

// The event trigger reports the client's whole query, which may have many statements. A marker should quote only the
// DDL, so this file has just enough of an SQL lexer to split a query and to blank its constants.

// maxDDL is the most bytes of DDL that a marker quotes.
const maxDDL = 16 << 10

// clientQuery is a query's statements. A migration may have thousands, and each is reported, so they are indexed.
type clientQuery struct {
	statements []string
	byTag      map[string]*taggedStatements
}

// taggedStatements are those of a query's statements that can be a command with one tag.
type taggedStatements struct {
	all []string
	// byWord has, for each word in lower case, the statements that contain it.
	byWord map[string][]string
	// byTable has the results so far.
	byTable map[string]string
}

func newClientQuery(text string) *clientQuery {
	return &clientQuery{statements: splitStatements(text), byTag: map[string]*taggedStatements{}}
}

// ddl returns the statements that can be the command with this tag on a table, or else just the tag. The others are
// left out because they may hold row values or passwords.
func (q *clientQuery) ddl(tag, table string) string {
	tagged := q.withTag(tag)
	if len(tagged.all) == 0 {
		return tag
	}
	if _, known := tagged.byTable[table]; !known {
		tagged.byTable[table] = joinDDL(tagged.naming(table))
	}
	return tagged.byTable[table]
}

func (q *clientQuery) withTag(tag string) *taggedStatements {
	if known := q.byTag[tag]; known != nil {
		return known
	}
	tagged := &taggedStatements{byWord: map[string][]string{}, byTable: map[string]string{}}
	for _, statement := range q.statements {
		if !matchesTag(statement, tag) {
			continue
		}
		tagged.all = append(tagged.all, statement)
		for _, word := range distinctWords(statement) {
			tagged.byWord[word] = append(tagged.byWord[word], statement)
		}
	}
	q.byTag[tag] = tagged
	return tagged
}

// naming returns the statements that name a table, or all of them if none does.
func (t *taggedStatements) naming(table string) []string {
	// A name such as "order 17" has several words, of which the rarest leaves the fewest statements to check.
	candidates := t.all
	words := distinctWords(table)
	for _, word := range words {
		if containing := t.byWord[word]; len(containing) < len(candidates) {
			candidates = containing
		}
	}

	if isOneWord := len(words) == 1 && len(words[0]) == len(table); !isOneWord {
		name := privacy.WordPattern(table)
		candidates = slices.DeleteFunc(slices.Clone(candidates), func(statement string) bool {
			return !name.MatchString(statement)
		})
	}
	if len(candidates) == 0 {
		return t.all
	}
	return candidates
}

// distinctWords returns a text's runs of letters, digits and underscores, in lower case.
func distinctWords(text string) []string {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsNumber(r) && r != '_'
	})
	slices.Sort(words)
	return slices.Compact(words)
}

// joinDDL joins statements, and cuts them off at maxDDL.
func joinDDL(statements []string) string {
	var ddl strings.Builder
	for i, statement := range statements {
		if i > 0 {
			ddl.WriteString(";\n")
		}
		ddl.WriteString(statement[:min(len(statement), maxDDL+1)])
		if ddl.Len() > maxDDL {
			return strings.ToValidUTF8(ddl.String()[:maxDDL], "") + "…"
		}
	}
	return ddl.String()
}

// matchesTag reports whether a statement starts as a command with this tag, such as "CREATE TABLE", does.
func matchesTag(statement, tag string) bool {
	tagWords := strings.Fields(tag)
	words := strings.Fields(strings.ToUpper(statement[:min(len(statement), 60)]))
	if len(tagWords) < 2 || len(words) < 2 || words[0] != tagWords[0] {
		return false
	}
	// The second word of the tag may come after UNLOGGED or the like.
	return slices.Contains(words[1:min(len(words), 3)], tagWords[1])
}

// blankValues replaces a query's strings and numbers with "?", and its comments with a space.
func blankValues(query string) string {
	// Whether \' ends a string depends on standard_conforming_strings, so nothing of such a query is safe to keep.
	if strings.Contains(query, `\'`) {
		return ""
	}

	var blanked strings.Builder
	for query != "" {
		length, blank := token(query)
		text := query[:length]
		isComment := blank && length > 1
		switch {
		case isComment:
			blanked.WriteByte(' ')
		case isConstant(text):
			blanked.WriteByte('?')
		default:
			blanked.WriteString(text)
		}
		query = query[length:]
	}
	return blanked.String()
}

// isConstant reports whether a token is a number or any kind of string.
func isConstant(text string) bool {
	first := text[0]
	isNumber := first >= '0' && first <= '9'
	isDollarQuoted := len(text) > 1 && first == '$'
	isEscaped := len(text) > 1 && first != '"' && text[1] == '\''
	return first == '\'' || isNumber || isDollarQuoted || isEscaped
}

var (
	dollarTag = regexp.MustCompile(`^\$(?:[\pL_][\pL\pN_]*)?\$`)
	word      = regexp.MustCompile(`^[\pL\pN_][\pL\pN_$]*`)
)

// splitStatements cuts a query at the semicolons outside quotes and comments.
// It drops each statement's leading comments.
func splitStatements(query string) []string {
	var statements []string
	start := 0
	for i := 0; i <= len(query); {
		if i == len(query) || query[i] == ';' {
			if statement := strings.TrimSpace(query[start:i]); statement != "" {
				statements = append(statements, statement)
			}
			start = i + 1
			i++
			continue
		}
		length, blank := token(query[i:])
		if blank && start == i {
			start += length
		}
		i += length
	}
	return statements
}

// token returns the length of the token that text starts with, and whether it is a space or comment.
func token(text string) (length int, blank bool) {
	through := func(from int, end string) int {
		if i := strings.Index(text[from:], end); i >= 0 {
			return from + i + len(end)
		}
		return len(text)
	}
	switch first := text[0]; {
	case first <= ' ':
		return 1, true
	case strings.HasPrefix(text, "--"):
		return through(2, "\n"), true
	case strings.HasPrefix(text, "/*"):
		return blockComment(text), true
	case first == '\'' || first == '"':
		return through(1, text[:1]), false
	case strings.HasPrefix(text, "E'") || strings.HasPrefix(text, "e'"):
		return escapedString(text), false
	}
	if tag := dollarTag.FindString(text); tag != "" {
		return through(len(tag), tag), false
	}
	return max(1, len(word.FindString(text))), false
}

// blockComment returns the length of the comment that text starts with. Such comments nest.
func blockComment(text string) int {
	depth := 0
	for i := 0; i+1 < len(text); i++ {
		switch text[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth--
			i++
			if depth == 0 {
				return i + 1
			}
		}
	}
	return len(text)
}

// escapedString returns the length of the E'…' string that text starts with.
func escapedString(text string) int {
	for i := 2; i < len(text); i++ {
		switch {
		case text[i] == '\\', strings.HasPrefix(text[i:], "''"):
			i++
		case text[i] == '\'':
			return i + 1
		}
	}
	return len(text)
}

package postgres

import (
	"slices"
	"strings"
	"unicode"

	"github.com/waltrail/waltrail/internal/codec/sqltext"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// The event trigger reports the client's whole query, which may have many statements. A marker should quote only the
// DDL that concerns its table, which this file picks out.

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
	return &clientQuery{statements: sqltext.Split(text), byTag: map[string]*taggedStatements{}}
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

package sqltext

import (
	"iter"
	"regexp"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

type kind int

const (
	// other is a keyword, a name or a symbol.
	other kind = iota
	space
	comment
	number
	text
	// ambiguous is a string that ends in \'. Whether that ends it depends on a setting of the server, so nothing that
	// follows can be told from a value.
	ambiguous
)

type token struct {
	kind kind
	text string
}

var (
	dollarTag = regexp.MustCompile(`^\$(?:[\pL_][\pL\pN_]*)?\$`)
	digits    = regexp.MustCompile(`^\d[\w.]*`)
	word      = regexp.MustCompile(`^[\pL\pN_][\pL\pN_$]*`)
)

// tokens yields a query's tokens, which add up to the query.
func tokens(query string, dialect change.Dialect) iter.Seq[token] {
	first := firstPostgresToken
	if dialect == change.MySQL {
		first = firstMySQLToken
	}
	return func(yield func(token) bool) {
		for query != "" {
			next := first(query)
			if !yield(next) {
				return
			}
			query = query[len(next.text):]
		}
	}
}

func firstPostgresToken(query string) token {
	switch {
	case strings.HasPrefix(query, "/*"):
		return token{comment, nestedComment(query)}
	case query[0] == '"':
		return token{other, through(query, 1, `"`)}
	case strings.HasPrefix(query, "E'") || strings.HasPrefix(query, "e'"):
		return token{text, escapedString(query)}
	}
	if tag := dollarTag.FindString(query); tag != "" {
		return token{text, through(query, len(tag), tag)}
	}
	return firstCommonToken(query)
}

func firstMySQLToken(query string) token {
	switch {
	case strings.HasPrefix(query, "/*"):
		return token{comment, through(query, 2, "*/")}
	case query[0] == '#':
		return token{comment, through(query, 1, "\n")}
	case query[0] == '`':
		return token{other, through(query, 1, "`")}
	case query[0] == '"':
		// This is a name under ANSI_QUOTES, but usually a string.
		return plainString(query)
	}
	return firstCommonToken(query)
}

func firstCommonToken(query string) token {
	switch {
	case query[0] <= ' ':
		return token{space, query[:1]}
	case strings.HasPrefix(query, "--"):
		return token{comment, through(query, 2, "\n")}
	case query[0] == '\'':
		return plainString(query)
	}
	if found := digits.FindString(query); found != "" {
		return token{number, found}
	}
	if found := word.FindString(query); found != "" {
		return token{other, found}
	}
	return token{other, query[:1]}
}

// through returns the query up to and including the first end at or behind from, or all of it if there is none.
func through(query string, from int, end string) string {
	if i := strings.Index(query[from:], end); i >= 0 {
		return query[:from+i+len(end)]
	}
	return query
}

// plainString returns the string that the query starts with. A doubled quote makes two of them.
func plainString(query string) token {
	quote := query[:1]
	found := through(query, 1, quote)
	if strings.HasSuffix(found, `\`+quote) {
		return token{ambiguous, found}
	}
	return token{text, found}
}

// nestedComment returns the block comment that the query starts with.
func nestedComment(query string) string {
	depth := 0
	for i := 0; i+1 < len(query); i++ {
		switch query[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth--
			i++
			if depth == 0 {
				return query[:i+1]
			}
		}
	}
	return query
}

// escapedString returns the E'…' string that the query starts with.
func escapedString(query string) string {
	for i := 2; i < len(query); i++ {
		switch {
		case query[i] == '\\', strings.HasPrefix(query[i:], "''"):
			i++
		case query[i] == '\'':
			return query[:i+1]
		}
	}
	return query
}

package postgres

import (
	"regexp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/streamer/privacy"
)

const maxDDL = 16 << 10

// extractDDL returns the statements of a query that can be the command with this tag on a table, or else just the tag.
// The rest of the query is left out because it may hold row values or passwords.
func extractDDL(query []string, tag, table string) string {
	tagWords := strings.Fields(tag)
	var kept []string
	for _, statement := range query {
		words := strings.Fields(strings.ToUpper(statement[:min(len(statement), 60)]))
		// The second word of the tag may come after UNLOGGED or the like.
		if len(tagWords) > 1 && len(words) > 1 && words[0] == tagWords[0] &&
			slices.Contains(words[1:min(len(words), 3)], tagWords[1]) {
			kept = append(kept, statement)
		}
	}
	if len(kept) == 0 {
		return tag
	}
	if len(kept) > 1 {
		named := privacy.Mention(table)
		if naming := slices.DeleteFunc(
			slices.Clone(kept),
			func(statement string) bool { return !named.MatchString(statement) },
		); len(
			naming,
		) > 0 {
			kept = naming
		}
	}
	ddl := strings.Join(kept, ";\n")
	if len(ddl) > maxDDL {
		return strings.ToValidUTF8(ddl[:maxDDL], "") + "…"
	}
	return ddl
}

// blankValues takes the strings, numbers and comments out of a query.
func blankValues(query string) string {
	// Where such a string ends depends on a setting of the session.
	if strings.Contains(query, `\'`) {
		return ""
	}
	var blanked strings.Builder
	for query != "" {
		length, blank := token(query)
		switch text := query[:length]; {
		case blank && length > 1:
			blanked.WriteByte(' ')
		case text[0] == '\'',
			text[0] >= '0' && text[0] <= '9',
			length > 1 && (text[0] == '$' || text[0] != '"' && text[1] == '\''):
			blanked.WriteByte('?')
		default:
			blanked.WriteString(text)
		}
		query = query[length:]
	}
	return blanked.String()
}

var (
	dollarTag = regexp.MustCompile(`^\$(?:[\pL_][\pL\pN_]*)?\$`)
	word      = regexp.MustCompile(`^[\pL\pN_][\pL\pN_$]*`)
)

// splitStatements cuts a query at semicolons outside quotes and comments, and drops each statement's leading comments.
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

func blockComment(text string) int {
	depth := 0
	for i := 0; i+1 < len(text); i++ {
		switch text[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth = depth - 1
			i++
			if depth == 0 {
				return i + 1
			}
		}
	}
	return len(text)
}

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

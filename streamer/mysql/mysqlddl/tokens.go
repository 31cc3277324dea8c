package mysqlddl

import (
	"regexp"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

// Mode has the bits of sql_mode.
type Mode uint64

const (
	ansiQuotes         Mode = 1 << 2
	msSQL              Mode = 1 << 10
	noBackslashEscapes Mode = 1 << 20
)

// token is a word, a sign, or with quoted a name or a string.
type token struct {
	text   string
	quoted bool
}

func isWordByte(b byte) bool {
	return b >= 0x80 || b == '_' || b == '$' || b >= '0' && b <= '9' || b|0x20 >= 'a' && b|0x20 <= 'z'
}

// The server spoils the mark of a versioned comment that it has not run.
var executable = regexp.MustCompile(`^/\*M?!\d*`)

func tokenize(text string, mode Mode) (list tokens) {
	for text != "" {
		switch first := text[0]; {
		case first <= ' ':
			text = text[1:]
		case first == '#', strings.HasPrefix(text, "--") && (len(text) == 2 || text[2] <= ' '):
			_, text, _ = strings.Cut(text, "\n")
		case strings.HasPrefix(text, "*/"):
			text = text[2:]
		case strings.HasPrefix(text, "/*"):
			if mark := executable.FindString(text[:min(len(text), 12)]); mark != "" {
				text = text[len(mark):]
			} else {
				_, text, _ = strings.Cut(text[2:], "*/")
			}
		case first == '`', first == '"', first == '\'', first == '[' && mode&msSQL != 0:
			var content string
			content, text = unquote(
				text,
				mode&noBackslashEscapes == 0 && (first == '\'' || first == '"' && mode&ansiQuotes == 0),
			)
			list = append(list, token{content, true})
		default:
			size := 1
			for isWordByte(first) && size < len(text) && isWordByte(text[size]) {
				size++
			}
			list = append(list, token{text: text[:size]})
			text = text[size:]
		}
	}
	return list
}

func unquote(text string, backslashes bool) (content, rest string) {
	var unquoted []byte
	end := text[0]
	if end == '[' {
		end = ']'
	}
	for i := 1; i < len(text); i++ {
		if i+1 < len(text) && (backslashes && text[i] == '\\' || text[i] == end && text[i+1] == end) {
			i++
		} else if text[i] == end {
			return string(unquoted), text[i+1:]
		}
		unquoted = append(unquoted, text[i])
	}
	return string(unquoted), ""
}

// tokens are what is left to read.
type tokens []token

// take reads the first of the phrases that comes next.
func (t *tokens) take(phrases ...string) bool {
	for _, phrase := range phrases {
		rest := *t
		matches := true
		for word := range strings.FieldsSeq(phrase) {
			if matches = len(rest) > 0 && !rest[0].quoted && strings.EqualFold(rest[0].text, word); !matches {
				break
			}
			rest = rest[1:]
		}
		if matches {
			*t = rest
			return true
		}
	}
	return false
}

// seek reads up to and including the first place where one of the phrases stands, or else everything.
func (t *tokens) seek(phrases ...string) bool {
	for ; len(*t) > 0; *t = (*t)[1:] {
		if t.take(phrases...) {
			return true
		}
	}
	return false
}

func has(t tokens, phrases ...string) bool { return t.seek(phrases...) }

func (t *tokens) word() (text string) {
	if len(*t) > 0 {
		text = (*t)[0].text
		*t = (*t)[1:]
	}
	return text
}

func (t *tokens) name(schema string) change.Name {
	t.take(".")
	name := change.Name{Schema: schema, Name: t.word()}
	if t.take(".") {
		name.Schema = name.Name
		name.Name = t.word()
	}
	return name
}

// list reads items with commas between them, up to and including a bracket that it has not opened.
func (t *tokens) list() (items []tokens) {
	all := *t
	start := 0
	depth := 0
	for len(*t) > 0 {
		switch at := len(all) - len(*t); {
		case t.take("("):
			depth++
		case t.take(")"):
			depth--
			if depth < 0 {
				return append(items, all[start:at])
			}
		case depth == 0 && t.take(","):
			items = append(items, all[start:at])
			start = at + 1
		default:
			t.word()
		}
	}
	return append(items, all[start:])
}

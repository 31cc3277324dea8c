package mysqlddl

import (
	"regexp"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

// Mode holds the bits of the sql_mode that a statement ran under.
type Mode uint64

// These modes change what a statement means.
const (
	ansiQuotes         Mode = 1 << 2
	oracle             Mode = 1 << 9
	msSQL              Mode = 1 << 10
	maxDB              Mode = 1 << 12
	noBackslashEscapes Mode = 1 << 20
	strictModes        Mode = 1<<21 | 1<<22
	// emptyStringIsNull is MariaDB's. MySQL has another use for the bit.
	emptyStringIsNull Mode = 1 << 32
)

// ParseMode reads a value of sql_mode, as far as it bears on ProgramWrites.
func ParseMode(text string) (mode Mode) {
	bits := map[string]Mode{
		"ANSI_QUOTES": ansiQuotes, "ORACLE": oracle, "MSSQL": msSQL, "NO_BACKSLASH_ESCAPES": noBackslashEscapes,
	}
	for name := range strings.SplitSeq(text, ",") {
		mode |= bits[name]
	}
	return mode
}

// token is a word, a punctuation mark or, if quoted is set, the content of a quoted name or string.
type token struct {
	text   string
	quoted bool
	// isString means that the quotes are a string's, and inexact that its value may not be its text.
	isString, inexact bool
}

func isWordByte(b byte) bool {
	isLetter := 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z'
	isDigit := '0' <= b && b <= '9'
	return isLetter || isDigit || b == '_' || b == '$' || b >= 0x80
}

// executableComment matches the start of a versioned comment, such as /*!80030, whose content is part of the statement.
// The version needs no check: the server overwrites the ! of a comment that it has not run.
var executableComment = regexp.MustCompile(`^/\*M?!\d*`)

// maxCommentStart is how many bytes executableComment needs to see.
const maxCommentStart = 12

// tokenize splits a statement into tokens, and drops its white space and comments.
func tokenize(text string, mode Mode) tokens {
	var list tokens
	for text != "" {
		switch first := text[0]; {
		case first <= ' ':
			text = text[1:]
		case startsLineComment(text):
			_, text, _ = strings.Cut(text, "\n")
		case strings.HasPrefix(text, "*/"):
			// This ends an executable comment.
			text = text[2:]
		case strings.HasPrefix(text, "/*"):
			text = skipComment(text)
		case first == '`', first == '"', first == '\'', first == '[' && mode&msSQL != 0:
			var quoted token
			quoted, text = cutQuoted(text, mode)
			list = append(list, quoted)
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

func startsLineComment(text string) bool {
	if rest, dashes := strings.CutPrefix(text, "--"); dashes {
		return rest == "" || rest[0] <= ' '
	}
	return text[0] == '#'
}

// skipComment returns what follows a plain comment, or what follows the start of an executable one.
func skipComment(text string) string {
	if start := executableComment.FindString(text[:min(len(text), maxCommentStart)]); start != "" {
		return text[len(start):]
	}
	_, rest, _ := strings.Cut(text[2:], "*/")
	return rest
}

// cutQuoted returns the quoted name or string that text starts with, and the rest.
func cutQuoted(text string, mode Mode) (token, string) {
	isString := text[0] == '\'' || text[0] == '"' && mode&ansiQuotes == 0
	// In a name a backslash never escapes the next byte.
	backslashes := isString && mode&noBackslashEscapes == 0
	content, rest := unquote(text, backslashes)
	hasEscape := backslashes && strings.Contains(text[:len(text)-len(rest)], `\`)
	mayBeNull := content == "" && mode&emptyStringIsNull != 0
	return token{text: content, quoted: true, isString: isString, inexact: hasEscape || mayBeNull}, rest
}

// unquote reads the quoted name or string that text starts with.
func unquote(text string, backslashes bool) (content, rest string) {
	var unquoted []byte
	end := text[0]
	if end == '[' {
		end = ']'
	}
	for i := 1; i < len(text); i++ {
		hasNext := i+1 < len(text)
		isEscape := hasNext && backslashes && text[i] == '\\'
		isDoubledQuote := hasNext && text[i] == end && text[i+1] == end
		if isEscape || isDoubledQuote {
			i++
		} else if text[i] == end {
			return string(unquoted), text[i+1:]
		}
		unquoted = append(unquoted, text[i])
	}
	return string(unquoted), ""
}

// tokens is the unread rest of a statement. Methods with a pointer receiver consume what they read, so a copy looks
// ahead. A phrase is a run of keywords with spaces between them, and matches unquoted tokens in any letter case.
type tokens []token

// take consumes the first of the phrases that comes next, and reports whether any did.
func (t *tokens) take(phrases ...string) bool {
	for _, phrase := range phrases {
		if rest, found := t.cutPhrase(phrase); found {
			*t = rest
			return true
		}
	}
	return false
}

func (t tokens) cutPhrase(phrase string) (rest tokens, found bool) {
	for word := range strings.FieldsSeq(phrase) {
		if len(t) == 0 || t[0].quoted || !strings.EqualFold(t[0].text, word) {
			return nil, false
		}
		t = t[1:]
	}
	return t, true
}

// seek consumes up to and including the first occurrence of any of the phrases. If there is none, it consumes
// everything and returns false.
func (t *tokens) seek(phrases ...string) bool {
	for ; len(*t) > 0; *t = (*t)[1:] {
		if t.take(phrases...) {
			return true
		}
	}
	return false
}

// seekOutsideBrackets is seek, but skips what is in brackets.
func (t *tokens) seekOutsideBrackets(phrase string) bool {
	for len(*t) > 0 {
		switch {
		case t.take(phrase):
			return true
		case t.take("("):
			t.list()
		default:
			t.word()
		}
	}
	return false
}

// skip consumes any of the phrases, for as long as one comes next.
func (t *tokens) skip(phrases ...string) {
	for more := true; more; {
		more = t.take(phrases...)
	}
}

// startsWith reports whether any of the phrases comes next.
func (t tokens) startsWith(phrases ...string) bool { return t.take(phrases...) }

// upTo returns the tokens before the first occurrence of a phrase, or all if there is none.
func (t tokens) upTo(phrase string) tokens {
	for i := range t {
		if t[i:].startsWith(phrase) {
			return t[:i]
		}
	}
	return t
}

// contains reports whether any of the phrases occurs.
func (t tokens) contains(phrases ...string) bool { return t.seek(phrases...) }

// word consumes one token and returns its text, or "" at the end.
func (t *tokens) word() (text string) {
	if len(*t) > 0 {
		text = (*t)[0].text
		*t = (*t)[1:]
	}
	return text
}

// name consumes a table's name, which belongs to schema unless it is qualified.
func (t *tokens) name(schema string) change.Name {
	t.take(".")
	name := change.Name{Schema: schema, Name: t.word()}
	if t.take(".") {
		name.Schema = name.Name
		name.Name = t.word()
	}
	return name
}

// list consumes comma-separated items, up to the end or to a closing bracket that it has not opened.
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

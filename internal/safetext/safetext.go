// Package safetext makes text safe to show. Names and values come from the source, where anyone may have chosen them,
// and a line break or a terminal's escape code in one must not forge a line of the output.
//
// Package cli passes every result, error and log line through Lines. That cannot tell a name's line break from the
// layout's, so whatever puts a name into text of several lines passes the name through Quote or Join.
package safetext

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Quote returns text as it is, or quoted if it has a character that cannot be printed.
func Quote(text string) string {
	unprintable := func(letter rune) bool { return !unicode.IsPrint(letter) }
	if strings.ContainsFunc(text, unprintable) || !utf8.ValidString(text) {
		return strconv.Quote(text)
	}
	return text
}

// IsControl reports whether a character moves the cursor, starts an escape code, or changes the direction of text.
func IsControl(letter rune) bool {
	return unicode.IsControl(letter) || unicode.In(letter, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Line replaces each control character with an escape such as \u001b, and each byte that is not UTF-8 with U+FFFD.
func Line(text string) string {
	var safe strings.Builder
	for _, letter := range text {
		if IsControl(letter) {
			fmt.Fprintf(&safe, `\u%04x`, letter)
		} else {
			safe.WriteRune(letter)
		}
	}
	return safe.String()
}

// Lines is Line for each line of a text. Compact JSON keeps its meaning.
func Lines(text string) string { return Join(strings.Split(text, "\n")) }

// Join passes each line through Line, and joins them with line breaks.
func Join(lines []string) string {
	safe := make([]string, len(lines))
	for i, line := range lines {
		safe[i] = Line(line)
	}
	return strings.Join(safe, "\n")
}

package tablefilter

import (
	"regexp"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

var plainWord = regexp.MustCompile(`^[a-z0-9_]+$`)

// Quote returns a pattern for just this table.
func Quote(name change.Name) string { return QuoteWord(name.Schema) + "." + QuoteWord(name.Name) }

// QuoteWord returns the name of a schema, a table or a column, in double quotes unless it is a plain word.
func QuoteWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return `"` + strings.ReplaceAll(word, `"`, `""`) + `"`
}

package find

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Match says how a text holds a value. A higher one is closer.
type Match int

// The matches.
const (
	None Match = iota
	// Partial is inside a longer word or address, as ann@example.com is in joann@example.com.
	Partial
	Whole
)

const (
	// hashBase is the multiplier of the rolling hash.
	hashBase = 16777619
	// filterSize is the number of entries in Values.mayStart.
	filterSize = 1 << 18
	// maxEscapeDepth is how many layers of escapes are undone, as in JSON inside a JSON string.
	maxEscapeDepth = 4
	// addressJoiners are the characters that an e-mail address has between its words.
	addressJoiners = "._-+"
)

// Values looks for some values inside texts, in any letter case. It rolls a hash over the text, as Rabin and Karp do,
// so its time hardly depends on the number of values. It is not safe for concurrent use.
type Values struct {
	// given has the values as they were typed, and folded has them without letter case.
	given  []string
	folded map[string]bool
	// window is the length of the shortest value, and power is hashBase to that power.
	window int
	power  uint32
	// lengths has the lengths of the values by the hash of their first window. MayStart is a quick test for its keys.
	lengths  map[uint32][]int
	mayStart []bool
	// buffer is reused for each text.
	buffer []byte
}

// NewValues prepares a search. It ignores the spaces around a value, and values that have nothing else.
func NewValues(values []string) *Values {
	v := &Values{folded: map[string]bool{}, lengths: map[uint32][]int{}, mayStart: make([]bool, filterSize), power: 1}
	for _, value := range values {
		value = strings.TrimSpace(value)
		if value == "" {
			continue
		}
		v.given = append(v.given, value)
		folded := string(appendFolded(nil, []byte(value)))
		v.folded[folded] = true
		// SQL's literals and composite values double their quotes.
		v.folded[strings.NewReplacer(`'`, `''`, `"`, `""`).Replace(folded)] = true
		if v.window == 0 || len(folded) < v.window {
			v.window = len(folded)
		}
	}

	for range v.window {
		v.power *= hashBase
	}
	for value := range v.folded {
		var hash uint32
		for _, b := range []byte(value[:v.window]) {
			hash = hash*hashBase + uint32(b)
		}
		v.mayStart[hash%filterSize] = true
		if !slices.Contains(v.lengths[hash], len(value)) {
			v.lengths[hash] = append(v.lengths[hash], len(value))
		}
	}
	return v
}

// IsEmpty reports whether there is nothing to look for.
func (v *Values) IsEmpty() bool { return len(v.given) == 0 }

// In returns the closest match in a text, as it is and with its escapes undone.
func (v *Values) In(text []byte) Match {
	best := v.inPlain(text)
	for depth := 0; best != Whole && depth < maxEscapeDepth; depth++ {
		plainer := unescape(text)
		if bytes.Equal(plainer, text) {
			break
		}
		text = plainer
		best = max(best, v.inPlain(text))
	}
	return best
}

func (v *Values) inPlain(text []byte) Match {
	v.buffer = appendFolded(v.buffer[:0], text)
	text = v.buffer

	best := None
	var hash uint32
	for i, b := range text {
		hash = hash*hashBase + uint32(b)
		start := i + 1 - v.window
		if start > 0 {
			hash -= v.power * uint32(text[start-1])
		}
		if start < 0 || !v.mayStart[hash%filterSize] {
			continue
		}
		for _, length := range v.lengths[hash] {
			end := start + length
			if end > len(text) || !v.folded[string(text[start:end])] {
				continue
			}
			if standsAlone(text[:start], text[start:end], text[end:]) {
				return Whole
			}
			best = Partial
		}
	}
	return best
}

// appendFolded appends a text with every letter in one case. Going through upper case unites the forms of sigma.
func appendFolded(folded, text []byte) []byte {
	for len(text) > 0 {
		b := text[0]
		if b >= utf8.RuneSelf {
			letter, size := utf8.DecodeRune(text)
			folded = utf8.AppendRune(folded, unicode.ToLower(unicode.ToUpper(letter)))
			text = text[size:]
			continue
		}
		if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		folded = append(folded, b)
		text = text[1:]
	}
	return folded
}

// standsAlone reports whether the text on neither side of a value continues it.
func standsAlone(before, value, after []byte) bool {
	if bytes.ContainsRune(value, '@') {
		if last := len(before) - 1; last >= 0 && strings.IndexByte(addressJoiners, before[last]) >= 0 {
			before = before[:last]
		}
		if len(after) > 0 && (after[0] == '.' || after[0] == '-') {
			after = after[1:]
		}
	}
	return !formOneWord(before, value) && !formOneWord(value, after)
}

func formOneWord(left, right []byte) bool {
	last, _ := utf8.DecodeLastRune(left)
	first, _ := utf8.DecodeRune(right)
	return isInWord(last) && isInWord(first)
}

// isInWord is false for the scripts that put no space around a name.
func isInWord(r rune) bool {
	unspaced := unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Thai)
	return (unicode.IsLetter(r) || unicode.IsDigit(r)) && !unspaced
}

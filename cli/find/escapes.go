package find

import (
	"bytes"
	"encoding/hex"
	"html"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// unescape undoes one layer of the escapes of JSON, URLs and HTML, in a text of any kind. What is no escape stays.
func unescape(text []byte) []byte {
	if !bytes.ContainsAny(text, `\%&`) {
		return text
	}
	plain := make([]byte, 0, len(text))
	for len(text) > 0 {
		plain, text = appendNext(plain, text)
	}
	return []byte(html.UnescapeString(string(plain)))
}

// appendNext moves the first escape or byte of text to plain.
func appendNext(plain, text []byte) (longer, rest []byte) {
	if text[0] != '%' && text[0] != '\\' {
		return append(plain, text[0]), text[1:]
	}
	if b, rest, found := cutHex(text, "%", 1); found {
		return append(plain, byte(b)), rest
	}
	if unit, rest, found := cutHex(text, `\u`, 2); found {
		if second, afterPair, found := cutHex(rest, `\u`, 2); found && utf16.IsSurrogate(unit) {
			return utf8.AppendRune(plain, utf16.DecodeRune(unit, second)), afterPair
		}
		return utf8.AppendRune(plain, unit), rest
	}
	if text[0] == '\\' && len(text) > 1 {
		if i := strings.IndexByte(`"\/bfnrt`, text[1]); i >= 0 {
			return append(plain, "\"\\/\b\f\n\r\t"[i]), text[2:]
		}
	}
	return append(plain, text[0]), text[1:]
}

// cutHex reads a prefix, and then a number of so many bytes in hex.
func cutHex(text []byte, prefix string, size int) (number rune, rest []byte, found bool) {
	digits, hasPrefix := bytes.CutPrefix(text, []byte(prefix))
	if !hasPrefix || len(digits) < 2*size {
		return 0, text, false
	}
	decoded, err := hex.AppendDecode(nil, digits[:2*size])
	if err != nil {
		return 0, text, false
	}
	for _, b := range decoded {
		number = number<<8 | rune(b)
	}
	return number, digits[2*size:], true
}

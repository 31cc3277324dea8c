package pgtext

import (
	"bytes"
)

// SplitArray calls visit for each element of a one-dimensional array, whatever its bounds. The element is valid only
// during the call. For any other text SplitArray reports false, possibly after some visits. With delimiter 0, the array
// has at most one element.
func SplitArray(text []byte, delimiter byte, visit func(element []byte, null bool)) bool {
	// An array that does not start at index 1 is written with its bounds, as in [0:1]={7,8}.
	if len(text) > 0 && text[0] == '[' {
		_, text, _ = bytes.Cut(text, []byte("="))
	}
	inBraces := len(text) >= 2 && text[0] == '{' && text[len(text)-1] == '}'
	if !inBraces || text[1] == '{' {
		return false
	}

	var unquoted []byte
	rest := text[1 : len(text)-1]
	for len(rest) > 0 {
		if rest[0] == '"' {
			var closed bool
			unquoted, rest, closed = cutQuoted(unquoted[:0], rest)
			if !closed {
				return false
			}
			visit(unquoted, false)
		} else {
			end := bytes.IndexByte(rest, delimiter)
			if end < 0 {
				end = len(rest)
			}
			visit(rest[:end], string(rest[:end]) == "NULL")
			rest = rest[end:]
		}

		if len(rest) == 0 {
			break
		}
		// What is left must be a delimiter and another element.
		if rest[0] != delimiter || len(rest) == 1 {
			return false
		}
		rest = rest[1:]
	}
	return true
}

// cutQuoted appends the quoted element at the start of text to buffer, without its quotes and escapes.
func cutQuoted(buffer, text []byte) (element, rest []byte, closed bool) {
	for i := 1; i < len(text); i++ {
		if text[i] == '"' {
			return buffer, text[i+1:], true
		}
		if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		buffer = append(buffer, text[i])
	}
	return buffer, nil, false
}

// AppendElement writes an array's element, quoted if PostgreSQL would quote it.
func AppendElement(text, element []byte, delimiter byte) []byte {
	if !needsQuotes(element, delimiter) {
		return append(text, element...)
	}

	text = append(text, '"')
	for _, b := range element {
		if b == '"' || b == '\\' {
			text = append(text, '\\')
		}
		text = append(text, b)
	}
	return append(text, '"')
}

func needsQuotes(element []byte, delimiter byte) bool {
	return len(element) == 0 ||
		bytes.EqualFold(element, []byte("NULL")) ||
		bytes.ContainsAny(element, "\"\\{} \t\n\r\v\f") ||
		bytes.IndexByte(element, delimiter) >= 0
}

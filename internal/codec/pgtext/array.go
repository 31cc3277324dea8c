// Package pgtext reads and writes values in the text that PostgreSQL gives them under pgconnect.TextSettings.
package pgtext

import (
	"bytes"
)

// SplitArray visits the elements of a one-dimensional array, whatever its bounds. It reports false for
// any other text, possibly after some visits. With delimiter 0, the array has at most one element.
func SplitArray(text []byte, delimiter byte, visit func(element []byte, null bool)) bool {
	if len(text) > 0 && text[0] == '[' {
		_, text, _ = bytes.Cut(text, []byte("="))
	}
	if len(text) < 2 || text[0] != '{' || text[len(text)-1] != '}' || text[1] == '{' {
		return false
	}
	var unquoted []byte
	for rest := text[1 : len(text)-1]; len(rest) > 0; {
		end := 0
		if rest[0] == '"' {
			unquoted = unquoted[:0]
			for end = 1; end < len(rest) && rest[end] != '"'; end++ {
				if rest[end] == '\\' && end+1 < len(rest) {
					end++
				}
				unquoted = append(unquoted, rest[end])
			}
			end++
			if end > len(rest) {
				return false
			}
			visit(unquoted, false)
		} else {
			if end = bytes.IndexByte(rest, delimiter); end < 0 {
				end = len(rest)
			}
			visit(rest[:end], string(rest[:end]) == "NULL")
		}
		if rest = rest[end:]; len(rest) > 0 {
			if rest[0] != delimiter || len(rest) == 1 {
				return false
			}
			rest = rest[1:]
		}
	}
	return true
}

// AppendElement writes an array's element, quoted if PostgreSQL would quote it.
func AppendElement(text, element []byte, delimiter byte) []byte {
	plain := len(element) > 0 && !bytes.EqualFold(element, []byte("NULL")) &&
		!bytes.ContainsAny(element, "\"\\{} \t\n\r\v\f") && bytes.IndexByte(element, delimiter) < 0
	if plain {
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

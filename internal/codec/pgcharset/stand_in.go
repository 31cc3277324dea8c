package pgcharset

import (
	"bytes"
	"unicode/utf8"
)

// A stand-in is the code point U+10FE00 plus a byte that has no UTF-8 form. Those code points are for private use, and
// no encoding converts to them, so in the text of such a database they can mean nothing else. Being valid UTF-8, they
// pass through JSON and Parquet, in names as in values, and leave the text around them readable.
const standInBase = 0x10fe00

// standInLead is the first byte of every stand-in's UTF-8.
const standInLead = 0xf4

// IsStandIn reports whether a code point stands for a byte. In a UTF-8 database it is just a character.
func IsStandIn(letter rune) bool {
	return letter >= standInBase+0x80 && letter <= standInBase+0xff
}

// ByteOf returns the byte that a stand-in stands for.
func ByteOf(standIn rune) byte { return byte(standIn - standInBase) }

// HasStandIn reports whether a text has a code point for which IsStandIn holds.
func HasStandIn(text []byte) bool {
	start := bytes.IndexByte(text, standInLead)
	return start >= 0 && bytes.ContainsFunc(text[start:], IsStandIn)
}

func appendStandIns(text, raw []byte) []byte {
	for _, b := range raw {
		text = utf8.AppendRune(text, standInBase+rune(b))
	}
	return text
}

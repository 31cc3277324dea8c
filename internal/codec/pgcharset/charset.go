// Package pgcharset converts text between UTF-8 and a PostgreSQL database's encoding, such as WIN1252 or EUC_JP.
// It gives what the server would, but where the server fails on a character with no UTF-8 form, it keeps that
// character's bytes as stand-ins. Its main type is Charset, which pgconnect learns from the server.
package pgcharset

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// Character is one entry of the server's conversion table.
type Character struct {
	// Code is its bytes in the encoding, and Text its UTF-8.
	Code, Text string
	// ComesBack means that the server converts Text to this Code. Some encodings have several codes for one text.
	ComesBack bool
}

// Charset converts the text of one encoding. It is safe for concurrent use. A nil Charset converts nothing.
type Charset struct {
	name string
	// texts is by code, and codes by text. Neither has ASCII, which is the same in every encoding of a database.
	texts, codes map[string]string
	// hasPairs means that some code stands for two code points, such as a letter and its accent.
	hasPairs  bool
	ambiguous bool
}

// New returns the Charset of an encoding, which goes by PostgreSQL's name.
func New(name string, characters []Character) *Charset {
	c := &Charset{name: name, texts: map[string]string{}, codes: map[string]string{}}
	for _, character := range characters {
		c.texts[character.Code] = character.Text
		if character.ComesBack || c.codes[character.Text] == "" {
			c.codes[character.Text] = character.Code
		}
		c.hasPairs = c.hasPairs || utf8.RuneCountInString(character.Text) > 1
		c.ambiguous = c.ambiguous || c.hasPairs || !character.ComesBack
	}
	return c
}

// Name returns the encoding's name, or "" for a nil Charset.
func (c *Charset) Name() string {
	if c == nil {
		return ""
	}
	return c.name
}

// Ambiguous reports whether different bytes can give the same UTF-8, so that Encode need not reverse Decode.
func (c *Charset) Ambiguous() bool { return c != nil && c.ambiguous }

// Decode returns the database's text as UTF-8, with a stand-in for each byte that has no such form.
// Text that needs no conversion is returned as it is.
func (c *Charset) Decode(raw []byte) []byte {
	if c == nil || asciiLength(raw) == len(raw) {
		return raw
	}

	text := make([]byte, 0, len(raw)+len(raw)/2)
	for {
		plain := asciiLength(raw)
		text = append(text, raw[:plain]...)
		raw = raw[plain:]
		if len(raw) == 0 {
			return text
		}

		code := c.firstCode(raw)
		raw = raw[len(code):]
		if converted, found := c.texts[string(code)]; found {
			text = append(text, converted...)
		} else {
			text = appendStandIns(text, code)
		}
	}
}

// DecodeString is Decode for a string.
func (c *Charset) DecodeString(raw string) string {
	if c == nil {
		return raw
	}
	return string(c.Decode([]byte(raw)))
}

// DecodeUnlessUTF8 is Decode for bytes that may be either the database's text or UTF-8 already. Text in a single-byte
// encoding is hardly ever valid UTF-8 by chance, so it is left as it is if it looks so. Text in EUC often is.
func (c *Charset) DecodeUnlessUTF8(raw []byte) []byte {
	if c == nil || !isEUC(c.name) && utf8.Valid(raw) {
		return raw
	}
	return c.Decode(raw)
}

// Encode returns UTF-8 text in the database's encoding, with each stand-in as its byte again.
// It reports false if the encoding lacks a character. Text that needs no conversion is returned as it is.
func (c *Charset) Encode(text []byte) (raw []byte, ok bool) {
	if c == nil || asciiLength(text) == len(text) {
		return text, true
	}

	raw = make([]byte, 0, len(text))
	for {
		plain := asciiLength(text)
		raw = append(raw, text[:plain]...)
		text = text[plain:]
		if len(text) == 0 {
			return raw, true
		}

		code, size := c.encodeFirst(text)
		if code == "" {
			return nil, false
		}
		raw = append(raw, code...)
		text = text[size:]
	}
}

// encodeFirst returns the code of the text's first character, or "" if there is none, and that character's size.
func (c *Charset) encodeFirst(text []byte) (code string, size int) {
	letter, size := utf8.DecodeRune(text)
	if IsStandIn(letter) {
		return string([]byte{ByteOf(letter)}), size
	}
	if c.hasPairs {
		_, secondSize := utf8.DecodeRune(text[size:])
		if pair := c.codes[string(text[:size+secondSize])]; pair != "" {
			return pair, size + secondSize
		}
	}
	return c.codes[string(text[:size])], size
}

// firstCode returns the bytes of the first character, which is not ASCII. Of one that is cut short it returns a single
// byte, so that a quote or a delimiter after it stays what it is.
func (c *Charset) firstCode(raw []byte) []byte {
	width := codeWidth(c.name, raw[0])
	if width > len(raw) || slices.ContainsFunc(raw[:width], isASCII) {
		return raw[:1]
	}
	return raw[:width]
}

func isASCII(b byte) bool { return b < utf8.RuneSelf }

// asciiLength returns how many bytes at the start of text are ASCII.
func asciiLength(text []byte) int {
	for i, b := range text {
		if !isASCII(b) {
			return i
		}
	}
	return len(text)
}

func isEUC(encoding string) bool { return strings.HasPrefix(encoding, "EUC_") }

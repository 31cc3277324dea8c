package debezium

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strconv"

	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// jsonWriter implements writer for JSON.
type jsonWriter struct{ out []byte }

func (w *jsonWriter) buffer() *[]byte     { return &w.out }
func (w *jsonWriter) null()               { w.out = append(w.out, "null"...) }
func (w *jsonWriter) present()            {}
func (w *jsonWriter) boolean(value bool)  { w.out = strconv.AppendBool(w.out, value) }
func (w *jsonWriter) integer(value int64) { w.out = strconv.AppendInt(w.out, value, 10) }
func (w *jsonWriter) text(text []byte)    { w.out = appendString(w.out, text) }

// float keeps the source's digits. It always writes a point or an exponent, by which a reader that has no schema tells
// the number from an integer.
func (w *jsonWriter) float(text []byte, _ int) bool {
	switch string(text) {
	case "NaN", "Infinity", "-Infinity":
		w.text(text)
		return true
	}
	_, isNumber := pgtext.ParseFloat(text, 64)
	if !isNumber || !json.Valid(text) {
		return false
	}

	w.out = append(w.out, text...)
	if !bytes.ContainsAny(text, ".eE") {
		w.out = append(w.out, ".0"...)
	}
	return true
}

func (w *jsonWriter) binary(value []byte) {
	w.out = append(w.out, '"')
	w.out = base64.StdEncoding.AppendEncode(w.out, value)
	w.out = append(w.out, '"')
}

func (w *jsonWriter) open(kind container) {
	if kind == arrayKind {
		w.out = append(w.out, '[')
	} else {
		w.out = append(w.out, '{')
	}
}

func (w *jsonWriter) close(kind container) {
	if kind == arrayKind {
		w.out = append(w.out, ']')
	} else {
		w.out = append(w.out, '}')
	}
}

// item writes a comma, unless a container has just been opened.
func (w *jsonWriter) item() {
	if last := w.out[len(w.out)-1]; last != '{' && last != '[' {
		w.out = append(w.out, ',')
	}
}

func (w *jsonWriter) field(name string) {
	w.item()
	out := append(w.out, '"')
	out = append(out, name...)
	w.out = append(out, '"', ':')
}

func (w *jsonWriter) entry(key []byte) {
	w.item()
	w.out = appendString(w.out, key)
	w.out = append(w.out, ':')
}

// mayNeedEscape is true for the first byte of each character that appendString escapes.
var mayNeedEscape = func() (table [256]bool) {
	for b := range table {
		table[b] = b < ' ' || b == '"' || b == '\\' || b == 0xEF
	}
	return table
}()

// appendString appends valid UTF-8 as a JSON string. It does without encoding/json, which allocates for each string.
// It also escapes U+FFFE and U+FFFF, which SQS refuses.
func appendString(out, text []byte) []byte {
	const hexDigits = "0123456789abcdef"
	out = append(out, '"')
	// start is the first byte that has not been appended yet.
	start := 0
	for i, b := range text {
		if !mayNeedEscape[b] {
			continue
		}
		switch {
		case b == '"', b == '\\':
			out = append(out, text[start:i]...)
			out = append(out, '\\', b)
			start = i + 1
		case b < ' ':
			out = append(out, text[start:i]...)
			out = append(out, '\\', 'u', '0', '0', hexDigits[b>>4], hexDigits[b&15])
			start = i + 1
		case text[i+1] == 0xBF && text[i+2] >= 0xBE:
			// U+FFFE is EF BF BE, and U+FFFF is EF BF BF.
			out = append(out, text[start:i]...)
			out = append(out, '\\', 'u', 'f', 'f', 'f', hexDigits[text[i+2]&15])
			start = i + 3
		}
	}
	out = append(out, text[start:]...)
	return append(out, '"')
}

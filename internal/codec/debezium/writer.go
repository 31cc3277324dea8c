package debezium

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"math"
	"strconv"

	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// writer takes a value part by part, in the order of its schema.
type writer interface {
	// bytesSoFar is for resetting and cutting back what has been written.
	bytesSoFar() *[]byte
	// Something optional is either null, or present and then its value.
	null()
	present()
	boolean(bool)
	integer(int64)
	// float takes a number's text, NaN or an infinity.
	float(text []byte, bits int) bool
	// text takes UTF-8.
	text([]byte)
	binary([]byte)
	// open and close take the brackets of a struct ('{'), a map ('<') or an array ('[').
	open(bracket byte)
	close(bracket byte)
	// field takes a name that is escaped for JSON. Entry and item precede the values of a map and an array.
	field(name string)
	entry(key []byte)
	item()
}

type jsonWriter struct{ out []byte }

func (w *jsonWriter) bytesSoFar() *[]byte { return &w.out }
func (w *jsonWriter) null()               { w.out = append(w.out, "null"...) }
func (w *jsonWriter) present()            {}
func (w *jsonWriter) boolean(value bool)  { w.out = strconv.AppendBool(w.out, value) }
func (w *jsonWriter) integer(value int64) { w.out = strconv.AppendInt(w.out, value, 10) }
func (w *jsonWriter) text(text []byte)    { w.out = appendString(w.out, text) }

// float keeps the source's digits, and always has a point or an exponent, by which a reader without a schema tells the type.
func (w *jsonWriter) float(text []byte, _ int) bool {
	switch string(text) {
	case "NaN", "Infinity", "-Infinity":
		w.text(text)
		return true
	}
	if _, ok := pgtext.ParseFloat(text, 64); !ok || !json.Valid(text) {
		return false
	}
	w.out = append(w.out, text...)
	if !bytes.ContainsAny(text, ".eE") {
		w.out = append(w.out, ".0"...)
	}
	return true
}

func (w *jsonWriter) binary(value []byte) {
	w.out = append(base64.StdEncoding.AppendEncode(append(w.out, '"'), value), '"')
}

func (w *jsonWriter) open(bracket byte) {
	if bracket == '<' {
		bracket = '{'
	}
	w.out = append(w.out, bracket)
}

func (w *jsonWriter) close(bracket byte) {
	if bracket == '>' {
		bracket = '}'
	}
	w.out = append(w.out, bracket)
}

func (w *jsonWriter) item() {
	if last := w.out[len(w.out)-1]; last != '{' && last != '[' {
		w.out = append(w.out, ',')
	}
}

func (w *jsonWriter) field(name string) {
	w.item()
	w.out = append(append(append(w.out, '"'), name...), '"', ':')
}

func (w *jsonWriter) entry(key []byte) {
	w.item()
	w.out = append(appendString(w.out, key), ':')
}

// special has the bytes that may start something to escape.
var special = func() (table [256]bool) {
	for b := range table {
		table[b] = b < ' ' || b == '"' || b == '\\' || b == 0xEF
	}
	return table
}()

// appendString does without encoding/json, which allocates for each string. It also escapes U+FFFE and U+FFFF, which SQS refuses.
func appendString(out, text []byte) []byte {
	const digits = "0123456789abcdef"
	out = append(out, '"')
	start := 0
	for i, b := range text {
		switch {
		case !special[b]:
		case b == '"', b == '\\':
			out = append(append(out, text[start:i]...), '\\', b)
			start = i + 1
		case b < ' ':
			out = append(append(out, text[start:i]...), '\\', 'u', '0', '0', digits[b>>4], digits[b&15])
			start = i + 1
		case b == 0xEF && text[i+1] == 0xBF && text[i+2] >= 0xBE:
			out = append(append(out, text[start:i]...), '\\', 'u', 'f', 'f', 'f', digits[text[i+2]&15])
			start = i + 3
		}
	}
	return append(append(out, text[start:]...), '"')
}

// avroWriter gives each item and entry a block of its own, since their number is not known ahead.
type avroWriter struct{ out []byte }

func (w *avroWriter) bytesSoFar() *[]byte { return &w.out }
func (w *avroWriter) null()               { w.integer(0) }
func (w *avroWriter) present()            { w.integer(1) }
func (w *avroWriter) integer(value int64) { w.out = binary.AppendVarint(w.out, value) }
func (w *avroWriter) text(text []byte)    { w.binary(text) }
func (w *avroWriter) open(byte)           {}
func (w *avroWriter) field(string)        {}
func (w *avroWriter) item()               { w.integer(1) }

func (w *avroWriter) boolean(value bool) {
	w.out = append(w.out, 0)
	if value {
		w.out[len(w.out)-1] = 1
	}
}

func (w *avroWriter) float(text []byte, bits int) bool {
	value, ok := pgtext.ParseFloat(text, bits)
	if bits == 32 {
		w.out = binary.LittleEndian.AppendUint32(w.out, math.Float32bits(float32(value)))
	} else {
		w.out = binary.LittleEndian.AppendUint64(w.out, math.Float64bits(value))
	}
	return ok
}

func (w *avroWriter) binary(value []byte) {
	w.integer(int64(len(value)))
	w.out = append(w.out, value...)
}

func (w *avroWriter) close(bracket byte) {
	if bracket != '}' {
		w.integer(0)
	}
}

func (w *avroWriter) entry(key []byte) {
	w.item()
	w.text(key)
}

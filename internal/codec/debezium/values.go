package debezium

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// codec writes a column's text as its schema says. Write reports false for a value that the schema cannot hold.
type codec struct {
	schema
	write func(w writer, text []byte) bool
}

var (
	modifier  = regexp.MustCompile(`\((\d+)[^)]*\)`)
	textNames = map[string]string{
		"uuid":  "io.debezium.data.Uuid",
		"json":  "io.debezium.data.Json",
		"jsonb": "io.debezium.data.Json",
		"xml":   "io.debezium.data.Xml",
	}
)

func textCodec(s schema) codec {
	return codec{s, func(w writer, text []byte) bool {
		w.text(change.Escape(text))
		return true
	}}
}

// integerCodec writes what parse makes of the text.
func integerCodec(s schema, parse func([]byte) (int64, bool)) codec {
	return codec{s, func(w writer, text []byte) bool {
		value, ok := parse(text)
		w.integer(value)
		return ok
	}}
}

// spellingCodec writes the string that spell makes of the text.
func spellingCodec(name string, spell func(into, text []byte) ([]byte, bool)) codec {
	var spelt []byte
	return codec{schema{Type: "string", Name: name, Version: min(len(name), 1)}, func(w writer, text []byte) (ok bool) {
		if spelt, ok = spell(spelt[:0], text); ok {
			w.text(spelt)
		}
		return ok
	}}
}

func floatCodec(kind string, bits int) codec {
	return codec{schema{Type: kind}, func(w writer, text []byte) bool { return w.float(text, bits) }}
}

func (o Options) codecOf(table *change.Table, column change.Column) codec {
	sourceType := cmp.Or(column.BaseType, column.SourceType)
	if column.Type.List {
		sourceType = strings.TrimSuffix(sourceType, "[]")
	}
	if column.Mask != "" {
		return textCodec(schema{Type: "string"})
	}
	size := -1
	if found := modifier.FindStringSubmatch(sourceType); found != nil {
		size, _ = strconv.Atoi(found[1])
	}
	name := modifier.ReplaceAllString(sourceType, "")
	// The same name may mean another type in another dialect.
	if table.Dialect != change.Postgres && name != "json" {
		name = ""
	}
	element := o.scalarCodec(column.Type, name, size)
	if kind := column.Type.Kind; o.Format == Document && kind != change.String && kind != change.Bytes {
		element = finite(element)
	}
	if !column.Type.List {
		return element
	}
	delimiter := cmp.Or(column.Type.Delimiter, ",")[0]
	return codec{arrayOf(element.orNull("")), func(w writer, text []byte) bool {
		// Bounds of its own, as in [0:1]={a,b}, would be lost.
		fits := bytes.HasPrefix(text, []byte("{"))
		w.open('[')
		flat := pgtext.SplitArray(text, delimiter, func(item []byte, null bool) {
			w.item()
			if null {
				w.null()
				return
			}
			w.present()
			fits = element.write(w, item) && fits
		})
		w.close(']')
		return fits && flat
	}}
}

// finite keeps NaN and the infinities from an index, whose numbers and dates cannot hold them.
func finite(c codec) codec {
	return codec{c.schema, func(w writer, text []byte) bool {
		return string(text) != "NaN" && !bytes.HasSuffix(text, []byte("nfinity")) && c.write(w, text)
	}}
}

// scalarCodec takes the source's name of the type apart from its precision or length, which is -1 if it has none.
func (o Options) scalarCodec(t change.Type, name string, size int) codec {
	switch {
	case t.Kind == change.Bool, name == "bit" && size == 1:
		return codec{schema{Type: "boolean"}, func(w writer, text []byte) bool {
			w.boolean(string(text) == "t" || string(text) == "1")
			return len(text) == 1 && bytes.ContainsAny(text, "tf01")
		}}
	case t.Kind == change.Int32, t.Kind == change.Int64:
		bits := map[change.Kind]int{change.Int32: 32, change.Int64: 64}[t.Kind]
		if name == "smallint" {
			bits = 16
		}
		return integerCodec(
			schema{Type: fmt.Sprint("int", bits)},
			func(text []byte) (int64, bool) { return pgtext.ParseInt(text, bits) },
		)
	case t.Kind == change.Float32:
		return floatCodec("float", 32)
	case t.Kind == change.Float64:
		return floatCodec("double", 64)
	case t.Kind == change.Decimal:
		return o.decimalCodec(t.Precision, t.Scale)
	case name == "money":
		amount := o.decimalCodec(19, 2)
		symbols := strings.NewReplacer("$", "", ",", "")
		return codec{
			amount.schema,
			func(w writer, text []byte) bool { return amount.write(w, []byte(symbols.Replace(string(text)))) },
		}
	case t.Kind == change.Bytes:
		return codec{schema{Type: "bytes"}, writeBytes}
	case name == "bit", name == "bit varying":
		s := logical("bytes", "io.debezium.data.Bits")
		s.Parameters = map[string]string{"length": strconv.Itoa(size & math.MaxInt32)}
		return codec{s, writeBits}
	case name == "hstore", strings.HasSuffix(name, ".hstore"):
		return spellingCodec(textNames["json"], appendHstore)
	case textNames[name] != "":
		return textCodec(logical("string", textNames[name]))
	}
	if temporal, found := o.temporalCodec(t.Kind, name, size); found {
		return temporal
	}
	return textCodec(schema{Type: "string"})
}

func appendHstore(into, text []byte) ([]byte, bool) {
	var pairs pgtype.Hstore
	err := pairs.Scan(string(text))
	spelt, _ := json.Marshal(pairs) // it has only strings
	return append(into, spelt...), err == nil && utf8.Valid(text)
}

func writeBytes(w writer, text []byte) bool {
	digits, isHex := bytes.CutPrefix(text, []byte(`\x`))
	value, err := hex.AppendDecode(nil, digits)
	w.binary(value)
	return isHex && err == nil
}

// writeBits puts the lowest byte first.
func writeBits(w writer, text []byte) bool {
	value := make([]byte, (len(text)+7)/8)
	for i, digit := range slices.Backward(text) {
		place := len(text) - 1 - i
		value[place/8] |= digit & 1 << (place % 8)
	}
	w.binary(value)
	return len(bytes.Trim(text, "01")) == 0
}

func (o Options) decimalCodec(precision, scale int) codec {
	var unscaled []byte
	switch {
	case o.Decimals == DecimalString:
		return textCodec(schema{Type: "string"})
	case o.Decimals == DecimalDouble:
		return floatCodec("double", 64)
	case precision == 0:
		s := structOf("io.debezium.data.VariableScaleDecimal", required("scale", "int32"), required("value", "bytes"))
		s.Version = 1
		return codec{s, func(w writer, text []byte) (ok bool) {
			_, fraction, _ := bytes.Cut(text, []byte("."))
			unscaled, ok = appendUnscaled(unscaled[:0], text, len(fraction))
			w.open('{')
			w.field("scale")
			w.integer(int64(len(fraction)))
			w.field("value")
			w.binary(unscaled)
			w.close('}')
			return ok
		}}
	}
	s := logical("bytes", decimalName)
	s.Parameters = map[string]string{"scale": strconv.Itoa(scale), precisionKey: strconv.Itoa(precision)}
	return codec{s, func(w writer, text []byte) (ok bool) {
		unscaled, ok = appendUnscaled(unscaled[:0], text, scale)
		w.binary(unscaled)
		return ok
	}}
}

// appendUnscaled writes the number times 10 to the scale, in the fewest bytes of two's complement. It reports false unless that is whole.
func appendUnscaled(out, text []byte, scale int) ([]byte, bool) {
	text, negative := bytes.CutPrefix(text, []byte("-"))
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	digits := append(append(make([]byte, 0, 40), whole...), fraction...)
	length := max(0, len(whole)+scale)
	for len(digits) < length {
		digits = append(digits, '0')
	}
	if len(whole) == 0 || slices.ContainsFunc(digits, func(b byte) bool { return b < '0' || b > '9' }) ||
		len(bytes.Trim(digits[length:], "0")) > 0 {
		return out, false
	}
	var value big.Int
	if small, err := strconv.ParseUint(string(digits[:length]), 10, 64); err == nil || length == 0 {
		value.SetUint64(small)
	} else {
		value.SetString(string(digits[:length]), 10)
	}
	// The complement of -n is n - 1, with its bits flipped.
	var flip byte
	if negative && value.Sign() != 0 {
		value.Sub(&value, big.NewInt(1))
		flip = 0xFF
	}
	start := len(out)
	out = append(out, make([]byte, value.BitLen()/8+1)...)
	for i := range value.FillBytes(out[start:]) {
		out[start+i] ^= flip
	}
	return out, true
}

package debezium

// This file chooses each column's codec: the schema that Debezium gives its type, and how to write the source's text
// under that schema.

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// codec writes a column's values.
type codec struct {
	schema
	// write reports false for a value that the schema cannot hold. The caller then discards what it has written.
	write func(w writer, text []byte) bool
	// standIn, if set, gives a number to a value that write refuses, for use in a key.
	standIn func(text []byte) (int64, bool)
}

// The names of Debezium's logical types for text.
const (
	uuidName = "io.debezium.data.Uuid"
	jsonName = "io.debezium.data.Json"
	xmlName  = "io.debezium.data.Xml"
)

// logicalTextNames has those by the source's name of the type.
var logicalTextNames = map[string]string{"uuid": uuidName, "json": jsonName, "jsonb": jsonName, "xml": xmlName}

// sourceType is a type as the source names it, or for an array that of its elements.
type sourceType struct {
	// name has no modifier. It is empty where it would mislead.
	name string
	// size is the precision or length in the modifier, or -1.
	size int
}

// typeModifier matches the (10,2) of numeric(10,2), and captures its first number.
var typeModifier = regexp.MustCompile(`\((\d+)[^)]*\)`)

func sourceTypeOf(dialect change.Dialect, column change.Column) sourceType {
	spelling := cmp.Or(column.BaseType, column.SourceType)
	if column.Type.List {
		spelling = strings.TrimSuffix(spelling, "[]")
	}

	t := sourceType{name: typeModifier.ReplaceAllString(spelling, ""), size: -1}
	if match := typeModifier.FindStringSubmatch(spelling); match != nil {
		t.size, _ = strconv.Atoi(match[1])
	}
	// The codecs go by PostgreSQL's names, and another dialect may mean another type by the same name.
	if dialect != change.Postgres && t.name != "json" {
		t.name = ""
	}
	return t
}

func (o Options) codecOf(table *change.Table, column change.Column) codec {
	if column.Mask != "" {
		return textCodec(schema{Type: "string"})
	}

	element := o.scalarCodec(column.Type, sourceTypeOf(table.Dialect, column))
	kind := column.Type.Kind
	if o.Format == Document && kind != change.String && kind != change.Bytes {
		element = onlyFinite(element)
	}
	if column.Type.List {
		return arrayCodec(element, cmp.Or(column.Type.Delimiter, ",")[0])
	}
	return element
}

func (o Options) scalarCodec(t change.Type, source sourceType) codec {
	isBits := source.name == "bit" || source.name == "bit varying"
	switch {
	case t.Kind == change.Bool, isBits && source.size == 1:
		return codec{schema: schema{Type: "boolean"}, write: writeBoolean}
	case t.Kind == change.Int32, t.Kind == change.Int64:
		return wholeNumberCodec(t.Kind, source)
	case t.Kind == change.Float32:
		return floatCodec("float", 32)
	case t.Kind == change.Float64:
		return floatCodec("double", 64)
	case t.Kind == change.Decimal:
		return o.decimalCodec(t.Precision, t.Scale)
	case source.name == "money":
		return o.moneyCodec()
	case t.Kind == change.Bytes:
		return codec{schema: schema{Type: "bytes"}, write: writeBytes}
	case isBits:
		s := logical("bytes", "io.debezium.data.Bits")
		// The mask turns the -1 of an unlimited length into the largest int32, as Debezium has it.
		s.Parameters = map[string]string{"length": strconv.Itoa(source.size & math.MaxInt32)}
		return codec{schema: s, write: writeBits}
	case source.name == "hstore", strings.HasSuffix(source.name, ".hstore"):
		return convertedTextCodec(logical("string", jsonName), appendHstore)
	case logicalTextNames[source.name] != "":
		return textCodec(logical("string", logicalTextNames[source.name]))
	}

	if temporal, found := o.temporalCodec(t.Kind, source); found {
		return temporal
	}
	return textCodec(schema{Type: "string"})
}

// textCodec writes the source's text as it is.
func textCodec(s schema) codec {
	write := func(w writer, text []byte) bool {
		w.text(change.Escape(text))
		return true
	}
	return codec{schema: s, write: write}
}

// convertedTextCodec writes the string that convert appends for the source's text.
func convertedTextCodec(s schema, convert func(into, text []byte) ([]byte, bool)) codec {
	var converted []byte
	write := func(w writer, text []byte) (ok bool) {
		converted, ok = convert(converted[:0], text)
		if ok {
			w.text(converted)
		}
		return ok
	}
	return codec{schema: s, write: write}
}

// integerCodec writes the number that parse makes of the source's text.
func integerCodec(s schema, parse func([]byte) (int64, bool)) codec {
	write := func(w writer, text []byte) bool {
		value, ok := parse(text)
		w.integer(value)
		return ok
	}
	return codec{schema: s, write: write}
}

// wholeNumberCodec is the codec of the source's own integer types.
func wholeNumberCodec(kind change.Kind, source sourceType) codec {
	bits := 64
	switch {
	case source.name == "smallint":
		bits = 16
	case kind == change.Int32:
		bits = 32
	}
	parse := func(text []byte) (int64, bool) { return pgtext.ParseInt(text, bits) }
	return integerCodec(schema{Type: fmt.Sprint("int", bits)}, parse)
}

func floatCodec(kind string, bits int) codec {
	write := func(w writer, text []byte) bool { return w.float(text, bits) }
	return codec{schema: schema{Type: kind}, write: write}
}

// arrayCodec writes arrays of one dimension.
func arrayCodec(element codec, delimiter byte) codec {
	write := func(w writer, text []byte) bool {
		// An array with bounds of its own, as in [0:1]={a,b}, does not fit, since those would be lost.
		fits := bytes.HasPrefix(text, []byte("{"))
		w.open(arrayKind)
		oneDimension := pgtext.SplitArray(text, delimiter, func(item []byte, null bool) {
			w.item()
			if null {
				w.null()
				return
			}
			w.present()
			if !element.write(w, item) {
				fits = false
			}
		})
		w.close(arrayKind)
		return fits && oneDimension
	}
	return codec{schema: arrayOf(element.orNull("")), write: write}
}

// onlyFinite makes a codec refuse NaN and the infinities, which a search index's numbers and dates cannot hold.
func onlyFinite(c codec) codec {
	write := func(w writer, text []byte) bool {
		// Numbers spell it Infinity, and dates infinity.
		infinite := bytes.HasSuffix(text, []byte("nfinity"))
		return !infinite && string(text) != "NaN" && c.write(w, text)
	}
	return codec{schema: c.schema, write: write}
}

// writeBoolean takes a boolean's t and f, and a bit's 1 and 0.
func writeBoolean(w writer, text []byte) bool {
	w.boolean(string(text) == "t" || string(text) == "1")
	return len(text) == 1 && bytes.ContainsAny(text, "tf01")
}

// appendHstore appends an hstore as a JSON object.
func appendHstore(into, text []byte) ([]byte, bool) {
	var pairs pgtype.Hstore
	err := pairs.Scan(string(text))
	encoded, _ := json.Marshal(pairs) // strings cannot fail
	return append(into, encoded...), err == nil && utf8.Valid(text)
}

func writeBytes(w writer, text []byte) bool {
	digits, isHex := bytes.CutPrefix(text, []byte(`\x`))
	value, err := hex.AppendDecode(nil, digits)
	w.binary(value)
	return isHex && err == nil
}

// writeBits writes a string of 0s and 1s as a number, lowest byte first.
func writeBits(w writer, text []byte) bool {
	value := make([]byte, (len(text)+7)/8)
	for i, digit := range slices.Backward(text) {
		bit := len(text) - 1 - i
		value[bit/8] |= (digit & 1) << (bit % 8)
	}
	w.binary(value)
	return len(bytes.Trim(text, "01")) == 0
}

package parquet

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"unicode/utf8"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// This file converts between the source's text and typed Parquet values. The conversion may lose something, as when a
// decimal is rounded or a spelling is unusual. So the writer converts each value back, and if the text differs, it also
// stores the original in the column _exact. No value is lost, whatever this file gets wrong about a spelling.
//
// To avoid allocations, methods append the bytes that they produce to an arena, a buffer that the caller empties once
// it is done with the row.

const microsPerDay = 24 * 60 * 60 * 1_000_000

// The stored value of infinity; that of -infinity is its negative. Finite values stay strictly between.
const (
	dateInfinity      = math.MaxInt32
	timestampInfinity = math.MaxInt64
	// InstantInfinity is 70000-01-01 in microseconds: Trino and Athena fail on a timestamptz past the year 73326.
	InstantInfinity = 24_847_447 * microsPerDay
)

// codec converts between one column's text and the values of its field.
type codec struct {
	// stored is the column's StoredType, or the one that it has moved to. The field's type may be wider.
	stored change.Type
	// physical is how the field stores a value, and width its size in bytes if that is a fixed-length array.
	physical pq.Kind
	width    int
	// printedScale is the number of digits behind the point that the source always prints.
	printedScale int
	// delimiter separates a list's elements.
	delimiter byte
}

// newCodec returns the codec for the column with this index in binding.Columns.
func newCodec(binding *Binding, index int, field change.Type) codec {
	column := binding.Columns[index]
	leaf := leafNode(field).Type()
	c := codec{
		stored:       binding.storedType(index),
		physical:     leaf.Kind(),
		width:        leaf.Length(),
		printedScale: column.Type.Scale,
		delimiter:    ',',
	}
	if column.Type.Delimiter != "" {
		c.delimiter = column.Type.Delimiter[0]
	}
	return c
}

// isText reports whether a stored value is its own text.
func (c *codec) isText() bool { return c.stored.Kind == change.String && !c.stored.List }

// encode appends the typed values that are nearest to text: one, or a list's elements. It reports false if the text
// cannot be converted, in which case the field is NULL.
func (c *codec) encode(values []pq.Value, arena *[]byte, text []byte) ([]pq.Value, bool) {
	if !c.stored.List {
		value := c.parse(arena, text)
		return append(values, value), !value.IsNull()
	}
	ok := pgtext.SplitArray(text, c.delimiter, func(element []byte, null bool) {
		var value pq.Value
		if !null {
			value = c.parse(arena, element)
		}
		values = append(values, value)
	})
	return values, ok
}

// decode appends the text that values stand for. It may use spare for an element's text.
func (c *codec) decode(text []byte, spare *[]byte, values []pq.Value) []byte {
	if !c.stored.List {
		return c.render(text, values[0])
	}
	text = append(text, '{')
	for i, value := range values {
		if i > 0 {
			text = append(text, c.delimiter)
		}
		if value.IsNull() {
			text = append(text, "NULL"...)
			continue
		}
		*spare = c.render((*spare)[:0], value)
		text = pgtext.AppendElement(text, *spare, c.delimiter)
	}
	return append(text, '}')
}

// value converts one row's entries of the field to a change's value. Its text points into arena or into the page.
func (c *codec) value(arena, spare *[]byte, stored []pq.Value) change.Value {
	if stored[0].DefinitionLevel() == levelNone {
		return change.Value{Presence: change.Null}
	}
	if c.isText() {
		return change.Text(stored[0].ByteArray())
	}
	start := len(*arena)
	*arena = c.decode(*arena, spare, c.elements(stored))
	return change.Text((*arena)[start:])
}

// elements returns the values among one row's entries. An empty list has an entry, but no value.
func (c *codec) elements(stored []pq.Value) []pq.Value {
	if c.stored.List && stored[0].DefinitionLevel() == levelEmpty {
		return nil
	}
	return stored
}

// bits is the size of an integer or a float.
func (c *codec) bits() int {
	if c.stored.Kind == change.Int32 || c.stored.Kind == change.Float32 {
		return 32
	}
	return 64
}

// parse converts a value or a list's element. It returns NULL for text that is not of the column's type.
func (c *codec) parse(arena *[]byte, text []byte) pq.Value {
	start := len(*arena)
	switch c.stored.Kind {
	case change.Bool:
		if string(text) == "t" || string(text) == "f" {
			return pq.BooleanValue(text[0] == 't')
		}
	case change.Int32, change.Int64:
		if n, ok := pgtext.ParseInt(text, c.bits()); ok {
			return integerValue(c.physical, n)
		}
	case change.Float32, change.Float64:
		if f, ok := pgtext.ParseFloat(text, c.bits()); ok {
			return floatValue(c.physical, f)
		}
	case change.Decimal:
		if unscaled, ok := pgtext.ParseDecimal(text, c.stored.Precision, c.stored.Scale); ok {
			return c.decimalValue(arena, unscaled)
		}
	case change.Date, change.Timestamp, change.TimestampTZ:
		if m, ok := pgtext.ParseMoment(text); ok {
			return integerValue(c.physical, c.fromMoment(m))
		}
	case change.Bytes:
		digits, isHex := bytes.CutPrefix(text, []byte(`\x`))
		if !isHex {
			break
		}
		if decoded, err := hex.AppendDecode(*arena, digits); err == nil {
			*arena = decoded
			return pq.ByteArrayValue(decoded[start:])
		}
	case change.String:
		if !utf8.Valid(text) {
			text = bytes.ToValidUTF8(text, []byte("\uFFFD"))
		}
		*arena = append(*arena, text...)
		return pq.ByteArrayValue((*arena)[start:])
	}
	return pq.Value{}
}

func integerValue(kind pq.Kind, n int64) pq.Value {
	if kind == pq.Int32 {
		return pq.Int32Value(int32(n))
	}
	return pq.Int64Value(n)
}

func floatValue(kind pq.Kind, f float64) pq.Value {
	if kind == pq.Float {
		return pq.FloatValue(float32(f))
	}
	return pq.DoubleValue(f)
}

// decimalValue stores a decimal's digits as an integer, or as the last width bytes of their big-endian form.
func (c *codec) decimalValue(arena *[]byte, unscaled pgtext.Unscaled) pq.Value {
	if c.physical != pq.FixedLenByteArray {
		return integerValue(c.physical, int64(unscaled.Low))
	}
	*arena = binary.BigEndian.AppendUint64(*arena, unscaled.High)
	*arena = binary.BigEndian.AppendUint64(*arena, unscaled.Low)
	return pq.FixedLenByteArrayValue((*arena)[len(*arena)-c.width:])
}

func integerOf(value pq.Value) int64 {
	if value.Kind() == pq.Int32 {
		return int64(value.Int32())
	}
	return value.Int64()
}

// timeUnits returns how many of a date's or timestamp's units make a day, and the value that stands for infinity.
func (c *codec) timeUnits() (perDay, infinity int64) {
	switch c.stored.Kind {
	case change.Date:
		return 1, dateInfinity
	case change.Timestamp:
		return microsPerDay, timestampInfinity
	}
	return microsPerDay, InstantInfinity
}

// fromMoment returns a moment in the field's units. One that is out of range becomes the nearest finite value.
func (c *codec) fromMoment(m pgtext.Moment) int64 {
	perDay, infinity := c.timeUnits()
	switch {
	case m.Infinity != 0:
		return int64(m.Infinity) * infinity
	case m.Days >= infinity/perDay:
		return infinity - 1
	case m.Days <= -infinity/perDay:
		return 1 - infinity
	default:
		return m.Days*perDay + m.Micros%perDay
	}
}

// render appends the text of a value or a list's element, as docs/format.md specifies it.
func (c *codec) render(text []byte, value pq.Value) []byte {
	switch c.stored.Kind {
	case change.Bool:
		if value.Boolean() {
			return append(text, 't')
		}
		return append(text, 'f')
	case change.Int32, change.Int64:
		return strconv.AppendInt(text, integerOf(value), 10)
	case change.Float32, change.Float64:
		if value.Kind() == pq.Float {
			return pgtext.AppendFloat(text, float64(value.Float()), 32)
		}
		return pgtext.AppendFloat(text, value.Double(), c.bits())
	case change.Decimal:
		return pgtext.AppendDecimal(text, unscaledOf(value), c.stored.Scale, c.printedScale)
	case change.Date, change.Timestamp, change.TimestampTZ:
		// Infinity comes out as the finite moment that stands for it, so its text goes into _exact.
		perDay, _ := c.timeUnits()
		m := pgtext.Moment{Days: integerOf(value) / perDay, Micros: integerOf(value) % perDay}
		if m.Micros < 0 {
			m.Days--
			m.Micros += perDay
		}
		if c.stored.Kind == change.TimestampTZ {
			return pgtext.AppendMoment(text, m, true, "+00")
		}
		return pgtext.AppendMoment(text, m, c.stored.Kind == change.Timestamp, "")
	case change.Bytes:
		return hex.AppendEncode(append(text, `\x`...), value.ByteArray())
	}
	return append(text, value.ByteArray()...)
}

// unscaledOf reverses decimalValue, extending the sign to 128 bits.
func unscaledOf(value pq.Value) pgtext.Unscaled {
	if value.Kind() != pq.FixedLenByteArray {
		n := integerOf(value)
		return pgtext.Unscaled{High: uint64(n >> 63), Low: uint64(n)}
	}

	stored := value.ByteArray()
	var wide [16]byte
	padding := len(wide) - len(stored)
	signByte := byte(int8(stored[0]) >> 7)
	for i := range padding {
		wide[i] = signByte
	}
	copy(wide[padding:], stored)
	return pgtext.Unscaled{High: binary.BigEndian.Uint64(wide[:]), Low: binary.BigEndian.Uint64(wide[8:])}
}

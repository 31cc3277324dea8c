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
	// own is the column's stored type. The field's may be wider.
	own change.Type
	// physical and width say how the field stores a value.
	physical pq.Kind
	width    int
	// shown is the number of decimals that the source always prints.
	shown     int
	delimiter byte
}

func newCodec(column change.Column, field change.Type) codec {
	leaf := leafNode(field).Type()
	c := codec{
		own:       StoredType(column),
		physical:  leaf.Kind(),
		width:     leaf.Length(),
		shown:     column.Type.Scale,
		delimiter: ',',
	}
	if column.Type.Delimiter != "" {
		c.delimiter = column.Type.Delimiter[0]
	}
	return c
}

// isText reports whether a stored value is its own text.
func (c *codec) isText() bool { return c.own.Kind == change.String && !c.own.List }

// encode appends the values nearest to text: one, or a list's elements. It reports false if the nearest is NULL.
// The values' bytes are appended to arena.
func (c *codec) encode(values []pq.Value, arena *[]byte, text []byte) ([]pq.Value, bool) {
	if !c.own.List {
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
	if !c.own.List {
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

// value returns the value that a field's stored values stand for, with its text in arena or in their page.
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

// elements drops the entry that stands for an empty list.
func (c *codec) elements(stored []pq.Value) []pq.Value {
	if c.own.List && stored[0].DefinitionLevel() == levelEmpty {
		return nil
	}
	return stored
}

func (c *codec) bits() int {
	if c.own.Kind == change.Int32 || c.own.Kind == change.Float32 {
		return 32
	}
	return 64
}

func (c *codec) parse(arena *[]byte, text []byte) pq.Value {
	start := len(*arena)
	switch c.own.Kind {
	case change.Bool:
		if string(text) == "t" || string(text) == "f" {
			return pq.BooleanValue(text[0] == 't')
		}
	case change.Int32, change.Int64:
		if n, ok := pgtext.ParseInt(text, c.bits()); ok {
			return c.integer(n)
		}
	case change.Float32, change.Float64:
		if f, ok := pgtext.ParseFloat(text, c.bits()); ok && c.physical == pq.Float {
			return pq.FloatValue(float32(f))
		} else if ok {
			return pq.DoubleValue(f)
		}
	case change.Decimal:
		if u, ok := pgtext.ParseDecimal(text, c.own.Precision, c.own.Scale); ok && c.physical != pq.FixedLenByteArray {
			return c.integer(int64(u.Low))
		} else if ok {
			*arena = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(*arena, u.High), u.Low)
			return pq.FixedLenByteArrayValue((*arena)[len(*arena)-c.width:])
		}
	case change.Date, change.Timestamp, change.TimestampTZ:
		if m, ok := pgtext.ParseMoment(text); ok {
			return c.integer(c.fromMoment(m))
		}
	case change.Bytes:
		digits, isHex := bytes.CutPrefix(text, []byte(`\x`))
		if decoded, err := hex.AppendDecode(*arena, digits); isHex && err == nil {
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

func (c *codec) integer(n int64) pq.Value {
	if c.physical == pq.Int32 {
		return pq.Int32Value(int32(n))
	}
	return pq.Int64Value(n)
}

func integerOf(value pq.Value) int64 {
	if value.Kind() == pq.Int32 {
		return int64(value.Int32())
	}
	return value.Int64()
}

// clock returns the units in a day and the value of infinity.
func (c *codec) clock() (perDay, infinity int64) {
	switch c.own.Kind {
	case change.Date:
		return 1, dateInfinity
	case change.Timestamp:
		return microsPerDay, timestampInfinity
	}
	return microsPerDay, InstantInfinity
}

func (c *codec) fromMoment(m pgtext.Moment) int64 {
	switch perDay, infinity := c.clock(); {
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

func (c *codec) render(text []byte, value pq.Value) []byte {
	switch c.own.Kind {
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
		return pgtext.AppendDecimal(text, unscaledOf(value), c.own.Scale, c.shown)
	case change.Date, change.Timestamp, change.TimestampTZ:
		// Infinity comes out as the finite moment that stands for it, so its text goes into _exact.
		perDay, _ := c.clock()
		m := pgtext.Moment{Days: integerOf(value) / perDay, Micros: integerOf(value) % perDay}
		if m.Micros < 0 {
			m.Days = m.Days - 1
			m.Micros += perDay
		}
		if c.own.Kind == change.TimestampTZ {
			return pgtext.AppendMoment(text, m, true, "+00")
		}
		return pgtext.AppendMoment(text, m, c.own.Kind == change.Timestamp, "")
	case change.Bytes:
		return hex.AppendEncode(append(text, `\x`...), value.ByteArray())
	}
	return append(text, value.ByteArray()...)
}

func unscaledOf(value pq.Value) pgtext.Unscaled {
	if value.Kind() != pq.FixedLenByteArray {
		n := integerOf(value)
		return pgtext.Unscaled{High: uint64(n >> 63), Low: uint64(n)}
	}
	stored := value.ByteArray()
	var wide [16]byte
	for i := range len(wide) - len(stored) {
		wide[i] = byte(int8(stored[0]) >> 7)
	}
	copy(wide[len(wide)-len(stored):], stored)
	return pgtext.Unscaled{High: binary.BigEndian.Uint64(wide[:]), Low: binary.BigEndian.Uint64(wide[8:])}
}

package envelope

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"math"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// Value is JSON as Connect's JSON converter writes it, with its schema. Avro is converted to this form too.
type Value struct {
	gjson.Result
	Schema *Schema
}

// IsNull reports whether the value is null or missing.
func (v Value) IsNull() bool { return v.Type == gjson.Null }

// Field returns an object's field.
func (v Value) Field(name string) Value {
	return Value{Result: v.Get(gjson.Escape(name)), Schema: v.Schema.Of(name)}
}

// Fields iterates over an object's fields, in order. Any other value has none.
func (v Value) Fields(yield func(name string, value Value) bool) {
	if !v.IsObject() {
		return
	}
	index := 0
	v.ForEach(func(name, value gjson.Result) bool {
		field := Value{Result: value, Schema: v.Schema.fieldAt(index, name.Str)}
		index++
		return yield(name.Str, field)
	})
}

// item gives an element of an array its schema.
func (v Value) item(element gjson.Result) Value {
	return Value{Result: element, Schema: v.Schema.Items}
}

// Text returns the value as the archive spells the kind of Schema.Column. A TOAST value that was not sent is absent.
func (v Value) Text() (change.Value, error) {
	switch {
	case v.IsNull():
		return change.Value{Presence: change.Null}, nil
	case v.isUnavailable():
		return change.Value{}, nil
	case v.Schema.scalarKind() != "":
		text, ok := v.scalarText()
		if !ok {
			return change.Value{}, errMisfit
		}
		return change.Text(text), nil
	case v.Schema.isList():
		return v.listText()
	case v.Type == gjson.String:
		return change.Text([]byte(v.Str)), nil
	}

	var compact bytes.Buffer
	err := json.Compact(&compact, []byte(v.Raw))
	return change.Text(compact.Bytes()), err
}

// placeholders are the strings that Debezium sends in the stead of an unchanged TOAST value.
var placeholders = []string{
	debezium.Unavailable, // text
	base64.StdEncoding.EncodeToString([]byte(debezium.Unavailable)), // bytes
	debezium.UnavailableUUID, // a UUID
	`{"` + debezium.Unavailable + `":"` + debezium.Unavailable + `"}`, // an hstore as JSON
}

// isUnavailable reports whether the value is Debezium's placeholder, in the form that it takes for the column's type.
func (v Value) isUnavailable() bool {
	if v.IsObject() {
		return v.Get(debezium.Unavailable).Str == debezium.Unavailable
	}
	if !v.IsArray() {
		return slices.Contains(placeholders, v.Str)
	}
	elements := v.Array()
	if len(elements) == 1 {
		return slices.Contains(placeholders, elements[0].Str)
	}
	return v.spellsPlaceholder(elements)
}

// spellsPlaceholder recognises the placeholder for an array of numbers, which has the code of each of its letters.
func (v Value) spellsPlaceholder(elements []gjson.Result) bool {
	if len(elements) != len(debezium.Unavailable) {
		return false
	}
	for i, element := range elements {
		text := []byte(element.String())
		if v.Schema != nil && v.Schema.Items.scalarKind() == change.Decimal {
			text, _ = v.item(element).decimalText()
		}
		if number, _ := strconv.ParseFloat(string(text), 64); number != float64(debezium.Unavailable[i]) {
			return false
		}
	}
	return true
}

// listText spells an array of scalars as PostgreSQL does: {1,NULL,3}.
func (v Value) listText() (change.Value, error) {
	if !v.IsArray() {
		return change.Value{}, errMisfit
	}
	text := []byte{'{'}
	for i, element := range v.Array() {
		if i > 0 {
			text = append(text, ',')
		}
		if element.Type == gjson.Null {
			text = append(text, "NULL"...)
			continue
		}
		elementText, ok := v.item(element).scalarText()
		if !ok {
			return change.Value{}, errMisfit
		}
		text = pgtext.AppendElement(text, elementText, ',')
	}
	return change.Text(append(text, '}')), nil
}

// scalarText spells a value that has a scalar kind, and reports whether it fits its schema.
func (v Value) scalarText() (text []byte, ok bool) {
	kind := v.Schema.scalarKind()
	unitsPerSecond := timeTypes[v.Schema.shortName()].unitsPerSecond
	integer, err := strconv.ParseInt(v.Raw, 10, 64)
	isInteger := err == nil
	isString := v.Type == gjson.String

	switch kind {
	case change.Bool:
		if v.Type == gjson.True {
			return []byte("t"), true
		}
		return []byte("f"), v.Type == gjson.False
	case change.Int32, change.Int64:
		return strconv.AppendInt(nil, integer, 10), isInteger
	case change.Float32:
		return v.floatText(32)
	case change.Float64:
		return v.floatText(64)
	case change.Decimal:
		return v.decimalText()
	case change.Bytes:
		data, err := base64.StdEncoding.DecodeString(v.Str)
		return hex.AppendEncode([]byte(`\x`), data), err == nil && isString
	case change.Date:
		inRange := math.MinInt32 <= integer && integer <= math.MaxInt32
		return pgtext.AppendMoment(nil, pgtext.Moment{Days: integer}, false, ""), isInteger && inRange
	case change.Timestamp, change.TimestampTZ:
		if unitsPerSecond == 0 {
			return isoTimestampText(v.Str, kind), isString
		}
		return epochTimestampText(integer, unitsPerSecond), isInteger
	}

	if unitsPerSecond != 0 {
		// The smallest integer cannot be negated.
		return timeOfDayText(integer, unitsPerSecond), isInteger && integer != math.MinInt64
	}
	return []byte(v.Str), isString
}

// floatText also takes a string, which is how NaN and the infinities come, and every float from Avro.
func (v Value) floatText(bits int) (text []byte, ok bool) {
	number, err := strconv.ParseFloat(cmp.Or(v.Str, v.Raw), bits)
	return pgtext.AppendFloat(nil, number, bits), err == nil
}

package envelope

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

const (
	timePrefix    = "io.debezium.time."
	connectPrefix = "org.apache.kafka.connect.data."
	decimalName   = connectPrefix + "Decimal"
	precisionKey  = "connect.decimal.precision"
	variableName  = "io.debezium.data.VariableScaleDecimal"
	// maxScale is PostgreSQL's.
	maxScale = 16383
)

var (
	kindsByType = map[string]change.Kind{
		"boolean": change.Bool,
		"int8":    change.Int32,
		"int16":   change.Int32,
		"int32":   change.Int32,
		"int64":   change.Int64,
		"float":   change.Float32,
		"float32": change.Float32,
		"double":  change.Float64,
		"float64": change.Float64,
		"bytes":   change.Bytes,
		"string":  change.String,
	}
	kindsByTime = map[string]change.Kind{
		"Date":           change.Date,
		"Timestamp":      change.Timestamp,
		"MicroTimestamp": change.Timestamp,
		"NanoTimestamp":  change.Timestamp,
		"IsoTimestamp":   change.Timestamp,
		"ZonedTimestamp": change.TimestampTZ,
		"Time":           change.String,
		"MicroTime":      change.String,
		"NanoTime":       change.String,
	}
	unitsPerSecond = map[string]int64{
		"Timestamp":      1e3,
		"MicroTimestamp": 1e6,
		"NanoTimestamp":  1e9,
		"Time":           1e3,
		"MicroTime":      1e6,
		"NanoTime":       1e9,
	}
)

// timeName is the same for Debezium's types and Connect's own.
func (s *Schema) timeName() string {
	return strings.TrimPrefix(strings.TrimPrefix(s.Name, timePrefix), connectPrefix)
}

// scalarKind returns "" for what is kept as JSON.
func (s *Schema) scalarKind() change.Kind {
	if s == nil {
		return ""
	} else if s.Name == decimalName || s.Name == variableName {
		return change.Decimal
	}
	return cmp.Or(kindsByTime[s.timeName()], kindsByType[s.Type])
}

// Column describes the values of a schema. Those that come with none are strings.
func (s *Schema) Column(name string) change.Column {
	c := change.Column{Name: name, Type: change.Type{Kind: change.String}, SourceType: "unknown"}
	if s == nil || s.Type == "" {
		return c
	}
	c.SourceType = cmp.Or(s.Name, s.Type)
	if s.Type == "array" && s.Items.scalarKind() != "" {
		c = s.Items.Column(name)
		c.Type.List = true
		c.SourceType = c.SourceType + "[]"
	} else if kind := s.scalarKind(); kind != "" && s.Name != "io.debezium.data.Json" {
		c.Type.Kind = kind
	} else {
		c.BaseType = "json"
	}
	precision, _ := strconv.Atoi(s.Parameters[precisionKey])
	if scale, _ := strconv.Atoi(
		s.Parameters["scale"],
	); s.Name == decimalName && scale >= 0 && scale <= precision &&
		precision <= 1000 {
		c.Type.Precision = precision
		c.Type.Scale = scale
	}
	return c
}

const errMisfit = Unreadable("a value does not fit its schema")

// Text returns a value as the archive writes its column's kind.
func (v Value) Text() (change.Value, error) {
	switch s := v.Schema; {
	case v.IsNull():
		return change.Value{Presence: change.Null}, nil
	case v.isUnavailable():
		return change.Value{}, nil
	case s.scalarKind() != "":
		text, ok := v.scalar()
		if !ok {
			return change.Value{}, errMisfit
		}
		return change.Text(text), nil
	case s != nil && s.Type == "array" && s.Items.scalarKind() != "":
		return v.list()
	case v.Type == gjson.String:
		return change.Text([]byte(v.Str)), nil
	}
	var compact bytes.Buffer
	err := json.Compact(&compact, []byte(v.Raw))
	return change.Text(compact.Bytes()), err
}

// Debezium's stand-ins for a large value that was not sent again: as text, as bytes, as a UUID and as an hstore's JSON.
var unavailable = []string{
	debezium.Unavailable, base64.StdEncoding.EncodeToString([]byte(debezium.Unavailable)), debezium.UnavailableUUID,
	`{"` + debezium.Unavailable + `":"` + debezium.Unavailable + `"}`,
}

func (v Value) isUnavailable() bool {
	if v.IsObject() {
		return v.Get(debezium.Unavailable).Str == debezium.Unavailable
	} else if !v.IsArray() {
		return slices.Contains(unavailable, v.Str)
	}
	items := v.Array()
	if len(items) != len(debezium.Unavailable) {
		return len(items) == 1 && slices.Contains(unavailable, items[0].Str)
	}
	// An array of numbers has one for each letter.
	for i, item := range items {
		text := []byte(item.String())
		if v.Schema != nil && v.Schema.Items.scalarKind() == change.Decimal {
			text, _ = Value{item, v.Schema.Items}.decimal()
		}
		if number, _ := strconv.ParseFloat(string(text), 64); number != float64(debezium.Unavailable[i]) {
			return false
		}
	}
	return true
}

func (v Value) list() (change.Value, error) {
	if !v.IsArray() {
		return change.Value{}, errMisfit
	}
	text := []byte{'{'}
	for i, item := range v.Array() {
		if i > 0 {
			text = append(text, ',')
		}
		if item.Type == gjson.Null {
			text = append(text, "NULL"...)
		} else if element, ok := (Value{item, v.Schema.Items}).scalar(); ok {
			text = pgtext.AppendElement(text, element, ',')
		} else {
			return change.Value{}, errMisfit
		}
	}
	return change.Text(append(text, '}')), nil
}

func (v Value) scalar() ([]byte, bool) {
	number, err := strconv.ParseInt(v.Raw, 10, 64)
	switch kind, name := v.Schema.scalarKind(), v.Schema.timeName(); {
	case kind == change.Bool:
		return map[gjson.Type][]byte{gjson.True: {'t'}, gjson.False: {'f'}}[v.Type], v.IsBool()
	case kind == change.Int32, kind == change.Int64:
		return strconv.AppendInt(nil, number, 10), err == nil
	case kind == change.Float32, kind == change.Float64:
		bits := map[change.Kind]int{change.Float32: 32, change.Float64: 64}[kind]
		value, err := strconv.ParseFloat(cmp.Or(v.Str, v.Raw), bits)
		return pgtext.AppendFloat(nil, value, bits), err == nil
	case kind == change.Bytes:
		value, err := base64.StdEncoding.DecodeString(v.Str)
		return hex.AppendEncode([]byte(`\x`), value), err == nil && v.Type == gjson.String
	case kind == change.Decimal:
		return v.decimal()
	case kind == change.Date:
		return pgtext.AppendMoment(
				nil,
				pgtext.Moment{Days: number},
				false,
				"",
			), err == nil &&
				number == int64(int32(number))
	case kind == change.TimestampTZ, name == "IsoTimestamp":
		return isoMoment(v.Str, kind), v.Type == gjson.String
	case kind == change.Timestamp:
		return epochMoment(number, unitsPerSecond[name]), err == nil
	case unitsPerSecond[name] != 0:
		return clock(number, unitsPerSecond[name]), err == nil && number != math.MinInt64
	}
	return []byte(v.Str), v.Type == gjson.String
}

func (v Value) decimal() ([]byte, bool) {
	encoded := v.Result
	scaleText := v.Schema.Parameters["scale"]
	if v.Type == gjson.Number {
		// The converter's decimal.format is NUMERIC, and Java writes small numbers with an exponent, such as 0E-8.
		mantissa, power, _ := strings.Cut(strings.ToUpper(v.Raw), "E")
		whole, fraction, _ := strings.Cut(mantissa, ".")
		exponent, err := strconv.ParseInt(cmp.Or(power, "0"), 10, 32)
		unscaled, ok := new(big.Int).SetString(whole+fraction, 10)
		if err != nil || !ok {
			return nil, false
		}
		return scaled(unscaled, len(fraction)-int(exponent))
	} else if v.Schema.Name == variableName {
		encoded = v.Get("value")
		scaleText = v.Get("scale").Raw
	}
	scale, scaleErr := strconv.Atoi(cmp.Or(scaleText, "0"))
	twos, err := base64.StdEncoding.DecodeString(encoded.Str)
	if err != nil || scaleErr != nil || len(twos) == 0 || len(twos) > 1<<16 {
		return nil, false
	}
	unscaled := new(big.Int).SetBytes(twos)
	if twos[0] >= 0x80 {
		unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(twos))))
	}
	return scaled(unscaled, scale)
}

// scaled writes a number with so many of its digits behind the point.
func scaled(unscaled *big.Int, scale int) ([]byte, bool) {
	if scale > maxScale || scale < -maxScale {
		return nil, false
	}
	sign := ""
	if unscaled.Sign() < 0 {
		sign = "-"
	}
	digits := unscaled.Abs(unscaled).String()
	if scale <= 0 {
		return []byte(sign + digits + strings.Repeat("0", -scale*unscaled.Sign())), true
	}
	digits = strings.Repeat("0", max(0, scale+1-len(digits))) + digits
	return []byte(sign + digits[:len(digits)-scale] + "." + digits[len(digits)-scale:]), true
}

package envelope

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

// The names of logical types and of their parameters.
const (
	timePrefix          = "io.debezium.time."
	connectPrefix       = "org.apache.kafka.connect.data."
	decimalName         = connectPrefix + "Decimal"
	variableDecimalName = "io.debezium.data.VariableScaleDecimal"
	jsonName            = "io.debezium.data.Json"
	precisionKey        = "connect.decimal.precision"
)

// maxPrecision is the most digits that PostgreSQL lets a decimal declare.
const maxPrecision = 1000

// Schema is a Kafka Connect schema, as its JSON converter writes it. A nil Schema is that of a value that came with
// none, and its exported methods accept that.
type Schema struct {
	// Type is the physical type, such as int64, and Name any logical one, such as io.debezium.time.MicroTimestamp.
	Type string `json:"type"`
	Name string `json:"name"`
	// Field is its name within a struct.
	Field string `json:"field"`
	// Fields are a struct's, and Items an array's.
	Fields     []*Schema         `json:"fields"`
	Items      *Schema           `json:"items"`
	Parameters map[string]string `json:"parameters"`
}

// Of returns the schema of a struct's field, or nil.
func (s *Schema) Of(name string) *Schema {
	if s == nil {
		return nil
	}
	for _, field := range s.Fields {
		if field != nil && field.Field == name {
			return field
		}
	}
	return nil
}

// fieldAt is Of for a field that is most likely at an index, which spares the search.
func (s *Schema) fieldAt(index int, name string) *Schema {
	if s != nil && index < len(s.Fields) {
		if field := s.Fields[index]; field != nil && field.Field == name {
			return field
		}
	}
	return s.Of(name)
}

var kindsByType = map[string]change.Kind{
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

// timeType is a logical type for dates or times.
type timeType struct {
	kind change.Kind
	// unitsPerSecond is set for a type that counts fractions of a second.
	unitsPerSecond int64
}

// timeTypes goes by Schema.shortName. The archive has no kind for a time of day, so that is a string.
var timeTypes = map[string]timeType{
	"Date":           {kind: change.Date},
	"Timestamp":      {kind: change.Timestamp, unitsPerSecond: 1e3},
	"MicroTimestamp": {kind: change.Timestamp, unitsPerSecond: 1e6},
	"NanoTimestamp":  {kind: change.Timestamp, unitsPerSecond: 1e9},
	"IsoTimestamp":   {kind: change.Timestamp},
	"ZonedTimestamp": {kind: change.TimestampTZ},
	"Time":           {kind: change.String, unitsPerSecond: 1e3},
	"MicroTime":      {kind: change.String, unitsPerSecond: 1e6},
	"NanoTime":       {kind: change.String, unitsPerSecond: 1e9},
}

// shortName drops a logical type's package, so that Debezium's time types and Connect's own share their names.
func (s *Schema) shortName() string {
	name := strings.TrimPrefix(s.Name, timePrefix)
	return strings.TrimPrefix(name, connectPrefix)
}

// scalarKind returns the kind of a single value, or "" for an array, a struct, a map or no schema.
func (s *Schema) scalarKind() change.Kind {
	if s == nil {
		return ""
	}
	if s.Name == decimalName || s.Name == variableDecimalName {
		return change.Decimal
	}
	return cmp.Or(timeTypes[s.shortName()].kind, kindsByType[s.Type])
}

// isList reports whether the schema is an array of scalars, which the archive has a type for.
func (s *Schema) isList() bool {
	return s != nil && s.Type == "array" && s.Items.scalarKind() != ""
}

// Column returns the column for values of the schema. Values with no schema are strings, and nested ones are JSON.
func (s *Schema) Column(name string) change.Column {
	c := change.Column{Name: name, Type: change.Type{Kind: change.String}, SourceType: "unknown"}
	if s == nil || s.Type == "" {
		return c
	}

	c.SourceType = cmp.Or(s.Name, s.Type)
	switch kind := s.scalarKind(); {
	case s.isList():
		c = s.Items.Column(name)
		c.Type.List = true
		c.SourceType += "[]"
	case kind != "" && s.Name != jsonName:
		c.Type.Kind = kind
	default:
		c.BaseType = "json"
	}

	if s.Name == decimalName {
		precision, _ := strconv.Atoi(s.Parameters[precisionKey])
		scale, _ := strconv.Atoi(s.Parameters["scale"])
		if 0 <= scale && scale <= precision && precision <= maxPrecision {
			c.Type.Precision = precision
			c.Type.Scale = scale
		}
	}
	return c
}

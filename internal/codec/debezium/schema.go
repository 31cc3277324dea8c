package debezium

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// schema is a Kafka Connect schema, as Connect's JSON converter spells it. Field is its name within a struct.
type schema struct {
	Type       string            `json:"type"`
	Fields     []schema          `json:"fields,omitzero"`
	Items      *schema           `json:"items,omitempty"`
	Keys       *schema           `json:"keys,omitempty"`
	Values     *schema           `json:"values,omitempty"`
	Optional   bool              `json:"optional"`
	Name       string            `json:"name,omitempty"`
	Version    int               `json:"version,omitempty"`
	Parameters map[string]string `json:"parameters,omitempty"`
	Field      string            `json:"field,omitempty"`
}

const (
	decimalName  = "org.apache.kafka.connect.data.Decimal"
	precisionKey = "connect.decimal.precision"
)

// logical returns a primitive type with a name that says what it means.
func logical(kind, name string) schema { return schema{Type: kind, Name: name, Version: 1} }

// required returns a field of a primitive type.
func required(name, kind string) schema { return schema{Type: kind, Field: name} }

// optional returns a field of a primitive type that may be null.
func optional(name, kind string) schema { return schema{Type: kind}.orNull(name) }

func structOf(name string, fields ...schema) schema {
	return schema{Type: "struct", Name: name, Fields: append([]schema{}, fields...)}
}

func arrayOf(items schema) schema { return schema{Type: "array", Items: &items} }

var (
	textList = arrayOf(schema{Type: "string"})
	textMap  = schema{Type: "map", Keys: &schema{Type: "string"}, Values: &schema{Type: "string"}}
)

// as returns the schema as a required field.
func (s schema) as(field string) schema {
	s.Field = field
	return s
}

// orNull returns the schema as an optional field.
func (s schema) orNull(field string) schema {
	s.Field = field
	s.Optional = true
	return s
}

// avroType is an Avro schema, as Confluent's converter makes it from a Connect schema.
type avroType struct {
	Type        string            `json:"type"`
	Name        string            `json:"name,omitempty"`
	Fields      []avroField       `json:"fields,omitzero"`
	Items       json.RawMessage   `json:"items,omitempty"`
	Values      json.RawMessage   `json:"values,omitempty"`
	LogicalType string            `json:"logicalType,omitempty"`
	Precision   int               `json:"precision,omitempty"`
	Scale       *int              `json:"scale,omitempty"`
	ConnectName string            `json:"connect.name,omitempty"`
	ConnectType string            `json:"connect.type,omitempty"`
	Version     int               `json:"connect.version,omitempty"`
	Parameters  map[string]string `json:"connect.parameters,omitempty"`
}

type avroField struct {
	Name    string          `json:"name"`
	Type    json.RawMessage `json:"type"`
	Default json.RawMessage `json:"default,omitempty"`
}

// avroKinds has the types whose names differ in Avro.
var avroKinds = map[string]string{"struct": "record", "int16": "int", "int32": "int", "int64": "long"}

// avro returns the schema as Avro's JSON. defined has the names of the records that have been spelt out so far, since
// Avro allows that only once.
func (s schema) avro(defined map[string]bool) json.RawMessage {
	required := s.requiredAvro(defined)
	if s.Optional {
		return fmt.Appendf(nil, `["null",%s]`, required)
	}
	return required
}

// requiredAvro is avro without the union that makes a type optional.
func (s schema) requiredAvro(defined map[string]bool) json.RawMessage {
	t := avroType{
		Type:        cmp.Or(avroKinds[s.Type], s.Type),
		ConnectName: s.Name,
		Version:     s.Version,
		Parameters:  s.Parameters,
	}
	switch {
	case s.Type == "struct" && defined[s.Name]:
		return appendString(nil, []byte(s.Name))
	case s.Type == "struct":
		defined[s.Name] = true
		t.Name = s.Name
		t.Fields = s.avroFields(defined)
	case s.Type == "array":
		t.Items = s.Items.avro(defined)
	case s.Type == "map":
		t.Values = s.Values.avro(defined)
	case s.Type == "int16":
		t.ConnectType = s.Type
	case s.Name == decimalName:
		precision, _ := strconv.Atoi(s.Parameters[precisionKey])
		scale, _ := strconv.Atoi(s.Parameters["scale"])
		// PostgreSQL allows other scales, but Avro's decimal does not.
		if scale >= 0 && scale <= precision {
			t.LogicalType = "decimal"
			t.Precision = precision
			t.Scale = &scale
		}
	case s.Name == "":
		return appendString(nil, []byte(t.Type))
	}
	encoded, _ := json.Marshal(t) // it holds nothing that JSON cannot
	return encoded
}

func (s schema) avroFields(defined map[string]bool) []avroField {
	fields := []avroField{}
	for _, f := range s.Fields {
		field := avroField{Name: avroName(f.Field), Type: f.avro(defined)}
		if f.Optional {
			field.Default = json.RawMessage("null")
		}
		fields = append(fields, field)
	}
	return fields
}

// Escape keeps ASCII letters, digits and the given punctuation. It spells any other character as _u and its code, so
// that names which differ in such characters stay different.
func Escape(name, punctuation string) string {
	var escaped strings.Builder
	for _, r := range name {
		allowed := unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(punctuation, r)
		if allowed && r < utf8.RuneSelf {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, "_u%04x", r)
		}
	}
	return escaped.String()
}

// avroName returns a name that Avro allows.
func avroName(name string) string {
	name = Escape(name, "_")
	if name == "" || unicode.IsDigit(rune(name[0])) {
		return "_" + name
	}
	return name
}

// recordName returns the full name of a record, with a topic as its namespace.
func recordName(topic, name string) string {
	parts := strings.Split(topic, ".")
	for i, part := range parts {
		parts[i] = avroName(part)
	}
	return strings.Join(append(parts, name), ".")
}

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

// schema is Kafka Connect's, as its JSON converter spells it.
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

func logical(kind, name string) schema { return schema{Type: kind, Name: name, Version: 1} }

func required(name, kind string) schema { return schema{Type: kind, Field: name} }

func optional(name, kind string) schema { return schema{Type: kind}.orNull(name) }

func structOf(name string, fields ...schema) schema {
	return schema{Type: "struct", Name: name, Fields: append([]schema{}, fields...)}
}

func arrayOf(items schema) schema { return schema{Type: "array", Items: &items} }

var (
	textList = arrayOf(schema{Type: "string"})
	textMap  = schema{Type: "map", Keys: &schema{Type: "string"}, Values: &schema{Type: "string"}}
)

func (s schema) as(field string) schema {
	s.Field = field
	return s
}

func (s schema) orNull(field string) schema {
	s.Field = field
	s.Optional = true
	return s
}

// avroType is the same as Confluent's converter spells it.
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

var avroKinds = map[string]string{"struct": "record", "int16": "int", "int32": "int", "int64": "long"}

// avro returns the schema as Avro's. Defined has the names of the records that have been spelt out.
func (s schema) avro(defined map[string]bool) json.RawMessage {
	t := avroType{
		Type:        cmp.Or(avroKinds[s.Type], s.Type),
		ConnectName: s.Name,
		Version:     s.Version,
		Parameters:  s.Parameters,
	}
	var spelt []byte
	switch {
	case s.Type == "struct" && defined[s.Name]:
		spelt = appendString(nil, []byte(s.Name))
	case s.Type == "struct":
		t.Name = s.Name
		t.Fields = []avroField{}
		defined[s.Name] = true
		for _, f := range s.Fields {
			t.Fields = append(t.Fields, avroField{Name: avroName(f.Field), Type: f.avro(defined)})
			if f.Optional {
				t.Fields[len(t.Fields)-1].Default = json.RawMessage("null")
			}
		}
	case s.Type == "array":
		t.Items = s.Items.avro(defined)
	case s.Type == "map":
		t.Values = s.Values.avro(defined)
	case s.Type == "int16":
		t.ConnectType = s.Type
	case s.Name == decimalName:
		precision, _ := strconv.Atoi(s.Parameters[precisionKey])
		if scale, _ := strconv.Atoi(s.Parameters["scale"]); scale >= 0 && scale <= precision {
			t.LogicalType = "decimal"
			t.Precision = precision
			t.Scale = &scale
		}
	case s.Name == "":
		spelt = appendString(nil, []byte(t.Type))
	}
	if spelt == nil {
		spelt, _ = json.Marshal(t) // it holds nothing that JSON cannot
	}
	if s.Optional {
		return fmt.Appendf(nil, `["null",%s]`, spelt)
	}
	return spelt
}

// Escape keeps ASCII letters, digits and those in also, and spells any other character as _u and its code, so that names stay apart.
func Escape(name, also string) string {
	var safe strings.Builder
	for _, letter := range name {
		if letter < utf8.RuneSelf &&
			(unicode.IsLetter(letter) || unicode.IsDigit(letter) || strings.ContainsRune(also, letter)) {
			safe.WriteRune(letter)
		} else {
			fmt.Fprintf(&safe, "_u%04x", letter)
		}
	}
	return safe.String()
}

func avroName(name string) string {
	if name = Escape(name, "_"); name == "" || unicode.IsDigit(rune(name[0])) {
		return "_" + name
	}
	return name
}

// recordName is a topic as a namespace, and a name in it.
func recordName(topic, name string) string {
	parts := strings.Split(topic, ".")
	for i, part := range parts {
		parts[i] = avroName(part)
	}
	return strings.Join(append(parts, name), ".")
}

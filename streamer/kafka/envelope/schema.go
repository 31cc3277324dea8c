// Package envelope reads Debezium's events, whichever of Kafka Connect's converters has written them.
package envelope

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// Schema is Kafka Connect's. Nil means that a value came with none.
type Schema struct {
	Type       string            `json:"type"`
	Name       string            `json:"name"`
	Field      string            `json:"field"`
	Fields     []*Schema         `json:"fields"`
	Items      *Schema           `json:"items"`
	Parameters map[string]string `json:"parameters"`
}

// Of returns a field's schema, or nil.
func (s *Schema) Of(field string) *Schema {
	for i := 0; s != nil && i < len(s.Fields); i++ {
		if s.Fields[i] != nil && s.Fields[i].Field == field {
			return s.Fields[i]
		}
	}
	return nil
}

// Value is JSON as the JSON converter writes it, with its schema.
type Value struct {
	gjson.Result
	Schema *Schema
}

// IsNull is true for a missing value too.
func (v Value) IsNull() bool { return v.Type == gjson.Null }

// Field returns one of an object's.
func (v Value) Field(name string) Value { return Value{v.Get(gjson.Escape(name)), v.Schema.Of(name)} }

// Fields visits an object's, in order.
func (v Value) Fields(visit func(name string, value Value) bool) {
	if !v.IsObject() {
		return
	}
	at := 0
	v.ForEach(func(name, value gjson.Result) bool {
		field := Value{Result: value}
		if v.Schema != nil && at < len(v.Schema.Fields) && v.Schema.Fields[at] != nil &&
			v.Schema.Fields[at].Field == name.Str {
			field.Schema = v.Schema.Fields[at]
		} else {
			field.Schema = v.Schema.Of(name.Str)
		}
		at++
		return visit(name.Str, field)
	})
}

// Unreadable says what is wrong with a record, and quotes none of it.
type Unreadable string

func (u Unreadable) Error() string { return string(u) }

// maxSchemas bounds each cache.
const maxSchemas = 4096

// Decoder remembers schemas. One goroutine may use it.
type Decoder struct {
	// Registry, if set, returns an Avro schema's text, or "" for an id that it does not have.
	Registry func(ctx context.Context, id int) (string, error)

	schemas map[string]*Schema
	avro    map[int]*avroSchema
}

// Decode reads a record's key or value. Any error but an Unreadable may pass.
func (d *Decoder) Decode(ctx context.Context, data []byte) (Value, error) {
	const idEnd = 5
	switch {
	case data == nil:
		return Value{}, nil
	case len(data) >= idEnd && data[0] == 0:
		return d.decodeAvro(ctx, int(binary.BigEndian.Uint32(data[1:])), data[idEnd:])
	case !utf8.Valid(data) || !json.Valid(data):
		return Value{}, Unreadable("it is neither JSON nor Avro")
	}
	whole := gjson.ParseBytes(data)
	schema := whole.Get("schema")
	payload := whole.Get("payload")
	if !payload.Exists() || !schema.Exists() || schema.Type != gjson.Null && !schema.IsObject() {
		return Value{Result: whole}, nil
	}
	parsed, known := d.schemas[schema.Raw]
	if !known {
		if json.Unmarshal([]byte(schema.Raw), &parsed) != nil {
			return Value{}, Unreadable("its schema is not Kafka Connect's")
		}
		if d.schemas == nil || len(d.schemas) >= maxSchemas {
			d.schemas = map[string]*Schema{}
		}
		d.schemas[strings.Clone(schema.Raw)] = parsed
	}
	return Value{payload, parsed}, nil
}

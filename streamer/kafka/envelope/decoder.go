package envelope

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

const (
	// maxSchemas bounds each of a Decoder's caches. A full one is emptied.
	maxSchemas = 4096

	// In the schema registry's wire format, Avro follows a zero byte and a schema's id of four bytes.
	avroMagic      = 0
	avroHeaderSize = 5
)

// Decoder reads the keys and values of records, and caches their schemas. Its zero value reads JSON. It is not safe for
// concurrent use.
type Decoder struct {
	// Registry, if set, returns an Avro schema's text, or "" for an id that the registry does not have.
	Registry func(ctx context.Context, id int) (string, error)

	// jsonSchemas goes by a schema's text.
	jsonSchemas map[string]*Schema
	// avroSchemas goes by id, and has nil for one that is missing or is not Avro.
	avroSchemas map[int]*avroSchema
}

// Decode reads a record's key or value: JSON, with or without a schema, or Avro. An error is either an Unreadable, or
// the registry's, which a retry may cure.
func (d *Decoder) Decode(ctx context.Context, data []byte) (Value, error) {
	switch {
	case data == nil:
		return Value{}, nil
	case len(data) >= avroHeaderSize && data[0] == avroMagic:
		id := int(binary.BigEndian.Uint32(data[1:]))
		return d.decodeAvro(ctx, id, data[avroHeaderSize:])
	case !utf8.Valid(data) || !json.Valid(data):
		return Value{}, Unreadable("it is neither JSON nor Avro")
	}
	return d.decodeJSON(gjson.ParseBytes(data))
}

// decodeJSON unwraps {"schema": …, "payload": …}, and takes any other JSON as a value with no schema.
func (d *Decoder) decodeJSON(whole gjson.Result) (Value, error) {
	schema := whole.Get("schema")
	payload := whole.Get("payload")
	isWrapped := payload.Exists() && schema.Exists() && (schema.Type == gjson.Null || schema.IsObject())
	if !isWrapped {
		return Value{Result: whole}, nil
	}

	parsed, cached := d.jsonSchemas[schema.Raw]
	if !cached {
		if err := json.Unmarshal([]byte(schema.Raw), &parsed); err != nil {
			return Value{}, Unreadable("its schema is not Kafka Connect's")
		}
		if d.jsonSchemas == nil || len(d.jsonSchemas) >= maxSchemas {
			d.jsonSchemas = map[string]*Schema{}
		}
		// Without the clone, the key would keep the whole record in memory.
		d.jsonSchemas[strings.Clone(schema.Raw)] = parsed
	}
	return Value{Result: payload, Schema: parsed}, nil
}

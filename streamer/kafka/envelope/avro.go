package envelope

// An Avro record is decoded and written out as the JSON that Connect's JSON converter would have sent, and its schema
// is converted to Connect's. The rest of the package then has only one form to read.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"github.com/twmb/avro"

	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

const errAvroMisfit = Unreadable("it does not fit its Avro schema")

// avroSchema is one of the registry's schemas, in both forms.
type avroSchema struct {
	codec   *avro.Schema
	connect *Schema
}

func (d *Decoder) decodeAvro(ctx context.Context, id int, data []byte) (Value, error) {
	if d.Registry == nil {
		return Value{}, Unreadable("it looks like Avro, and --source-registry is not given")
	}
	schema, err := d.avroSchema(ctx, id)
	if err != nil {
		return Value{}, err
	}
	if schema == nil {
		return Value{}, Unreadable(fmt.Sprintf("the registry has no Avro schema %d", id))
	}

	var decoded any
	rest, err := schema.codec.Decode(data, &decoded)
	if err != nil {
		return Value{}, errAvroMisfit
	}
	if len(rest) > 0 {
		return Value{}, errAvroMisfit
	}
	text, err := appendJSON(nil, decoded, schema.connect)
	if err != nil {
		return Value{}, errAvroMisfit
	}
	return Value{Result: gjson.ParseBytes(text), Schema: schema.connect}, nil
}

// avroSchema asks the registry for an id once. It returns nil if that has no Avro schema.
func (d *Decoder) avroSchema(ctx context.Context, id int) (*avroSchema, error) {
	if schema, cached := d.avroSchemas[id]; cached {
		return schema, nil
	}
	text, err := d.Registry(ctx, id)
	if err != nil {
		return nil, err
	}
	if d.avroSchemas == nil || len(d.avroSchemas) >= maxSchemas {
		d.avroSchemas = map[int]*avroSchema{}
	}
	d.avroSchemas[id] = parseAvroSchema(text)
	return d.avroSchemas[id], nil
}

var logicalTypeKey = regexp.MustCompile(`"logicalType"(\s*:)`)

// parseAvroSchema returns nil for a text that is no Avro schema.
func parseAvroSchema(text string) *avroSchema {
	// The library would turn values with a logical type into Go's times and decimals, whereas Connect's JSON has the
	// plain numbers and bytes. Renaming the key hides those types from it.
	codec, err := avro.Parse(logicalTypeKey.ReplaceAllString(text, `"logical"$1`))
	if err != nil {
		return nil
	}
	converter := schemaConverter{named: map[string]*Schema{}}
	return &avroSchema{codec: codec, connect: converter.convert(gjson.Parse(text))}
}

// connectTypes has the Connect type for each Avro type whose name differs.
var connectTypes = map[string]string{
	"record": "struct",
	"int":    "int32",
	"long":   "int64",
	"enum":   "string",
	"fixed":  "bytes",
}

// connectNames has the Connect name for each of Avro's own logical types.
var connectNames = map[string]string{
	"decimal":          decimalName,
	"date":             timePrefix + "Date",
	"timestamp-millis": timePrefix + "Timestamp",
	"timestamp-micros": timePrefix + "MicroTimestamp",
}

// schemaConverter turns one Avro schema into Connect's.
type schemaConverter struct {
	// named has the types that have been defined so far, under each name that may refer to them.
	named map[string]*Schema
	// namespace is that of the named type that is being converted, which the types inside it inherit.
	namespace string
}

// convert returns nil for a union of several types besides null, whose values then have no schema.
func (c *schemaConverter) convert(node gjson.Result) *Schema {
	avroType := node.Get("type")
	switch {
	case node.IsArray():
		branches := slices.DeleteFunc(node.Array(), func(branch gjson.Result) bool { return branch.Str == "null" })
		if len(branches) != 1 {
			return nil
		}
		return c.convert(branches[0])
	case node.Type == gjson.String:
		if defined := c.named[node.Str]; defined != nil {
			return defined
		}
		return &Schema{Type: cmp.Or(connectTypes[node.Str], node.Str)}
	case avroType.Type != gjson.String || c.named[avroType.Str] != nil:
		// The object only wraps another schema, or the name of one.
		return c.convert(avroType)
	}
	return c.convertDefinition(node)
}

func (c *schemaConverter) convertDefinition(node gjson.Result) *Schema {
	avroType := node.Get("type").Str
	s := &Schema{
		Type: cmp.Or(connectTypes[avroType], avroType),
		Name: cmp.Or(node.Get(`connect\.name`).Str, connectNames[node.Get("logicalType").Str]),
		Parameters: map[string]string{
			"scale":      cmp.Or(node.Get(`connect\.parameters.scale`).Str, node.Get("scale").Raw),
			precisionKey: node.Get(`connect\.parameters.` + gjson.Escape(precisionKey)).Str,
		},
	}

	outerNamespace := c.namespace
	if name := node.Get("name").Str; name != "" {
		c.define(s, name, cmp.Or(node.Get("namespace").Str, outerNamespace))
	}
	for _, node := range node.Get("fields").Array() {
		// Each field gets a copy, to carry its name. A type that refers to itself is copied with only the fields that
		// it has so far.
		var field Schema
		if converted := c.convert(node.Get("type")); converted != nil {
			field = *converted
		}
		field.Field = node.Get("name").Str
		s.Fields = append(s.Fields, &field)
	}
	if items := node.Get("items"); items.Exists() {
		s.Items = c.convert(items)
	}
	c.namespace = outerNamespace
	return s
}

// define registers a named type, and enters its namespace. A name with dots brings its own.
func (c *schemaConverter) define(s *Schema, name, namespace string) {
	c.named[name] = s
	c.named[namespace+"."+name] = s
	c.namespace = namespace
	if dot := strings.LastIndex(name, "."); dot >= 0 {
		c.named[name[dot+1:]] = s
		c.namespace = name[:dot]
	}
}

// appendJSON appends one of the library's values, which are untyped. The schema may be nil.
func appendJSON(text []byte, value any, schema *Schema) ([]byte, error) {
	switch value := value.(type) {
	case map[string]any:
		return appendObject(text, value, schema)
	case []any:
		return appendArray(text, value, schema)
	case float32:
		return appendQuotedFloat(text, float64(value), 32), nil
	case float64:
		return appendQuotedFloat(text, value, 64), nil
	case string:
		// json.Marshal would silently replace the invalid bytes.
		if !utf8.ValidString(value) {
			return nil, errors.New("a string is not UTF-8")
		}
	}
	encoded, err := json.Marshal(value)
	return append(text, encoded...), err
}

// appendObject writes a record's fields in the schema's order, and a map's in the order of their keys.
func appendObject(text []byte, object map[string]any, schema *Schema) (_ []byte, err error) {
	var names []string
	if schema != nil {
		for _, field := range schema.Fields {
			names = append(names, field.Field)
		}
	}
	if len(names) != len(object) {
		names = slices.Sorted(maps.Keys(object))
	}

	text = append(text, '{')
	for i, name := range names {
		if i > 0 {
			text = append(text, ',')
		}
		if text, err = appendJSON(text, name, nil); err != nil {
			return nil, err
		}
		text = append(text, ':')
		if text, err = appendJSON(text, object[name], schema.Of(name)); err != nil {
			return nil, err
		}
	}
	return append(text, '}'), nil
}

func appendArray(text []byte, elements []any, schema *Schema) (_ []byte, err error) {
	var items *Schema
	if schema != nil {
		items = schema.Items
	}

	text = append(text, '[')
	for i, element := range elements {
		if i > 0 {
			text = append(text, ',')
		}
		if text, err = appendJSON(text, element, items); err != nil {
			return nil, err
		}
	}
	return append(text, ']'), nil
}

// appendQuotedFloat writes a float as a string, because JSON has no number for NaN or the infinities.
func appendQuotedFloat(text []byte, value float64, bits int) []byte {
	text = append(text, '"')
	text = pgtext.AppendFloat(text, value, bits)
	return append(text, '"')
}

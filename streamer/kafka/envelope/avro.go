package envelope

import (
	"bytes"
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

type avroSchema struct {
	codec   *avro.Schema
	connect *Schema
}

// The library would turn values with a logical type into Go's types, and Connect's are the plain ones.
var logicalType = regexp.MustCompile(`"logicalType"(\s*:)`)

func (d *Decoder) decodeAvro(ctx context.Context, id int, data []byte) (Value, error) {
	if d.Registry == nil {
		return Value{}, Unreadable("it looks like Avro, and --source-registry is not given")
	}
	schema, known := d.avro[id]
	if !known {
		text, err := d.Registry(ctx, id)
		if err != nil {
			return Value{}, err
		}
		if codec, err := avro.Parse(logicalType.ReplaceAllString(text, `"logical"$1`)); err == nil {
			schema = &avroSchema{codec, connectSchema(gjson.Parse(text), map[string]*Schema{})}
		}
		if d.avro == nil || len(d.avro) >= maxSchemas {
			d.avro = map[int]*avroSchema{}
		}
		d.avro[id] = schema
	}
	if schema == nil {
		return Value{}, Unreadable(fmt.Sprintf("the registry has no Avro schema %d", id))
	}
	var decoded any
	rest, err := schema.codec.Decode(data, &decoded)
	var text []byte
	if err == nil {
		text, err = appendJSON(nil, decoded, schema.connect)
	}
	if err != nil || len(rest) > 0 {
		return Value{}, Unreadable("it does not fit its Avro schema")
	}
	return Value{gjson.ParseBytes(text), schema.connect}, nil
}

var (
	connectTypes = map[string]string{
		"record": "struct",
		"int":    "int32",
		"long":   "int64",
		"enum":   "string",
		"fixed":  "bytes",
	}
	connectNames = map[string]string{
		"decimal":          decimalName,
		"date":             timePrefix + "Date",
		"timestamp-millis": timePrefix + "Timestamp",
		"timestamp-micros": timePrefix + "MicroTimestamp",
	}
)

// connectSchema returns nil for a union of several types. Named has the types so far, by the last part of their names too.
func connectSchema(node gjson.Result, named map[string]*Schema) *Schema {
	kind := node.Get("type")
	switch {
	case node.IsArray():
		branches := slices.DeleteFunc(node.Array(), func(branch gjson.Result) bool { return branch.Str == "null" })
		if len(branches) != 1 {
			return nil
		}
		return connectSchema(branches[0], named)
	case node.Type == gjson.String:
		return cmp.Or(named[node.Str], &Schema{Type: cmp.Or(connectTypes[node.Str], node.Str)})
	case kind.Type != gjson.String || named[kind.Str] != nil:
		return connectSchema(kind, named)
	}
	s := &Schema{
		Type:       cmp.Or(connectTypes[kind.Str], kind.Str),
		Name:       cmp.Or(node.Get(`connect\.name`).Str, connectNames[node.Get("logicalType").Str]),
		Parameters: map[string]string{},
	}
	if name := node.Get("name").Str; name != "" {
		namespace := cmp.Or(node.Get("namespace").Str, named[""].namespace())
		named[name] = s
		named[namespace+"."+name] = s
		named[name[strings.LastIndex(name, ".")+1:]] = s
		defer func(outer *Schema) { named[""] = outer }(named[""])
		named[""] = (&Schema{Name: namespace})
		if strings.Contains(name, ".") {
			named[""].Name = name[:strings.LastIndex(name, ".")]
		}
	}
	s.Parameters["scale"] = cmp.Or(node.Get(`connect\.parameters.scale`).Str, node.Get("scale").Raw)
	s.Parameters[precisionKey] = node.Get(`connect\.parameters.` + gjson.Escape(precisionKey)).Str
	for _, field := range node.Get("fields").Array() {
		// A type that is still being read holds itself, and gets no fields.
		own := *cmp.Or(connectSchema(field.Get("type"), named), &Schema{})
		own.Field, s.Fields = field.Get("name").Str, append(s.Fields, &own)
	}
	if items := node.Get("items"); items.Exists() {
		s.Items = connectSchema(items, named)
	}
	return s
}

func (s *Schema) namespace() string { return cmp.Or(s, &Schema{}).Name }

// appendJSON takes the library's values, which are untyped, and keeps a record's fields in order.
func appendJSON(text []byte, value any, schema *Schema) (_ []byte, err error) {
	switch value := value.(type) {
	case map[string]any:
		var names []string
		for _, field := range cmp.Or(schema, &Schema{}).Fields {
			names = append(names, field.Field)
		}
		if len(names) != len(value) {
			names = slices.Sorted(maps.Keys(value))
		}
		text = append(text, '{')
		for i := 0; i < len(names) && err == nil; i++ {
			if text, err = appendJSON(text, names[i], nil); err == nil {
				text, err = appendJSON(append(text, ':'), value[names[i]], schema.Of(names[i]))
			}
			text = append(text, ',')
		}
		return append(bytes.TrimSuffix(text, []byte(",")), '}'), err
	case []any:
		text = append(text, '[')
		for i := 0; i < len(value) && err == nil; i++ {
			text, err = appendJSON(text, value[i], cmp.Or(schema, &Schema{}).Items)
			text = append(text, ',')
		}
		return append(bytes.TrimSuffix(text, []byte(",")), ']'), err
	case float32:
		return append(pgtext.AppendFloat(append(text, '"'), float64(value), 32), '"'), nil
	case float64:
		return append(pgtext.AppendFloat(append(text, '"'), value, 64), '"'), nil
	case string:
		if !utf8.ValidString(value) {
			return text, errors.ErrUnsupported
		}
	}
	encoded, err := json.Marshal(value)
	return append(text, encoded...), err
}

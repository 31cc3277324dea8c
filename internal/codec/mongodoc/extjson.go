// Package mongodoc turns MongoDB's documents into rows and back, losing nothing.
package mongodoc

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// rawStart begins the base64 of a document that Extended JSON would change, such as one with a field called $oid.
const rawStart = `{"$bson":"`

func encode(document bson.Raw) []byte {
	text, err := bson.MarshalExtJSON(document, true, false)
	suspect := bytes.IndexByte(document, '$') >= 0 ||
		slices.ContainsFunc([]string{`\ufffd`, `"NaN"`, `"$numberDecimal"`, `"$regularExpression"`, `"subType":"02"`},
			func(sign string) bool { return bytes.Contains(text, []byte(sign)) })
	if err == nil && suspect {
		var back bson.Raw
		if back, err = decode(text); !bytes.Equal(back, document) {
			err = errors.ErrUnsupported
		}
	}
	if err != nil {
		return append(base64.StdEncoding.AppendEncode([]byte(rawStart), document), `"}`...)
	}
	return text
}

var errNoDocument = errors.New("a value is not Extended JSON")

func decode(text []byte) (document bson.Raw, err error) {
	if encoded, raw := bytes.CutPrefix(text, []byte(rawStart)); raw {
		document, err = base64.StdEncoding.AppendDecode(nil, bytes.TrimSuffix(encoded, []byte(`"}`)))
	} else {
		err = bson.UnmarshalExtJSON(text, true, &document)
	}
	if err != nil || document.Validate() != nil {
		return nil, errNoDocument
	}
	return document, nil
}

const wrapperStart = `{"v":`

func encodeValue(value bsoncore.Value) []byte {
	text := encode(bsoncore.BuildDocument(nil, bsoncore.AppendValueElement(nil, "v", value)))
	if inner, wrapped := bytes.CutPrefix(
		text,
		[]byte(wrapperStart),
	); wrapped &&
		!bytes.HasPrefix(inner, []byte(rawStart)) {
		return inner[:len(inner)-1]
	} else if wrapped {
		return append(
			base64.StdEncoding.AppendEncode(
				[]byte(rawStart),
				bsoncore.BuildDocument(nil, bsoncore.AppendValueElement(nil, "v", value)),
			),
			`"}`...)
	}
	return text
}

func decodeValue(text []byte) (bsoncore.Value, error) {
	if !bytes.HasPrefix(text, []byte(rawStart)) {
		text = slices.Concat([]byte(wrapperStart), text, []byte("}"))
	}
	document, err := decode(text)
	if err != nil {
		return bsoncore.Value{}, err
	}
	return bsoncore.Document(document).LookupErr("v")
}

// notPlain matches the strings that would read as another type.
var notPlain = regexp.MustCompile(`^([0-9a-f]{24}$|-?\d+L?$|true$|false$|null$|["{\[])`)

// Text writes a value as people type it: an ObjectId in hex, 42, 42L for 64 bits, a string as it is, and the rest as Extended JSON.
func Text(value bsoncore.Value) []byte {
	switch value.Type {
	case bsoncore.TypeObjectID:
		return hex.AppendEncode(nil, value.Data)
	case bsoncore.TypeInt32:
		return strconv.AppendInt(nil, value.AsInt64(), 10)
	case bsoncore.TypeInt64:
		return append(strconv.AppendInt(nil, value.AsInt64(), 10), 'L')
	case bsoncore.TypeString:
		if text := []byte(value.StringValue()); !notPlain.Match(text) {
			return text
		}
	}
	return encodeValue(value)
}

// Value reverses Text.
func Value(text []byte) (bsoncore.Value, error) {
	if !notPlain.Match(text) {
		return stringValue(text), nil
	}
	if id, err := bson.ObjectIDFromHex(string(text)); err == nil {
		return bsoncore.Value{Type: bsoncore.TypeObjectID, Data: id[:]}, nil
	}
	if number, err := strconv.ParseInt(string(text), 10, 32); err == nil {
		return bsoncore.Value{Type: bsoncore.TypeInt32, Data: bsoncore.AppendInt32(nil, int32(number))}, nil
	}
	if number, err := strconv.ParseInt(strings.TrimSuffix(string(text), "L"), 10, 64); err == nil {
		return bsoncore.Value{Type: bsoncore.TypeInt64, Data: bsoncore.AppendInt64(nil, number)}, nil
	}
	return decodeValue(text)
}

func stringValue(text []byte) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeString, Data: bsoncore.AppendString(nil, string(text))}
}

package mongodoc

import (
	"encoding/hex"
	"regexp"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// notBareString matches the texts that Value does not take as they are: ObjectIds, integers and JSON.
var notBareString = regexp.MustCompile(`^([0-9a-f]{24}$|-?\d+L?$|true$|false$|null$|["{\[])`)

// Text writes a value as people type it: an ObjectId in hex, a 32-bit integer as 42, a 64-bit one as 42L, and a string
// as it is. Anything else is Extended JSON, including a string that would be mistaken for another type.
func Text(value bsoncore.Value) []byte {
	switch value.Type {
	case bsoncore.TypeObjectID:
		return hex.AppendEncode(nil, value.Data)
	case bsoncore.TypeInt32:
		return strconv.AppendInt(nil, value.AsInt64(), 10)
	case bsoncore.TypeInt64:
		return append(strconv.AppendInt(nil, value.AsInt64(), 10), 'L')
	case bsoncore.TypeString:
		if text := []byte(value.StringValue()); !notBareString.Match(text) {
			return text
		}
	}
	return encodeValue(value)
}

// Value reverses Text.
func Value(text []byte) (bsoncore.Value, error) {
	if !notBareString.Match(text) {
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

func documentValue(document []byte) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: document}
}

func isContainer(value bsoncore.Value) bool {
	return value.Type == bsoncore.TypeEmbeddedDocument || value.Type == bsoncore.TypeArray
}

// rewrite returns a copy of a valid document or array, with each element replaced by what edit returns. A zero value
// leaves the element out.
func rewrite(document []byte, edit func(key string, value bsoncore.Value) (string, bsoncore.Value)) []byte {
	elements, _ := bsoncore.Document(document).Elements() // the driver or decode has validated it
	start, out := bsoncore.AppendDocumentStart(make([]byte, 0, len(document)))
	for _, element := range elements {
		key, value := edit(element.Key(), element.Value())
		if value.Type != 0 {
			out = bsoncore.AppendValueElement(out, key, value)
		}
	}
	out, _ = bsoncore.AppendDocumentEnd(out, start)
	return out
}

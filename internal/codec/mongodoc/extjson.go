package mongodoc

// Documents are archived as canonical Extended JSON. That loses a few things, such as a field called $oid or the
// payload of a NaN, so a document that would not come back byte for byte is archived as base64 of its BSON instead.

import (
	"bytes"
	"encoding/base64"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// The text around a document in base64.
const (
	base64Prefix = `{"$bson":"`
	base64Suffix = `"}`
)

// Only documents can be encoded, so a single value is wrapped in one: {"v": value}.
const (
	wrapperKey    = "v"
	wrapperPrefix = `{"` + wrapperKey + `":`
	wrapperSuffix = "}"
)

// lossySigns appear in the Extended JSON of those kinds of value that may not come back unchanged.
var lossySigns = []string{`\ufffd`, `"NaN"`, `"$numberDecimal"`, `"$regularExpression"`, `"subType":"02"`}

var errNotExtendedJSON = errors.New("a value is not Extended JSON")

// encode returns a document's text.
func encode(document bson.Raw) []byte {
	text, err := bson.MarshalExtJSON(document, true, false)
	if err != nil {
		return encodeBase64(document)
	}
	if mayBeLossy(document, text) && !decodesTo(text, document) {
		return encodeBase64(document)
	}
	return text
}

// mayBeLossy is a quick test that spares most documents from being decoded again.
func mayBeLossy(document bson.Raw, text []byte) bool {
	if bytes.IndexByte(document, '$') >= 0 {
		return true
	}
	return slices.ContainsFunc(lossySigns, func(sign string) bool { return bytes.Contains(text, []byte(sign)) })
}

func decodesTo(text []byte, document bson.Raw) bool {
	decoded, err := decode(text)
	return err == nil && bytes.Equal(decoded, document)
}

func encodeBase64(document bson.Raw) []byte {
	text := base64.StdEncoding.AppendEncode([]byte(base64Prefix), document)
	return append(text, base64Suffix...)
}

// decode reverses encode. It does not pass on the parser's errors, which may quote values.
func decode(text []byte) (bson.Raw, error) {
	var document bson.Raw
	var err error
	if encoded, isBase64 := bytes.CutPrefix(text, []byte(base64Prefix)); isBase64 {
		document, err = base64.StdEncoding.AppendDecode(nil, bytes.TrimSuffix(encoded, []byte(base64Suffix)))
	} else {
		err = bson.UnmarshalExtJSON(text, true, &document)
	}
	if err != nil {
		return nil, errNotExtendedJSON
	}

	if err := document.Validate(); err != nil {
		return nil, errNotExtendedJSON
	}
	return document, nil
}

// encodeValue returns the Extended JSON of one value, or else the base64 of its wrapper.
func encodeValue(value bsoncore.Value) []byte {
	wrapper := bsoncore.BuildDocument(nil, bsoncore.AppendValueElement(nil, wrapperKey, value))
	text := encode(wrapper)
	inner, isJSON := bytes.CutPrefix(text, []byte(wrapperPrefix))
	if !isJSON {
		return text
	}
	// A value whose own first field is called $bson would be mistaken for base64.
	if bytes.HasPrefix(inner, []byte(base64Prefix)) {
		return encodeBase64(wrapper)
	}
	return inner[:len(inner)-len(wrapperSuffix)]
}

// decodeValue reverses encodeValue.
func decodeValue(text []byte) (bsoncore.Value, error) {
	if !bytes.HasPrefix(text, []byte(base64Prefix)) {
		text = slices.Concat([]byte(wrapperPrefix), text, []byte(wrapperSuffix))
	}
	wrapper, err := decode(text)
	if err != nil {
		return bsoncore.Value{}, err
	}
	return bsoncore.Document(wrapper).LookupErr(wrapperKey)
}

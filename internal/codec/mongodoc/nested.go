package mongodoc

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// ReplaceNested returns the text of a document in which each field with one of these dotted names has a string in
// place of its value, at any depth and in any letter case. Placeholders stay, and so does a text that is invalid.
func ReplaceNested(document []byte, names []string, replacement string) []byte {
	decoded, err := decode(document)
	if err != nil {
		return document
	}
	r := replacer{value: bsoncore.Value{Type: bsoncore.TypeString, Data: bsoncore.AppendString(nil, replacement)}}
	for _, name := range names {
		r.endings = append(r.endings, "."+strings.ToLower(name))
	}
	return encode(r.within(documentValue(decoded), "").Data)
}

type replacer struct {
	// endings are those of the paths whose values are replaced.
	endings []string
	value   bsoncore.Value
}

// within replaces values inside a document or an array. Its path is in lowercase, and leaves out array positions.
func (r replacer) within(container bsoncore.Value, path string) bsoncore.Value {
	data := rewrite(container.Data, func(key string, value bsoncore.Value) (string, bsoncore.Value) {
		inner := path
		if container.Type != bsoncore.TypeArray {
			inner += "." + strings.ToLower(key)
		}
		switch {
		case value.Type == bsoncore.TypeNull, hasPlaceholderKey(value):
		case r.matches(inner):
			value = r.value
		case isContainer(value):
			value = r.within(value, inner)
		}
		return key, value
	})
	return bsoncore.Value{Type: container.Type, Data: data}
}

func (r replacer) matches(path string) bool {
	for _, ending := range r.endings {
		if strings.HasSuffix(path, ending) {
			return true
		}
	}
	return false
}

func hasPlaceholderKey(value bsoncore.Value) bool {
	document, isDocument := value.DocumentOK()
	return isDocument && document.Lookup(placeholderKey).Type != 0
}

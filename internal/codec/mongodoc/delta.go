package mongodoc

// A delta is an update's description as the oplog has it. Unlike the dotted paths that a change stream makes of it, it
// tells a field that keeps its place from one that moves to the end, and a name with dots or digits from a path.
//
//	for a document  {d: {deleted: false}, u: {updated: value}, i: {appended: value}, s<name>: delta}
//	for an array    {a: true, l: length, u<index>: value, s<index>: delta}

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// deltaVersion is the $v of the descriptions that have a delta.
const deltaVersion = 2

// maxElements is more than an array in a document of 16 MiB can have.
const maxElements = 1 << 21

var (
	errUnknownDelta = errors.New("its description has an unknown form")
	errMisfit       = errors.New("its description does not fit the archived document")
)

// Updated returns what an update makes of a document, given the event's rawUpdateDescription.
func Updated(document, description bson.Raw) (bson.Raw, error) {
	parts := bsoncore.Document(description)
	if version, _ := parts.Lookup("$v").AsInt64OK(); version != deltaVersion {
		return nil, errUnknownDelta
	}
	after, err := applyDelta(documentValue(document), parts.Lookup("diff"))
	return after.Data, err
}

// applyDelta returns what a delta makes of a document or an array.
func applyDelta(old, delta bsoncore.Value) (bsoncore.Value, error) {
	if isVeil(old) {
		return alteredVeil, nil
	}
	sections, err := elementsOf(delta)
	if err != nil {
		return bsoncore.Value{}, err
	}

	isForArray := len(sections) > 0 && sections[0].Key() == "a"
	switch {
	case isForArray && old.Type == bsoncore.TypeArray:
		old.Data, err = applyToArray(old.Data, sections[1:])
	case !isForArray && old.Type == bsoncore.TypeEmbeddedDocument:
		old.Data, err = applyToDocument(old.Data, sections)
	default:
		err = errMisfit
	}
	return old, err
}

// elementsOf returns the elements of a part of a delta, which must be a document.
func elementsOf(part bsoncore.Value) ([]bsoncore.Element, error) {
	document, isDocument := part.DocumentOK()
	if !isDocument {
		return nil, errUnknownDelta
	}
	elements, err := document.Elements()
	if err != nil {
		return nil, errUnknownDelta
	}
	return elements, nil
}

// The letters by which a delta says what happens to a field.
const (
	deleted  = "d"
	updated  = "u"
	appended = "i"
	nested   = "s"
	resized  = "l"
)

// edit is what a delta does to one field.
type edit struct {
	kind  string
	value bsoncore.Value
	done  bool
}

// apply returns the field's new value, which is zero if it leaves its place.
func (e *edit) apply(old bsoncore.Value) (bsoncore.Value, error) {
	// A document can have one name twice, and then it is not known which is meant.
	if e.done {
		return bsoncore.Value{}, errMisfit
	}
	e.done = true
	switch e.kind {
	case updated:
		return e.value, nil
	case nested:
		return applyDelta(old, e.value)
	}
	return bsoncore.Value{}, nil
}

// readEdits returns a document's edits by name, and the elements that go to its end.
func readEdits(sections []bsoncore.Element) (edits map[string]*edit, tail []bsoncore.Element, err error) {
	edits = map[string]*edit{}
	for _, section := range sections {
		kind := section.Key()
		if name, isNested := strings.CutPrefix(kind, nested); isNested {
			edits[name] = &edit{kind: nested, value: section.Value()}
			continue
		}
		fields, err := elementsOf(section.Value())
		if err != nil || !slices.Contains([]string{deleted, updated, appended}, kind) {
			return nil, nil, errUnknownDelta
		}
		for _, field := range fields {
			edits[field.Key()] = &edit{kind: kind, value: field.Value()}
		}
		if kind == appended {
			tail = fields
		}
	}
	return edits, tail, nil
}

func applyToDocument(document []byte, sections []bsoncore.Element) ([]byte, error) {
	edits, tail, err := readEdits(sections)
	if err != nil {
		return nil, err
	}
	elements, err := bsoncore.Document(document).Elements()
	if err != nil {
		return nil, errMisfit
	}

	start, out := bsoncore.AppendDocumentStart(make([]byte, 0, len(document)))
	for _, element := range elements {
		value := element.Value()
		if e := edits[element.Key()]; e != nil {
			if value, err = e.apply(value); err != nil {
				return nil, err
			}
		}
		if value.Type != 0 {
			out = bsoncore.AppendValueElement(out, element.Key(), value)
		}
	}
	for _, e := range edits {
		if needsField := e.kind == updated || e.kind == nested; needsField && !e.done {
			return nil, errMisfit
		}
	}
	for _, element := range tail {
		out = append(out, element...)
	}
	return bsoncore.AppendDocumentEnd(out, start)
}

func applyToArray(array []byte, steps []bsoncore.Element) ([]byte, error) {
	values, err := bsoncore.Array(array).Values()
	if err != nil {
		return nil, errMisfit
	}
	for _, step := range steps {
		if values, err = applyStep(values, step); err != nil {
			return nil, err
		}
	}
	return bsoncore.BuildArray(nil, values...), nil
}

// applyStep applies one element of an array's delta.
func applyStep(values []bsoncore.Value, step bsoncore.Element) ([]bsoncore.Value, error) {
	key := step.Key()
	if key == resized {
		length, isNumber := step.Value().AsInt64OK()
		if !isNumber || length < 0 || length > maxElements {
			return nil, errUnknownDelta
		}
		return padded(values, int(length))[:length], nil
	}

	if key == "" {
		return nil, errUnknownDelta
	}
	kind := key[:1]
	index, err := strconv.Atoi(key[1:])
	if err != nil || index < 0 || index >= maxElements {
		return nil, errUnknownDelta
	}
	switch {
	case kind == updated:
		values = padded(values, index+1)
		values[index] = step.Value()
	case kind != nested:
		err = errUnknownDelta
	case index >= len(values):
		err = errMisfit
	default:
		values[index], err = applyDelta(values[index], step.Value())
	}
	return values, err
}

// padded appends nulls until there are so many values.
func padded(values []bsoncore.Value, length int) []bsoncore.Value {
	for len(values) < length {
		values = append(values, bsoncore.Value{Type: bsoncore.TypeNull})
	}
	return values
}

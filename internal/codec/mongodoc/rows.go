// Package mongodoc turns MongoDB's documents into rows and back, losing nothing. The MongoDB source calls Row and
// Update.Apply, and restore calls Document.
//
// A row has the document's _id in one column, and the rest of it as JSON in another. Privacy rules apply to columns, so
// each field that a rule names is extracted into a column of its own, and leaves a placeholder in the document:
// {"$waltrail": "column"}. If the name matches several fields, the column has an array of their values, and each
// placeholder also has an "$index" into it.
package mongodoc

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/waltrail/waltrail/internal/change"
)

// The columns that every collection has. Any other has an extracted field.
const (
	IDColumn       = "_id"
	DocumentColumn = "document"

	fixedColumns = 2
)

// The keys of a placeholder.
const (
	placeholderKey = "$waltrail"
	indexKey       = "$index"
)

// Columns returns a collection's columns: the two fixed ones, and one for each of the fields, which are dotted paths.
// It skips fields inside _id, and names that differ from an earlier column's only in letter case.
func Columns(fields []string) []change.Column {
	text := change.Type{Kind: change.String}
	columns := []change.Column{
		{Name: IDColumn, Type: text, SourceType: change.BSONValue, NotNull: true},
		{Name: DocumentColumn, Type: text, SourceType: "json", NotNull: true},
	}
	for _, name := range fields {
		topLevel, _, _ := strings.Cut(name, ".")
		isTaken := slices.ContainsFunc(columns, func(c change.Column) bool { return strings.EqualFold(c.Name, name) })
		if !isTaken && !strings.EqualFold(topLevel, IDColumn) {
			columns = append(columns, change.Column{Name: name, Type: text, SourceType: change.BSONValue})
		}
	}
	return columns
}

// positionOf returns the position of the column with this name, or -1.
func positionOf(columns []change.Column, name string) int {
	return slices.IndexFunc(columns, func(c change.Column) bool { return c.Name == name })
}

// Row splits a document into columns. If document is nil, the row has only the id.
func Row(columns []change.Column, id bsoncore.Value, document bson.Raw) change.Row {
	row := make(change.Row, len(columns))
	fieldPositions := []int{}
	for i, column := range columns {
		if column.Name == IDColumn {
			row[i] = change.Text(Text(id))
		} else if column.Name != DocumentColumn {
			fieldPositions = append(fieldPositions, i)
		}
	}
	if document == nil {
		return row
	}

	rest := withoutID(document)
	if len(fieldPositions) > 0 {
		rest = renameLookalikes(rest, escapeKey)
	}

	// Longer names go first, so that a.b is extracted before the a that contains it.
	slices.SortFunc(fieldPositions, func(a, b int) int {
		return cmp.Or(len(columns[b].Name)-len(columns[a].Name), strings.Compare(columns[a].Name, columns[b].Name))
	})
	for _, i := range fieldPositions {
		row[i], rest = extractField(rest, columns[i].Name)
	}
	row[positionOf(columns, DocumentColumn)] = change.Text(encode(rest))
	return row
}

// Field returns what a column for the named field would have, given the text of a document that still contains it.
// The value is absent if the text is invalid, or if the field cannot have a column.
func Field(document []byte, name string) change.Value {
	decoded, _ := decode(document) // given nil, Row leaves the field absent
	row := Row(Columns([]string{name}), bsoncore.Value{Type: bsoncore.TypeNull}, decoded)
	if len(row) == fixedColumns {
		return change.Value{}
	}
	return row[fixedColumns]
}

// Without returns the text of a document with a field removed. A text that is invalid stays as it is.
func Without(document []byte, name string) []byte {
	decoded, err := decode(document)
	if err != nil {
		return document
	}
	remover := extractor{column: name, removes: true}
	return encode(remover.extract(documentValue(decoded), name).Data)
}

func withoutID(document []byte) []byte {
	return rewrite(document, func(key string, value bsoncore.Value) (string, bsoncore.Value) {
		if key == IDColumn {
			return key, bsoncore.Value{}
		}
		return key, value
	})
}

func escapeKey(key string) string   { return key + "$" }
func unescapeKey(key string) string { return strings.TrimSuffix(key, "$") }

// renameLookalikes renames the keys that begin like a placeholder's, at any depth, so that a document's own data is
// never taken for a placeholder.
func renameLookalikes(document []byte, rename func(string) string) []byte {
	if !bytes.Contains(document, []byte(placeholderKey)) {
		return document
	}
	return rewrite(document, func(key string, value bsoncore.Value) (string, bsoncore.Value) {
		if isContainer(value) {
			value.Data = renameLookalikes(value.Data, rename)
		}
		if strings.HasPrefix(key, placeholderKey) {
			key = rename(key)
		}
		return key, value
	})
}

// extractField returns a column's value, and the document with placeholders where that came from.
func extractField(document []byte, column string) (value change.Value, rest []byte) {
	single := extractor{column: column}
	rest = single.extract(documentValue(document), column).Data
	switch len(single.found) {
	case 0:
		return change.Value{Presence: change.Null}, rest
	case 1:
		return change.Text(Text(single.found[0])), rest
	}

	// There are several, so start again with placeholders that tell them apart.
	several := extractor{column: column, indexed: true}
	rest = several.extract(documentValue(document), column).Data
	array := bsoncore.Value{Type: bsoncore.TypeArray, Data: bsoncore.BuildArray(nil, several.found...)}
	return change.Text(Text(array)), rest
}

// extractor collects one column's values from a document.
type extractor struct {
	column string
	// indexed means that each placeholder records its value's position in found.
	indexed bool
	// removes means that no placeholder is left.
	removes bool
	found   []bsoncore.Value
}

// extract replaces everything that path could mean with a placeholder. So that no value escapes its rule, the path
// matches in any letter case, in each element of an array, and also a key that itself contains dots.
func (e *extractor) extract(container bsoncore.Value, path string) bsoncore.Value {
	if !isContainer(container) {
		return container
	}
	data := rewrite(container.Data, func(key string, value bsoncore.Value) (string, bsoncore.Value) {
		isParent := len(path) > len(key) && path[len(key)] == '.' && strings.EqualFold(key, path[:len(key)])
		switch {
		case key == placeholderKey, key == indexKey:
			// The placeholders of other columns stay as they are.
		case strings.EqualFold(key, path):
			value = e.replace(value)
		case isParent:
			value = e.extract(value, path[len(key)+1:])
		case container.Type == bsoncore.TypeArray:
			value = e.extract(value, path)
		}
		return key, value
	})
	return bsoncore.Value{Type: container.Type, Data: data}
}

// replace collects a value, and returns its placeholder.
func (e *extractor) replace(value bsoncore.Value) bsoncore.Value {
	if e.removes {
		return bsoncore.Value{}
	}
	placeholder := bsoncore.NewDocumentBuilder().AppendString(placeholderKey, e.column)
	if e.indexed {
		placeholder.AppendInt32(indexKey, int32(len(e.found)))
	}
	e.found = append(e.found, value)
	return documentValue(placeholder.Build())
}

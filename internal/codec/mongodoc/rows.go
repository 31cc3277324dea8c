package mongodoc

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// The columns that every collection has. Any other holds a field that was lifted out of the document, so that a rule can apply to it.
const (
	IDColumn       = "_id"
	DocumentColumn = "document"
)

// A lifted field leaves {"$waltrail": "column"} behind, with "$index" if the column has an array of several.
const placeholderKey, indexKey = "$waltrail", "$index"

// Columns returns a collection's, with one for each of the fields.
func Columns(fields []string) []change.Column {
	text := change.Type{Kind: change.String}
	columns := []change.Column{
		{Name: IDColumn, Type: text, SourceType: change.BSONValue, NotNull: true},
		{Name: DocumentColumn, Type: text, SourceType: "json", NotNull: true},
	}
	for _, name := range fields {
		head, _, _ := strings.Cut(name, ".")
		if !strings.EqualFold(head, IDColumn) &&
			!slices.ContainsFunc(columns, func(c change.Column) bool { return strings.EqualFold(c.Name, name) }) {
			columns = append(columns, change.Column{Name: name, Type: text, SourceType: change.BSONValue})
		}
	}
	return columns
}

// Row splits a document. With no document, the row has only the id.
func Row(columns []change.Column, id bsoncore.Value, document bson.Raw) change.Row {
	row := make(change.Row, len(columns))
	lifted := []int{}
	for i, column := range columns {
		if column.Name == IDColumn {
			row[i] = change.Text(Text(id))
		} else if column.Name != DocumentColumn {
			lifted = append(lifted, i)
		}
	}
	if document == nil {
		return row
	}
	rest := rewrite(document, func(key string, value bsoncore.Value) (string, bsoncore.Value) {
		if key == IDColumn {
			return key, bsoncore.Value{}
		}
		return key, value
	})
	if len(lifted) > 0 {
		rest = renameKeys(rest, func(key string) string { return key + "$" })
	}
	// A field goes before the one that holds it.
	slices.SortFunc(lifted, func(a, b int) int {
		return cmp.Or(len(columns[b].Name)-len(columns[a].Name), strings.Compare(columns[a].Name, columns[b].Name))
	})
	for _, i := range lifted {
		l := lifter{column: columns[i].Name}
		whole := bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: rest}
		rest = l.lift(whole, l.column).Data
		if len(l.found) > 1 {
			l.several = true
			l.found = nil
			rest = l.lift(whole, l.column).Data
		}
		switch len(l.found) {
		case 0:
			row[i].Presence = change.Null
		case 1:
			row[i] = change.Text(Text(l.found[0]))
		default:
			row[i] = change.Text(
				Text(bsoncore.Value{Type: bsoncore.TypeArray, Data: bsoncore.BuildArray(nil, l.found...)}),
			)
		}
	}
	row[slices.IndexFunc(columns, func(c change.Column) bool { return c.Name == DocumentColumn })] = change.Text(
		encode(rest),
	)
	return row
}

// rewrite returns a document with the keys and values that edit gives. A zero value leaves its element out.
func rewrite(document []byte, edit func(key string, value bsoncore.Value) (string, bsoncore.Value)) []byte {
	elements, _ := bsoncore.Document(document).Elements() // the driver or decode has checked it
	start, out := bsoncore.AppendDocumentStart(make([]byte, 0, len(document)))
	for _, element := range elements {
		if key, value := edit(element.Key(), element.Value()); value.Type != 0 {
			out = bsoncore.AppendValueElement(out, key, value)
		}
	}
	out, _ = bsoncore.AppendDocumentEnd(out, start)
	return out
}

// renameKeys renames a document's own keys that could read as a placeholder's.
func renameKeys(document []byte, rename func(string) string) []byte {
	if !bytes.Contains(document, []byte(placeholderKey)) {
		return document
	}
	return rewrite(document, func(key string, value bsoncore.Value) (string, bsoncore.Value) {
		if isContainer(value) {
			value.Data = renameKeys(value.Data, rename)
		}
		if strings.HasPrefix(key, placeholderKey) {
			key = rename(key)
		}
		return key, value
	})
}

func isContainer(value bsoncore.Value) bool {
	return value.Type == bsoncore.TypeEmbeddedDocument || value.Type == bsoncore.TypeArray
}

type lifter struct {
	column  string
	several bool
	found   []bsoncore.Value
}

// lift takes out whatever a path could mean: in any letter case, in each element of an array, and under a name with dots.
func (l *lifter) lift(within bsoncore.Value, path string) bsoncore.Value {
	if !isContainer(within) {
		return within
	}
	return bsoncore.Value{
		Type: within.Type,
		Data: rewrite(within.Data, func(key string, value bsoncore.Value) (string, bsoncore.Value) {
			switch {
			case key == placeholderKey, key == indexKey:
			case strings.EqualFold(key, path):
				placeholder := bsoncore.NewDocumentBuilder().AppendString(placeholderKey, l.column)
				if l.several {
					placeholder.AppendInt32(indexKey, int32(len(l.found)))
				}
				l.found = append(l.found, value)
				value = bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: placeholder.Build()}
			case len(path) > len(key) && path[len(key)] == '.' && strings.EqualFold(key, path[:len(key)]):
				value = l.lift(value, path[len(key)+1:])
			case within.Type == bsoncore.TypeArray:
				value = l.lift(value, path)
			}
			return key, value
		}),
	}
}

// Document reverses Row. A masked field is a string, and one that was left out is missing.
func Document(table *change.Table, row change.Row) (bson.Raw, error) {
	j := joiner{table: table, row: row}
	id := j.position(IDColumn)
	body := j.position(DocumentColumn)
	if id < 0 || body < 0 || table.Columns[body].Mask != "" || row[body].Presence != change.Present {
		return nil, problem.Newf(
			"leave it out with --table, or restore into PostgreSQL",
			"a rule or a stale row keeps its documents out of the archive",
		)
	}
	rest, err := decode(row[body].Text)
	j.err = err
	if err == nil && len(table.Columns)+len(table.Omitted) > 2 {
		rest = j.join(bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: rest}, 0).Data
		rest = renameKeys(rest, func(key string) string { return strings.TrimSuffix(key, "$") })
	}
	key := j.value(id)
	if j.err != nil {
		return nil, j.err
	}
	return bsoncore.BuildDocument(nil, bsoncore.AppendValueElement(nil, IDColumn, key), rest[4:len(rest)-1]), nil
}

type joiner struct {
	table *change.Table
	row   change.Row
	err   error
}

func (j *joiner) position(name string) int {
	return slices.IndexFunc(j.table.Columns, func(c change.Column) bool { return c.Name == name })
}

func (j *joiner) value(position int) bsoncore.Value {
	if j.table.Columns[position].Mask != "" {
		return stringValue(j.row[position].Text)
	}
	value, err := Value(j.row[position].Text)
	j.err = cmp.Or(j.err, err)
	return value
}

// join puts back the fields whose names are longer than that of the one which holds them.
func (j *joiner) join(within bsoncore.Value, holder int) bsoncore.Value {
	if !isContainer(within) {
		return within
	}
	return bsoncore.Value{
		Type: within.Type,
		Data: rewrite(within.Data, func(key string, value bsoncore.Value) (string, bsoncore.Value) {
			placeholder, _ := value.DocumentOK()
			column, _ := placeholder.Lookup(placeholderKey).StringValueOK()
			at := j.position(column)
			switch {
			case len(column) > holder && at < 0 && slices.ContainsFunc(j.table.Omitted, func(o change.Omitted) bool { return o.Name == column }):
				if within.Type == bsoncore.TypeArray {
					return key, bsoncore.Value{Type: bsoncore.TypeNull}
				}
				return key, bsoncore.Value{}
			case len(column) <= holder || at < 0 || j.row[at].Presence != change.Present:
				return key, j.join(value, holder)
			}
			value = j.value(at)
			if index, several := placeholder.Lookup(indexKey).Int32OK(); several && value.Type == bsoncore.TypeArray {
				value = bsoncore.Document(value.Data).Lookup(strconv.Itoa(int(index)))
			}
			return key, j.join(value, len(column))
		}),
	}
}

// Field returns what a column for a field would have held, given the text of a document that still has it.
func Field(document []byte, name string) change.Value {
	decoded, _ := decode(document)
	row := Row(Columns([]string{name}), bsoncore.Value{Type: bsoncore.TypeNull}, decoded)
	if len(row) < 3 {
		return change.Value{}
	}
	return row[2]
}

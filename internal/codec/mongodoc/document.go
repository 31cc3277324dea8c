package mongodoc

import (
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// Document reverses Row. A masked field becomes a string. One that a rule left out is missing, or in an array is null.
func Document(table *change.Table, row change.Row) (bson.Raw, error) {
	idPosition := positionOf(table.Columns, IDColumn)
	bodyPosition := positionOf(table.Columns, DocumentColumn)
	hasPlainBody := bodyPosition >= 0 &&
		table.Columns[bodyPosition].Mask == "" &&
		row[bodyPosition].Presence == change.Present
	if idPosition < 0 || !hasPlainBody {
		const fix = "leave it out with --table, or restore into PostgreSQL"
		return nil, problem.Newf(fix, "a rule or a stale row keeps its documents out of the archive")
	}

	body, err := decode(row[bodyPosition].Text)
	if err != nil {
		return nil, err
	}
	a := assembler{table: table, row: row}
	if hasExtracted := len(table.Columns)+len(table.Omitted) > fixedColumns; hasExtracted {
		body = a.fill(documentValue(body), 0).Data
		body = renameLookalikes(body, unescapeKey)
	}
	id := a.value(idPosition)
	if a.err != nil {
		return nil, a.err
	}

	// A BSON document is a length of four bytes, its elements and a zero byte.
	elements := body[4 : len(body)-1]
	return bsoncore.BuildDocument(nil, bsoncore.AppendValueElement(nil, IDColumn, id), elements), nil
}

// assembler puts a row's extracted fields back into its document.
type assembler struct {
	table *change.Table
	row   change.Row
	// err is the first failure to read a column's value.
	err error
}

func (a *assembler) value(position int) bsoncore.Value {
	if a.table.Columns[position].Mask != "" {
		return stringValue(a.row[position].Text)
	}
	value, err := Value(a.row[position].Text)
	if a.err == nil {
		a.err = err
	}
	return value
}

func (a *assembler) isOmitted(column string) bool {
	return slices.ContainsFunc(a.table.Omitted, func(o change.Omitted) bool { return o.Name == column })
}

// fill replaces the placeholders in a container with their columns' values.
//
// outerLength is the length of the name of the column that the container came from, or 0 for the document itself. Row
// extracts longer names first, so only a longer name can be a placeholder here. That also bounds the recursion.
func (a *assembler) fill(container bsoncore.Value, outerLength int) bsoncore.Value {
	if !isContainer(container) {
		return container
	}
	data := rewrite(container.Data, func(key string, value bsoncore.Value) (string, bsoncore.Value) {
		placeholder, _ := value.DocumentOK()
		column, _ := placeholder.Lookup(placeholderKey).StringValueOK()
		if isPlaceholder := len(column) > outerLength; !isPlaceholder {
			return key, a.fill(value, outerLength)
		}

		position := positionOf(a.table.Columns, column)
		if position < 0 && a.isOmitted(column) {
			if container.Type == bsoncore.TypeArray {
				return key, bsoncore.Value{Type: bsoncore.TypeNull} // the later elements keep their indexes
			}
			return key, bsoncore.Value{}
		}
		if position < 0 || a.row[position].Presence != change.Present {
			return key, a.fill(value, outerLength)
		}

		value = a.value(position)
		index, indexed := placeholder.Lookup(indexKey).Int32OK()
		if indexed && value.Type == bsoncore.TypeArray {
			value = bsoncore.Document(value.Data).Lookup(strconv.Itoa(int(index)))
		}
		return key, a.fill(value, len(column))
	})
	return bsoncore.Value{Type: container.Type, Data: data}
}

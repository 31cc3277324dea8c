package erase

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowhistory"
)

// keyValue is the value of all of a foreign key's columns, written alike for the child and the parent.
type keyValue string

// keyColumns is one end of a foreign key.
type keyColumns struct {
	// tables and heads are what formsOf returns.
	tables, heads []int64
	// name and names are the latest names of the table and of the columns.
	name  change.Name
	names []string
	// cells has, by schema id, where to find each column. A schema that has no value for one of them has no entry.
	cells map[int64][]cell
	// hidden means that a rule has at times redacted a column, or left it out.
	hidden bool

	// asHash says of each column whether it is compared by its hash, since one end has only that. Pair sets both.
	asHash []bool
	masker *mask.Masker
}

// cell is a column under one table schema.
type cell struct {
	schema *change.Table
	column change.Column
	// position is negative if the schema is older than the column, whose Fill then applies.
	position int
}

func (s *search) newKeyColumns(table int64, ids []int32) *keyColumns {
	k := &keyColumns{cells: map[int64][]cell{}}
	k.tables, k.heads = s.formsOf(table)
	k.name = s.view.Tables[k.heads[len(k.heads)-1]].Source
	for _, id := range ids {
		name := columnName(s.view, table, id)
		k.names = append(k.names, name)
		positions := positionsIn(s.view, k.tables, name)
		for _, form := range k.tables {
			k.addCells(s.view.BindingsOf(form), name, positions)
		}
	}
	for id, cells := range k.cells {
		if len(cells) < len(ids) {
			delete(k.cells, id)
		}
	}
	return k
}

// columnName returns the latest name of a column, also of one that a rule has always left out.
func columnName(view *history.View, table int64, id int32) string {
	for _, field := range slices.Backward(view.Tables[table].Fields) {
		if field.Column == id {
			return field.Source
		}
	}
	for _, schema := range slices.Backward(view.BindingsOf(table)) {
		for _, omitted := range schema.Omitted {
			if omitted.ID == id {
				return omitted.Name
			}
		}
	}
	return fmt.Sprint("column ", id)
}

// positionsIn joins the rowhistory.Positions of a column in several tables.
func positionsIn(view *history.View, tables []int64, name string) map[int64]int {
	joined := map[int64]int{}
	for _, table := range tables {
		// An error means only that the table has never had the column.
		positions, _ := rowhistory.Positions(view, table, name)
		for id, position := range positions {
			if position >= 0 {
				joined[id] = position
			}
		}
	}
	return joined
}

// addCells adds one column to each of a table's schemas that has its values.
func (k *keyColumns) addCells(schemas []*parquet.Binding, name string, positions map[int64]int) {
	// later has the column as the next schema of each part has it, since the schemas are visited newest first.
	later := map[int64]cell{}
	for _, schema := range slices.Backward(schemas) {
		position, hasColumn := positions[schema.SchemaID]
		isOmitted := slices.ContainsFunc(schema.Omitted, func(o change.Omitted) bool { return o.Name == name })
		switch {
		case isOmitted, hasColumn && !schema.Columns[position].Mask.Distinguishes():
			k.hidden = true
		case hasColumn:
			found := cell{schema: schema.Table, column: schema.Columns[position], position: position}
			k.cells[schema.SchemaID] = append(k.cells[schema.SchemaID], found)
			found.position = -1
			later[schema.ID] = found
		case later[schema.ID].column.Fill != nil:
			k.cells[schema.SchemaID] = append(k.cells[schema.SchemaID], later[schema.ID])
		}
	}
}

// pair prepares both ends of a key for valueOf. It fails if comparing them takes a key that was not given.
func pair(ctx context.Context, child, parent *keyColumns, keys *mask.Keyring) error {
	if child.masker != nil {
		return nil
	}
	asHash := make([]bool, len(child.names))
	for i := range asHash {
		byMask := map[change.Mask]cell{}
		for _, end := range []*keyColumns{child, parent} {
			for _, cells := range end.cells {
				byMask[cells[i].column.Mask] = cells[i]
			}
		}
		_, asHash[i] = byMask[change.Hash]
		if asHash[i] && len(byMask) == 1 {
			continue
		}
		for _, masked := range byMask {
			if err := keys.UnlockColumn(ctx, masked.schema, masked.column); err != nil {
				return err
			}
		}
	}
	for _, end := range []*keyColumns{child, parent} {
		end.asHash = asHash
		end.masker = keys.Masker()
	}
	return nil
}

// valueOf returns the key's value in a row. It reports false if any of it is NULL or unknown.
func (k *keyColumns) valueOf(schema *change.Table, image change.Row) (keyValue, bool) {
	cells := k.cells[schema.SchemaID]
	if len(cells) == 0 || len(image) == 0 {
		return "", false
	}
	var value keyValue
	for i := range cells {
		cell := &cells[i]
		switch {
		case cell.position < 0:
			value += k.partOf(i, &cell.column, []byte(*cell.column.Fill))
		case image[cell.position].Presence == change.Present:
			value += k.partOf(i, &cell.column, image[cell.position].Text)
		default:
			return "", false
		}
	}
	return value, true
}

// partOf returns what the stored text of the key's i-th column adds to a keyValue.
func (k *keyColumns) partOf(i int, column *change.Column, text []byte) keyValue {
	if column.Mask == change.Encrypt {
		text, _ = k.masker.Decrypt(text) // pair has checked the key
	}
	var part string
	switch {
	case column.Mask == change.Hash:
		part = string(text)
	case k.asHash[i]:
		part = string(k.masker.Text(change.Hash, text))
	default:
		part = plainest(column, string(text))
	}
	return keyValue(strconv.Itoa(len(part)) + ":" + part)
}

// plainest gives one spelling to the values that the source takes as equal.
func plainest(column *change.Column, text string) string {
	switch sourceType := column.SourceType + " " + column.BaseType; {
	case column.Type.Kind == change.Decimal && strings.Contains(text, "."):
		return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	case strings.Contains(sourceType, "citext"):
		return strings.ToLower(text)
	case strings.Contains(sourceType, "character("):
		return strings.TrimRight(text, " ")
	}
	return text
}

// typedValues returns every combination of some typed values for each column.
func (k *keyColumns) typedValues(ctx context.Context, typed [][]string, keys *mask.Keyring) ([]keyValue, error) {
	var newest int64
	for id := range k.cells {
		newest = max(newest, id)
	}
	if newest == 0 {
		return nil, nil
	}

	values := []keyValue{""}
	for i, cell := range k.cells[newest] {
		if err := keys.UnlockColumn(ctx, cell.schema, cell.column); err != nil {
			return nil, err
		}
		cell.column.Mask = ""
		var longer []keyValue
		for _, text := range typed[i] {
			// A value that does not suit this form of the column may suit an earlier one.
			if spelt, err := rowfilter.Spell(cell.column, text); err == nil {
				text = spelt
			}
			for _, value := range values {
				longer = append(longer, value+k.partOf(i, &cell.column, []byte(text)))
			}
		}
		values = longer
	}
	return values, nil
}

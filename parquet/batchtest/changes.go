package batchtest

import "github.com/waltrail/waltrail/internal/change"

// The texts that Row reads as something other than a value.
const (
	Null = "<null>"
	// Unsent is a value that the source left out, such as an unchanged TOAST value.
	Unsent = "<unsent>"
)

// Table returns a PostgreSQL table in the schema public, with a bigint key named id and further text columns.
func Table(id int64, name string, textColumns ...string) change.Table {
	columns := []change.Column{
		{ID: 1, Name: "id", Type: change.Type{Kind: change.Int64}, SourceType: "bigint", NotNull: true},
	}
	for _, column := range textColumns {
		columns = append(columns, change.Column{
			ID:         int32(len(columns) + 1),
			Name:       column,
			Type:       change.Type{Kind: change.String},
			SourceType: "text",
		})
	}
	return change.Table{
		ID:         id,
		Name:       change.Name{Schema: "public", Name: name},
		Dialect:    change.Postgres,
		Columns:    columns,
		Apply:      change.Keyed,
		Key:        []int32{1},
		PrimaryKey: []int32{1},
	}
}

// Row returns a row with one value for each text.
func Row(texts ...string) change.Row {
	row := make(change.Row, len(texts))
	for i, text := range texts {
		switch text {
		case Null:
			row[i].Presence = change.Null
		case Unsent:
			row[i].Presence = change.Absent
		default:
			row[i] = change.Text([]byte(text))
		}
	}
	return row
}

// Texts reverses Row.
func Texts(row change.Row) []string {
	texts := make([]string, len(row))
	for i, value := range row {
		switch value.Presence {
		case change.Null:
			texts[i] = Null
		case change.Absent:
			texts[i] = Unsent
		default:
			texts[i] = string(value.Text)
		}
	}
	return texts
}

// Insert returns the insert of a row.
func Insert(table *change.Table, after change.Row) change.Change {
	return change.Change{Op: change.Insert, Table: table, After: after}
}

// Update returns an update. PostgreSQL sends no row as before when the key stays the same.
func Update(table *change.Table, before, after change.Row) change.Change {
	return change.Change{Op: change.Update, Table: table, Before: before, After: after}
}

// Delete returns the delete of a row.
func Delete(table *change.Table, before change.Row) change.Change {
	return change.Change{Op: change.Delete, Table: table, Before: before}
}

// Truncate returns the removal of all rows.
func Truncate(table *change.Table) change.Change {
	return change.Change{Op: change.Truncate, Table: table}
}

package mysql

import (
	"cmp"

	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

const staleRedefined = "a column was redefined, which may have converted its values"

// alteration completes what ALTER TABLE does, by comparing the columns that it defines with the table's.
func (f *follower) alteration(e mysqlddl.Effect) capture.Alteration {
	a := e.Alteration
	if f.session.IsNew(e.Table) {
		return a
	}

	for _, added := range e.NewColumns {
		column := mysqldb.NewColumn(added.Name, added.BaseType(), added.SourceType())
		column.NotNull = added.NotNull
		column.Fill = added.Fill
		a.NewColumns = append(a.NewColumns, column)
	}
	for _, definition := range e.Redefinitions {
		redefined, keepsValues := redefine(f.session.Column(e.Table, definition.OldName), definition)
		if keepsValues {
			a.Redefined = append(a.Redefined, redefined)
		} else {
			a.Stale = cmp.Or(a.Stale, staleRedefined)
		}
	}
	return a
}

// redefine returns a column under a new definition, and whether each of its values keeps its text.
func redefine(old capture.KnownColumn, definition mysqlddl.Definition) (capture.Redefinition, bool) {
	// A column that newly counts up numbers the rows in which it is 0.
	renumbers := definition.AutoIncrement && !old.AutoIncrement
	// Naming the collation that was only assumed would hide a conversion on the way there.
	hidesConversion := old.Assumed && definition.NamesCollation()
	if old.Name == "" || old.Generated != "" || renumbers || hidesConversion {
		return capture.Redefinition{}, false
	}
	if !definition.KeepsValues(old.SourceType, old.NotNull) {
		return capture.Redefinition{}, false
	}

	base := cmp.Or(definition.BaseType(), old.BaseType)
	column := mysqldb.NewColumn(definition.Name, base, definition.SourceTypeAfter(old.SourceType))
	column.NotNull = definition.NotNull
	column.Fill = old.Fill
	widens := capture.KeepsText(old.Type, column.Type)
	return capture.Redefinition{
		Column:        column,
		AutoIncrement: definition.AutoIncrement,
		Assumed:       definition.HasCollation() && definition.Collation == "",
	}, widens
}

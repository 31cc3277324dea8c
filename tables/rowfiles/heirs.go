package rowfiles

// The files of a parent under INHERITS have its heirs' rows too. Each heir is a part, under a table schema that exists
// only here: it has those of the heir's columns that the parent has, bound to the parent's fields. Its id is that of
// the heir's own schema, negated.

import (
	"fmt"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/state"
)

// WhyUnknown says why a job cannot work out a table's rows, with those of its heirs. It is empty if one can.
func WhyUnknown(catalog *manifests.Catalog, table state.Table) string {
	if stale := table.StaleWithHeirs(); stale != "" {
		return stale
	}
	for _, heir := range table.Heirs {
		for i, column := range table.Columns {
			if !columnFits(catalog, table.Table, i, heir.Table) {
				const reason = "%s inherits from it, and has another rule or form for column %s"
				return fmt.Sprintf(reason, heir.Name, column.Name)
			}
		}
	}
	return ""
}

// WhyUnloadable is WhyUnknown for files that are kept, and so must not take an heir's rows out of its tier.
func WhyUnloadable(catalog *manifests.Catalog, table state.Table) string {
	for _, heir := range table.Heirs {
		if heir.Tier != table.Tier {
			return fmt.Sprintf("%s inherits from it, and is in another tier", heir.Name)
		}
	}
	return WhyUnknown(catalog, table)
}

// columnFits reports whether the field of the parent's column at a position can hold an heir's values.
func columnFits(catalog *manifests.Catalog, parent *change.Table, position int, heir *change.Table) bool {
	column := parent.Columns[position]
	heirsPosition := positionOf(heir, column.Name)
	if heirsPosition < 0 {
		return false
	}
	storedType := func(table *change.Table, position int) change.Type {
		return catalog.Tables[table.ID].Field(catalog.TableSchemas[table.SchemaID].FieldIDs[position]).Type
	}
	inherited := heir.Columns[heirsPosition]
	sameValues := inherited.Mask == column.Mask && inherited.Unsent == column.Unsent
	return sameValues && parquet.CanStore(storedType(parent, position), storedType(heir, heirsPosition))
}

func positionOf(table *change.Table, name string) int {
	return slices.IndexFunc(table.Columns, func(c change.Column) bool { return c.Name == name })
}

// addHeirs gives the job a part for each heir, and a view that knows their table schemas.
func (j *Job) addHeirs() {
	j.heirs = nil
	if len(j.View.HeirsOf(j.Table.ID)) == 0 {
		return
	}
	catalog := *j.View.Catalog
	catalog.TableSchemas = maps.Clone(catalog.TableSchemas)
	// Rows under earlier schemas are never read, but must be recognised to be removed.
	for id, schema := range j.View.TableSchemas {
		if slices.Contains(schema.Ancestors, j.Table.ID) {
			earlier := &change.Table{ID: schema.ID, SchemaID: -id, Root: new(j.Table.RootTable())}
			catalog.TableSchemas[-id] = &parquet.Binding{Table: earlier}
		}
	}

	for _, heir := range j.Table.Heirs {
		shown := *heir.Parts[0]
		shown.Table = asInherited(heir.Table, j.Table.Table)
		fieldIDs := catalog.TableSchemas[j.Table.SchemaID].FieldIDs
		catalog.TableSchemas[shown.SchemaID] = &parquet.Binding{Table: shown.Table, FieldIDs: fieldIDs}
		j.heirs = append(j.heirs, heirPart{table: heir, shown: &shown})
	}
	view := *j.View
	view.Catalog = &catalog
	j.View = &view
}

// heirPart is an heir as it is planned, and as its ancestor shows it.
type heirPart struct {
	table state.Table
	shown *state.Part
}

// asInherited returns an heir's table schema with only an ancestor's columns, in their order.
func asInherited(heir, ancestor *change.Table) *change.Table {
	shown := *heir
	shown.SchemaID = -heir.SchemaID
	shown.Root = new(ancestor.RootTable())
	shown.Columns = nil
	for _, column := range ancestor.Columns {
		shown.Columns = append(shown.Columns, heir.Columns[positionOf(heir, column.Name)])
	}
	return &shown
}

// newHeirPart is newPart for an heir.
func newHeirPart(a *attempt, heir heirPart) *part {
	p := newPart(a, heir.shown)
	p.heir = &heir.table
	p.softPosition = a.Table.ColumnIndex(a.softColumn)
	return p
}

// heirFields returns the fields in which an heir's rows are stored, or nil for another part.
func (p *part) heirFields() []int32 {
	if p.heir == nil {
		return nil
	}
	return p.binding.FieldIDs
}

package privacy

// The remembered rules are in the streamer's state, and so may be lost with a batch. Each table schema in the archive
// shows the rules that were in force for it, so the rulebook recalls them from there. That only ever tightens a rule.

import (
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
)

// Recall makes a table's rules at least as strong as those that its last surviving table schema shows.
// id is as in Facts. numberOf returns the Column.Num of the column with an id in the table schema.
func (b *Rulebook) Recall(id uint32, table *change.Table, numberOf func(columnID int32) int32) {
	if !b.InUse() && !ShowsRules(table) {
		return
	}
	rules := b.rulesOf(id)
	tighten := func(columnID int32, name string, rule change.Mask) {
		number := numberOf(columnID)
		rules.setColumn(number, name, strongest(rules.Columns[number], rule))
	}

	for _, column := range table.Columns {
		// A column that was archived as it is does not count as new, if new columns are withheld.
		tighten(column.ID, column.Name, strongest(column.Mask, preexisting))
		b.recallKey(column, table)
	}
	for _, column := range table.Omitted {
		tighten(column.ID, column.Name, column.Mask)
		if column.Mask == change.Withhold && !slices.Contains(table.Inherited, column.Name) {
			rules.NewColumns = change.Withhold
		}
	}
	for _, name := range table.Inherited {
		if !rules.inherits(name) {
			rules.Inherited = append(rules.Inherited, strings.ToLower(name))
		}
	}
	b.noteNames(rules)
	for _, condition := range conditionsOf(table.Filter) {
		named := func(c change.Column) bool { return c.Name == condition.Name }
		if position := slices.IndexFunc(table.Columns, named); position >= 0 {
			condition.Num = numberOf(table.Columns[position].ID)
		}
		rules.narrowRows(condition)
	}
	if table.Tier != "" && (rules.Tier == "" || rules.Tier == tableconfig.NoTier) {
		rules.Tier = table.Tier
	}

	b.Recalled = true
	b.saveTables(id)
	b.saveArchiveWide()
}

// narrowRows adds a condition to the row filter. If that has one on the column, only the values of both are left.
func (r *tableRules) narrowRows(condition rowCondition) {
	position := slices.IndexFunc(r.Rows, func(other rowCondition) bool {
		return other.Name == condition.Name || other.Num != 0 && other.Num == condition.Num
	})
	if position < 0 {
		r.Rows = append(r.Rows, condition)
		return
	}
	isNotInBoth := func(value string) bool { return !slices.Contains(condition.Values, value) }
	r.Rows[position].Values = slices.DeleteFunc(slices.Clone(r.Rows[position].Values), isNotInBoth)
}

// RecallByName is Recall for a table whose id is not known. Any table that turns up under its name gets the masks.
func (b *Rulebook) RecallByName(table *change.Table) {
	// No table has this id.
	const nobody = 0
	b.Recall(nobody, table, func(columnID int32) int32 { return columnID })
	b.PassToSuccessor(nobody, table.Name)
	b.Forget(nobody)
}

// recallKey keeps the archive to the key that a column was masked with.
func (b *Rulebook) recallKey(column change.Column, table *change.Table) {
	if _, known := b.KeyRefs[column.Mask]; known || column.KeyID == "" {
		return
	}
	ref := mask.KeyRef{KeyID: column.KeyID}
	if column.Mask == change.Encrypt {
		ref.DataKey = table.DataKey
	}
	b.KeyRefs[column.Mask] = ref
}

// ShowsRules reports whether a table schema masks, leaves out or filters anything, or is in a tier.
func ShowsRules(table *change.Table) bool {
	masked := slices.ContainsFunc(table.Columns, func(c change.Column) bool { return c.Mask != "" })
	return masked || len(table.Omitted) > 0 || len(table.Filter) > 0 || table.Tier != ""
}

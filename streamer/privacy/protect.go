package privacy

import (
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
)

const keyRuleFix = "give that column the rule hash, encrypt or keep"

// Protect applies the rules to an unprotected table schema, in place, which makes it the one that the archive gets.
// previous is the table's last archived schema, or nil.
//
// If the rules keep the changes from adding up to the table's rows, the table becomes history-only, and its Incomplete
// field says why, in the form "cause; next step".
func (b *Rulebook) Protect(table *change.Table, facts *Facts, previous *change.Table) {
	if !b.InUse() {
		return
	}

	unprotected := table.Columns
	rules := b.resolve(table, facts)
	b.maskColumns(table, facts, rules, previous)
	removeHiddenKeys(table, facts, unprotected)

	if fault := checkFilter(table, facts); table.Incomplete == "" {
		table.Incomplete = fault
	}
	if table.Incomplete != "" {
		table.Apply = change.HistoryOnly
		table.Key = nil
	}
	mask.SaltColumns(table)
}

// maskColumns gives each column its mask, and moves those that are left out to table.Omitted.
func (b *Rulebook) maskColumns(table *change.Table, facts *Facts, rules []change.Mask, previous *change.Table) {
	unprotected := table.Columns
	table.Columns = nil
	for i, column := range unprotected {
		if hides(rules[i]) {
			column.Mask = rules[i]
		}

		// Restore must not compute a column from masked values, so the expression goes. If the server does not send
		// the column either, its values cannot be known at all.
		if column.Mask != "" || readsHidden(facts.Columns[i], facts, rules) {
			column.Generated = ""
			if column.Unsent {
				column.Mask = change.Drop
			}
		}
		if column.Mask.LeavesOut() {
			table.Omitted = append(table.Omitted, change.Omitted{ID: column.ID, Name: column.Name, Mask: column.Mask})
			continue
		}

		key := b.KeyRefs[column.Mask]
		column.KeyID = key.KeyID
		if column.Mask == change.Encrypt {
			table.DataKey = key.DataKey
		}
		column.Fill = b.maskedFill(column, previous)
		table.Columns = append(table.Columns, column)
	}
}

// maskedFill returns the value that the archive shows for a column in rows that are older than the column.
// column.Fill is the source's plain value if the column is new, and otherwise has been carried over from previous.
func (b *Rulebook) maskedFill(column change.Column, previous *change.Table) *string {
	position := -1
	if previous != nil {
		position = previous.ColumnIndex(column.ID)
	}
	isNew := position < 0

	switch {
	case !isNew && previous.Columns[position].Mask != column.Mask:
		// A change of rule brings a copy, after which no row is older than the column.
		return nil
	case !isNew, column.Fill == nil, column.Mask == "":
		return column.Fill
	}
	masked := b.keys.Masker().Text(column.Mask, []byte(*column.Fill))
	return new(string(masked))
}

// removeHiddenKeys removes a key that no longer tells rows apart, because one of its columns is redacted or left out.
// Rows can then be found only by all their values, which needs the source to send the whole old row.
func removeHiddenKeys(table *change.Table, facts *Facts, unprotected []change.Column) {
	isHidden := func(id int32) bool {
		position := table.ColumnIndex(id)
		return position < 0 || !table.Columns[position].Mask.Distinguishes()
	}
	if slices.ContainsFunc(table.PrimaryKey, isHidden) {
		table.PrimaryKey = nil
	}

	hidden := slices.IndexFunc(table.Key, isHidden)
	if hidden < 0 {
		return
	}
	if !facts.FullBefore {
		position := slices.IndexFunc(unprotected, func(c change.Column) bool { return c.ID == table.Key[hidden] })
		table.Incomplete = fmt.Sprintf("a rule hides its key column %s; %s", unprotected[position].Name, keyRuleFix)
	}
	table.Apply = change.Multiset
	table.Key = nil
}

// checkFilter returns why the row filter cannot be applied to the table's changes and what to do about it, or "".
// It also empties the values of each unusable column in table.Filter.
func checkFilter(table *change.Table, facts *Facts) string {
	var firstFault string
	for _, name := range rowfilter.Filter(table.Filter).Columns() {
		fault := checkFilterColumn(table, facts, name)
		if firstFault == "" {
			firstFault = fault
		}
	}
	return firstFault
}

// checkFilterColumn is checkFilter for one of the filter's columns.
func checkFilterColumn(table *change.Table, facts *Facts, name string) string {
	position := slices.IndexFunc(table.Columns, func(c change.Column) bool { return c.Name == name })
	usable := position >= 0 && table.Columns[position].Mask == "" && !table.Columns[position].Unsent
	if !usable {
		// The table schema is archived, and these may be plain values of a masked column.
		table.Filter[name] = []string{}
		const fix = "choose another, or give the table `rows: all`"
		return fmt.Sprintf("the row filter's column %s is missing, masked or not sent; %s", name, fix)
	}

	if len(table.Filter[name]) == 0 {
		const fix = "give the table its `rows` again, or `rows: all`"
		return fmt.Sprintf("the row filter's values for column %s were not kept; %s", name, fix)
	}

	if _, err := rowfilter.NewValues(table.Columns[position], table.Filter[name]); err != nil {
		return err.Error()
	}

	deletesLackIt := !facts.FullBefore && len(facts.Identity) > 0 && !slices.Contains(facts.Identity, name)
	if deletesLackIt {
		return fmt.Sprintf("its deletes do not carry the row filter's column %s; %s", name, facts.FullBeforeFix)
	}
	return ""
}

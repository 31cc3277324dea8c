package privacy

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
)

const keyRuleFix = "give that column the rule hash, encrypt or keep"

// Protect turns a plain description into the one that the archive gets. Previous may be nil.
func (b *Book) Protect(table *change.Table, facts *Facts, previous *change.Table) {
	if !b.InUse() {
		return
	}
	rules := b.resolve(table, facts)
	plain := table.Columns
	table.Columns = nil
	for i, column := range plain {
		if hides(rules[i]) {
			column.Mask = rules[i]
		}
		// Restore must not compute a column from masked values, and then one that is not sent is of no use.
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
		column.KeyID = b.Locks[column.Mask].KeyID
		if column.Mask == change.Encrypt {
			table.DataKey = b.Locks[column.Mask].DataKey
		}
		column.Fill = b.maskedFill(column, previous)
		table.Columns = append(table.Columns, column)
	}

	broken := func(id int32) bool {
		return table.Position(id) < 0 || !table.Columns[table.Position(id)].Mask.Distinguishes()
	}
	if slices.ContainsFunc(table.PrimaryKey, broken) {
		table.PrimaryKey = nil
	}
	if i := slices.IndexFunc(table.Key, broken); i >= 0 {
		if !facts.Full {
			name := plain[slices.IndexFunc(plain, func(c change.Column) bool { return c.ID == table.Key[i] })].Name
			table.Incomplete = fmt.Sprintf("a rule hides its key column %s; %s", name, keyRuleFix)
		}
		table.Apply = change.Multiset
		table.Key = nil
	}
	if table.Incomplete = cmp.Or(table.Incomplete, filterFault(table, facts)); table.Incomplete != "" {
		table.Apply = change.HistoryOnly
		table.Key = nil
	}
}

// maskedFill takes a column whose Fill is the source's, unless previous had the column.
func (b *Book) maskedFill(column change.Column, previous *change.Table) *string {
	if previous != nil && previous.Position(column.ID) >= 0 {
		// A new rule brings a copy, after which no row is older than the column.
		if previous.Columns[previous.Position(column.ID)].Mask != column.Mask {
			return nil
		}
		return column.Fill
	}
	if column.Fill == nil || column.Mask == "" {
		return column.Fill
	}
	return new(string(b.keys.Masker().Text(column.Mask, []byte(*column.Fill))))
}

// filterFault says why the row filter cannot follow the table's changes, and what to do.
func filterFault(table *change.Table, facts *Facts) string {
	for _, name := range rowfilter.Filter(table.Filter).Columns() {
		i := slices.IndexFunc(table.Columns, func(c change.Column) bool { return c.Name == name })
		if i < 0 || table.Columns[i].Mask != "" || table.Columns[i].Unsent {
			// The values may be those of a masked column.
			table.Filter[name] = []string{}
			return fmt.Sprintf(
				"the row filter's column %s is missing, masked or not sent; choose another, or give the table `rows: all`",
				name,
			)
		}
		if _, err := rowfilter.NewValues(table.Columns[i], table.Filter[name]); err != nil {
			return err.Error()
		}
		if !facts.Full && len(facts.Identity) > 0 && !slices.Contains(facts.Identity, name) {
			return fmt.Sprintf("its deletes do not carry the row filter's column %s; %s", name, facts.FullFix)
		}
	}
	return ""
}

package timeline

import (
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/problem"
)

// parseKey turns the KEY arguments of the history command into a filter.
// They are either the values of the table's key in order, or conditions such as COLUMN=VALUE.
func parseKey(table *change.Table, args []string) (rowfilter.Filter, error) {
	keyColumns := table.PrimaryKey
	if len(keyColumns) == 0 {
		keyColumns = table.Key
	}
	if areConditions(table, args, len(keyColumns)) {
		return rowfilter.Parse(args)
	}

	if len(keyColumns) == 0 {
		return nil, problem.Newf("choose rows with COLUMN=VALUE", "%s has no key", table.RootTable().Name)
	}
	var names []string
	for _, id := range keyColumns {
		names = append(names, table.Columns[table.ColumnIndex(id)].Name)
	}
	if len(args) != len(names) {
		return nil, problem.Newf(
			"give a value for each, or COLUMN=VALUE",
			"the key of %s is %s", table.RootTable().Name, strings.Join(names, ", "),
		)
	}

	filter := rowfilter.Filter{}
	for i, name := range names {
		filter[name] = []string{rowfilter.Unquote(args[i], "'")}
	}
	return filter, nil
}

// areConditions tells conditions from a key's values by the first argument. An equals sign means a condition,
// unless it looks like the padding at the end of a key in base64.
func areConditions(table *change.Table, args []string, keyLength int) bool {
	name, value, hasEquals := strings.Cut(args[0], "=")
	if !hasEquals {
		return false
	}
	namesColumn := len(table.FindColumns(rowfilter.Unquote(name, `"`))) > 0
	onlyPadding := strings.Trim(value, "=") == ""
	return namesColumn || !onlyPadding || len(args) != keyLength
}
